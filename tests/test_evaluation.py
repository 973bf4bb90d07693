"""`ocr-train evaluate` on real views: a scripted server, a tiny model, and a pretrained one both ways."""

import asyncio
import base64
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from PIL import Image
from typer.testing import CliRunner

import ocr_data
import ocr_train
from ocr_schema import ConfigError, OcrError, load_source_config, load_view_config
from ocr_train.cli import app
from ocr_train.evaluation.examples import Example, with_shuffled_images
from ocr_train.inference.requests import Request

needs_torch = pytest.mark.skipif(find_spec("verl") is None, reason="needs the cpu extra")

PRETRAINED = "HuggingFaceTB/SmolVLM-256M-Instruct"
LABELS = {10: "ten", 20: "twenty", 30: "thirty", 40: "forty", 50: "fifty", 60: "<fcel>a<fcel>b<nl>"}


def build_view(root, source, **settings):
    view = {
        "view_root": "views/v",
        "stage": "rlvr",
        "split_policy": {"train_ratio": 0, "val_ratio": 0, "test_ratio": 1},
    }
    view |= {"image_policy": {"materialization": {"mode": "source_reference"}}, **settings}
    (root / "source.yaml").write_text(json.dumps({"dataset_name": "S", **source}))
    (root / "view.yaml").write_text(json.dumps(view))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCR_DATA_ROOT", str(root))
        ocr_data.export_source(load_source_config(root / "source.yaml"), workers=ocr_data.Workers(1))
        ocr_data.build_view(load_view_config(root / "view.yaml"), workers=ocr_data.Workers(1))
    return root / "views/v"


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    """Each image's first pixel tells its label."""
    root = tmp_path_factory.mktemp("evaluation")
    (root / "pairs").mkdir()
    for shade, label in LABELS.items():
        image = Image.new("RGB", (84, 56), "white")
        image.paste((shade,) * 3, (0, 0, shade, 28))
        image.save(root / f"pairs/{shade}.png")
        (root / f"pairs/{shade}.txt").write_text(label)
    source = {"adapter": "pairs", "source_path": str(root / "pairs")}
    return build_view(root, source, include=[{"tasks": ["text", "table"]}])


class Reader:
    """A server that reads every image rightly, unless `trouble` returns a status and a reply for the request."""

    def __init__(self):
        self.requests, self.open, self.peak, self.lock = [], 0, 0, threading.Lock()
        self.trouble, self.weights = lambda label, request: None, "/models/first"

    def answer(self, request):
        url = next(part["image_url"]["url"] for part in request["messages"][-1]["content"] if "image_url" in part)
        label = LABELS[Image.open(BytesIO(base64.b64decode(url.partition(",")[2]))).convert("L").getpixel((0, 0))]
        with self.lock:
            self.requests.append(request | {"label": label})
            self.open += 1
            self.peak = max(self.peak, self.open)
        time.sleep(0.02)
        with self.lock:
            self.open -= 1
        text = label if request.get("skip_special_tokens") is False else label.replace("<fcel>", "").replace("<nl>", "")
        return self.trouble(label, request) or (
            200,
            {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]},
        )

    def asked(self):
        return Counter(request["label"] for request in self.requests)


@pytest.fixture
def reader(serve):
    reader = Reader()
    reader.url = serve(reader.answer, weights=lambda: reader.weights)
    return reader


def test_samples_are_asked_a_few_at_a_time_with_special_tokens_and_score_as_any_tools_do(view, reader, tmp_path):
    result = ocr_train.evaluate(None, view, server=reader.url, samples=3, concurrency=4, output_dir=tmp_path)

    assert (result.model, result.overall.score, result.overall.answers, set(result.tasks)) == (
        "reader",
        1,
        18,
        {"text", "table"},
    )
    assert 1 < reader.peak <= 4
    assert len({request["seed"] for request in reader.requests}) == 18
    assert {(request["temperature"], request["repetition_penalty"]) for request in reader.requests} == {(1, 1)}
    again = ocr_data.score_predictions(view, tmp_path)
    assert (again.overall, again.versions) == (result.overall, result.versions)
    assert pq.read_table(again.scored_file).equals(pq.read_table(tmp_path / "scored.parquet"), check_metadata=True)


def test_a_server_gets_the_profiles_options_or_its_responses_do_not_count(view, reader, tmp_path, caplog):
    profile = {"processor": {"text": {"size": {"longest_edge": 512}}}, "decoding": {"text": {"max_new_tokens": 9}}}
    (tmp_path / "own.yaml").write_text(json.dumps(profile))
    source = {"adapter": "pairs", "source_path": str(view.parents[1] / "pairs")}
    own = build_view(tmp_path, source, include=[{"tasks": ["text", "table"]}], prompt_profile="own.yaml")

    assert ocr_train.evaluate(None, own, server=reader.url).overall.score == 1
    asked = Counter((json.dumps(one.get("mm_processor_kwargs")), one["max_tokens"]) for one in reader.requests)
    assert asked == {('{"size": {"longest_edge": 512}}', 9): 5, ("null", 4096): 1}

    reader.trouble = lambda _, request: "top_k" in request and (400, "unknown field top_k")
    errors = ocr_train.evaluate(None, own, server=reader.url).errors
    assert [count for error, count in errors.items() if "mm_processor_kwargs" in error] == [5]

    reader.trouble = lambda label, _: (200, {"choices": [{"message": {"content": f"<ocr>{label}</ocr>"}}]})
    ocr_train.evaluate(None, own, server=reader.url)
    assert "Most text responses hold </ocr> <ocr>, which the format plain_text_v1 does not have" in caplog.text


def test_shuffled_images_score_low(view, reader):
    assert ocr_train.evaluate(None, view, server=reader.url, shuffle_images=True).overall.perfect == 0


def test_a_passing_fault_is_retried_a_lasting_one_is_not_scored_and_a_rerun_asks_only_for_that(view, reader, tmp_path):
    def trouble(label, _request):
        passing = {"ten": (429, {}), "twenty": (None, None)} if reader.asked()[label] == 1 else {}
        return (passing | {"thirty": (500, {}), "forty": (400, "too long"), "fifty": (200, {"choices": []})}).get(label)

    reader.trouble = trouble
    command = ["evaluate", f"--view={view}", f"--server={reader.url}/v1/", "--retries=2", f"--output={tmp_path}"]

    failed = CliRunner().invoke(app, [*command, "--json"])

    overall = json.loads(failed.stdout)["overall"]
    assert (overall["score"], overall["rows"], overall["failed"]) == (1, 3, 3)
    assert "3 requests failed" in str(failed.exception)
    assert [reader.asked()[label] for label in ("ten", "twenty", "thirty", "forty")] == [2, 2, 3, 1]
    assert pq.read_table(tmp_path / "scored.parquet")["score"].null_count == 3

    with (tmp_path / "predictions.jsonl").open("a") as journal:
        journal.write('{"id": "cut short by a ki')
    reader.trouble, reader.requests = lambda *_: None, []
    resumed = CliRunner().invoke(app, command)

    assert (resumed.exit_code, reader.asked()) == (0, {"thirty": 1, "forty": 1, "fifty": 1})
    assert "1.000 to 1.000" in resumed.stdout
    assert "3 responses are from an earlier run" in resumed.stdout
    assert len((tmp_path / "predictions.jsonl").read_text().splitlines()) == 6


def test_responses_to_another_request_are_never_mixed_in(view, reader, tmp_path):
    options = {"server": reader.url, "output_dir": tmp_path}
    ocr_train.evaluate(None, view, limit=2, **options)
    assert ocr_train.evaluate(None, view, **options).resumed_answers == 2
    with pytest.raises(ConfigError, match="max_new_tokens was 4096, not 5"):
        ocr_train.evaluate(None, view, max_new_tokens=5, **options)
    assert ocr_train.evaluate(None, view, max_new_tokens=5, overwrite=True, **options).resumed_answers == 0


@pytest.mark.parametrize("name", [None, "reader"])
def test_other_weights_under_the_same_served_name_are_not_resumed(view, reader, tmp_path, name):
    ocr_train.evaluate(name, view, server=reader.url, limit=1, output_dir=tmp_path)
    reader.weights = "/models/second"
    with pytest.raises(ConfigError, match="from /models/first, not"):
        ocr_train.evaluate(name, view, server=reader.url, limit=1, output_dir=tmp_path)


def test_a_refusal_that_quotes_the_request_costs_later_rows_no_special_tokens(view, reader):
    reader.trouble = lambda label, request: label == reader.requests[0]["label"] and (400, {"input": list(request)})
    result = ocr_train.evaluate(None, view, server=reader.url, concurrency=1)
    assert (result.overall.failed, result.overall.score) == (1, 1)
    assert reader.requests[-1]["skip_special_tokens"] is False


def test_a_response_that_the_server_files_as_reasoning_is_not_scored_as_empty(view, reader):
    reply = {"choices": [{"message": {"content": None, "reasoning": "ten"}, "finish_reason": "stop"}]}
    reader.trouble = lambda label, _: label == "ten" and (200, reply)
    overall = ocr_train.evaluate(None, view, server=reader.url).overall
    assert (overall.failed, overall.score) == (1, 1)


def test_a_server_that_silently_drops_special_tokens_is_pointed_out(view, reader, caplog):
    reader.trouble = lambda *_: (200, {"choices": [{"message": {"content": "ab"}, "finish_reason": "stop"}]})
    ocr_train.evaluate(None, view, server=reader.url)
    assert "special tokens dropped" in caplog.text


def test_half_an_emoji_is_answered_with_a_replacement_character(view, reader, tmp_path):
    reader.trouble = lambda label, _: (200, {"choices": [{"message": {"content": f"{label}\ud83d \U0001f600"}}]})
    assert ocr_train.evaluate(None, view, server=reader.url, output_dir=tmp_path).overall.failed == 0
    assert "ten\ufffd \U0001f600" in predictions_in(tmp_path)


def test_half_an_emoji_elsewhere_in_a_reply_ends_no_run(view, reader, tmp_path):
    reader.weights = "/models/\ud83d"
    replies = {
        "ten": (400, {"error": "cut at \ud83d"}),
        "twenty": (200, {"choices": [{"message": {"content": "twenty"}, "finish_reason": "\udc00"}]}),
    }
    reader.trouble = lambda label, _: replies.get(label)
    overall = ocr_train.evaluate(None, view, server=reader.url, output_dir=tmp_path).overall
    assert (overall.failed, overall.score) == (2, 1)


def test_a_reply_that_never_ends_fails_its_row_before_it_fills_the_memory(view, reader):
    reader.trouble = lambda label, _: label == "ten" and (200, iter([" " * 2**20] * 100))
    result = ocr_train.evaluate(None, view, server=reader.url, retries=0)
    assert (result.errors, result.overall.score) == ({"The reply is over the limit of 64 MiB": 1}, 1)


def test_newlines_that_keep_a_request_alive_do_not_keep_it_past_its_timeout(view, reader):
    def newlines_then_an_answer():
        for _ in range(200):
            time.sleep(0.05)
            yield "\n"
        yield json.dumps({"choices": [{"message": {"content": "ten"}}]})

    reader.trouble = lambda label, _: label == "ten" and (200, newlines_then_an_answer())
    result = ocr_train.evaluate(None, view, server=reader.url, timeout_seconds=2, retries=0)
    assert result.errors == {"Timeout: no whole reply within 2 seconds": 1}


def test_it_can_be_called_where_an_event_loop_runs_as_in_a_notebook(view, reader):
    async def cell():
        return ocr_train.evaluate(None, view, server=reader.url)

    assert asyncio.run(cell()).overall.score == 1


def test_predicting_and_scoring_both_report_progress(view, reader):
    reached = {}
    ocr_train.evaluate(None, view, server=reader.url, on_progress=lambda step, *counts: reached.update({step: counts}))
    assert reached == {"Predicting": (6, 6), "Scoring": (6, 6)}


@pytest.mark.parametrize("pages", [["a", "a", "", "b", "b"], ["a", "b", "a"], ["a", "bc", "d"]])
def test_shuffling_shows_no_row_its_own_image_and_each_as_many_as_its_prompt_has(pages):
    rows = [Example(str(at), Request([], [{"image": name} for name in names]), "") for at, names in enumerate(pages)]
    shown = {example.id: example.request.images for example in with_shuffled_images(iter(rows))}
    assert [len(shown[row.id]) for row in rows] == [len(names) for names in pages]
    assert not any(image in row.request.images for row in rows for image in shown[row.id])


@pytest.mark.parametrize("text", ["<image>", "What does <image> mean?"])
def test_the_image_token_is_text_in_a_request_without_images(text):
    messages = Request([{"role": "user", "content": text}], []).messages([])
    assert messages == [{"role": "user", "content": [{"type": "text", "text": text}]}]


def test_one_image_cannot_be_shuffled(view, reader):
    with pytest.raises(ConfigError, match="only among two or more"):
        ocr_train.evaluate(None, view, server=reader.url, shuffle_images=True, limit=1)


def test_a_server_that_drops_special_tokens_fails_only_the_rows_that_need_them(view, reader):
    def refuse_extras(_label, request):
        extras = request.keys() & {"skip_special_tokens", "generation_config"}
        return extras and (422, f"Unexpected fields: {extras}")

    reader.trouble = refuse_extras
    result = ocr_train.evaluate(None, view, server=reader.url)
    assert (result.tasks["text"].score, result.tasks["table"].score, result.overall.failed) == (1, None, 1)


@pytest.mark.parametrize(("status", "message"), [(401, "Set OPENAI_API_KEY"), (503, "16 requests in a row failed")])
def test_a_server_that_answers_nothing_stops_the_run_early(view, reader, status, message):
    reader.trouble = lambda *_: (status, {})
    with pytest.raises(OcrError, match=message):
        ocr_train.evaluate(None, view, server=reader.url, samples=50, retries=0, concurrency=4)
    assert len(reader.requests) <= 20


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    ocr_train.write_tiny_model(folder := tmp_path_factory.mktemp("tiny") / "model")
    return folder


def test_a_local_model_is_evaluated_without_verl(view, tiny_model):
    # With None in its place, a module can be neither found nor imported.
    script = (
        "import sys; sys.modules.update(verl=None, qwen_vl_utils=None); import ocr_train; "
        "print(ocr_train.evaluate(*sys.argv[1:], limit=1, max_new_tokens=1).overall.failed)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tiny_model, view], text=True) == "0\n"


def predictions_in(folder):
    return pq.read_table(folder / "scored.parquet")["prediction"].to_pylist()


@needs_torch
def test_greedy_responses_ignore_the_batch_size_and_the_models_own_settings(view, tiny_model, tmp_path):
    biased = shutil.copytree(tiny_model, tmp_path / "biased")
    (biased / "generation_config.json").write_text(
        '{"do_sample": true, "repetition_penalty": 5.0, "no_repeat_ngram_size": 1}'
    )
    for model, size in ((tiny_model, 1), (biased, 6)):
        ocr_train.evaluate(model, view, max_new_tokens=6, batch_size=size, output_dir=tmp_path / str(size))
    assert predictions_in(tmp_path / "1") == predictions_in(tmp_path / "6")
    with pytest.raises(ConfigError, match="model was weights"):
        ocr_train.evaluate(
            shutil.copytree(biased, tmp_path / "new", copy_function=shutil.copy),
            view,
            max_new_tokens=6,
            output_dir=tmp_path / "6",
        )


@needs_torch
def test_keys_and_values_are_cached_whatever_the_models_configs_say(tiny_model, tmp_path):
    from ocr_train.inference.local_model import LocalModel

    config = json.loads((shutil.copytree(tiny_model, tmp_path / "model") / "config.json").read_text())
    config |= {"use_cache": False, "text_config": config["text_config"] | {"use_cache": False}}
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    (tmp_path / "model/generation_config.json").write_text('{"use_cache": false}')
    local, lengths = LocalModel(tmp_path / "model", "cpu"), []
    local._model.get_input_embeddings().register_forward_hook(lambda _, ids, __: lengths.append(ids[0].shape[1]))
    local.respond_to_batch([Request([{"role": "user", "content": "Read:"}], [], max_new_tokens=4)])
    assert lengths[1:] == [1, 1, 1]


@needs_torch
def test_samples_differ_and_follow_the_seed(view, tiny_model, tmp_path):
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        ocr_train.evaluate(
            tiny_model, view, limit=1, samples=4, seed=seed, max_new_tokens=6, output_dir=tmp_path / name
        )
    first, repeat, other = (predictions_in(tmp_path / name) for name in "abc")
    assert (len(set(first)), first == repeat, first == other) == (4, True, False)


@needs_torch
def test_a_model_that_lacks_weights_is_refused(view, tiny_model, tmp_path):
    from safetensors.torch import load_file, save_file

    file = shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors"
    save_file({name: one for name, one in load_file(tiny_model / file.name).items() if "q_proj" not in name}, file)
    with pytest.raises(OcrError, match=r"lacks weights, such as .*q_proj"):
        ocr_train.evaluate(file.parent, view, max_new_tokens=1)


@needs_torch
def test_a_hub_model_is_not_resumed_at_another_commit(view, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (cache := tmp_path / "models--org--tiny").joinpath("refs").mkdir(parents=True)

    def evaluate_at(commit):
        shutil.copytree(tiny_model, cache / "snapshots" / commit)
        (cache / "refs/main").write_text(commit)
        ocr_train.evaluate("org/tiny", view, limit=1, max_new_tokens=1, output_dir=tmp_path / "out")

    evaluate_at("a" * 40)
    with pytest.raises(ConfigError, match="model was org/tiny@aaa"):
        evaluate_at("b" * 40)


@needs_torch
def test_a_damaged_image_fails_alone(view, tiny_model, tmp_path):
    copy = shutil.copytree(view.parents[1], tmp_path / "root")
    image = pq.read_table(view / "test")["images"][0].as_py()[0]["image"]
    (copy / image).write_bytes(b"no image")
    result = ocr_train.evaluate(tiny_model, copy / "views/v", max_new_tokens=2)
    assert (result.overall.rows, result.overall.failed, result.overall.cut_off) == (5, 1, 1)


@needs_torch
@pytest.mark.parametrize("text_only", [False, True])
def test_questions_without_an_image_are_answered(tmp_path, text_only):
    chats = [
        [{"role": "user", "content": f"What is {n} + 1?"}, {"role": "assistant", "content": f"{n + 1}"}]
        for n in (1, 20)
    ]
    (tmp_path / "chats.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    source = {"adapter": "hybrid_message", "data_file": str(tmp_path / "chats.jsonl")}
    view = build_view(tmp_path, source, stage="sft", include=[{"task": "question"}])
    ocr_train.write_tiny_model(tmp_path / "model", text_only=text_only)

    result = ocr_train.evaluate(tmp_path / "model", view, max_new_tokens=2, output_dir=tmp_path / "out")

    assert (result.tasks["question"].rows, result.overall.failed, len(result.versions["question"].prompts)) == (2, 0, 1)
    assert "What is 20 + 1?" in ocr_data.score_predictions(view, tmp_path / "out").report_file.read_text()


@pytest.mark.integration
@needs_torch
@pytest.mark.skipif(find_spec("openai") is None, reason="`transformers serve` needs openai")
def test_a_pretrained_model_reads_the_same_directly_and_through_transformers_serve(samples, tmp_path, monkeypatch):
    download = f"import huggingface_hub as h; print(h.snapshot_download({PRETRAINED!r}, ignore_patterns='onnx/*'))"
    online = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    fetched = subprocess.run([sys.executable, "-c", download], env=online, capture_output=True, text=True, check=False)
    if fetched.returncode:
        pytest.skip(f"{PRETRAINED} cannot be downloaded")
    model = tmp_path / "model"
    shutil.copytree(fetched.stdout.strip(), model, copy_function=os.symlink)
    # By default each crop is enlarged into several tiles, which is slow on a CPU.
    settings = json.loads((config := model / "preprocessor_config.json").read_text())
    config.unlink()
    config.write_text(json.dumps(settings | {"size": {"longest_edge": 512}, "do_image_splitting": False}))
    source = {"adapter": "mineru", "mineru_root": str(samples / "mineru/vlm-3.4.4")}
    short_lines = {"category": ["title", "header", "footer", "page_number"]}
    view = build_view(tmp_path, source, include=[{"task": "text", "where": short_lines}])
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    direct = ocr_train.evaluate(model, view, max_new_tokens=24, device="cpu", output_dir=tmp_path / "direct")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--host=127.0.0.1", f"--port={port}"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    offline |= {"OMP_WAIT_POLICY": "PASSIVE"}  # on a busy machine, threads that spin starve each other
    with subprocess.Popen([*command, "--device=cpu", "--dtype=float32"], env=offline) as server:
        try:
            options = {"server": f"127.0.0.1:{port}", "concurrency": 2, "retries": 8, "output_dir": tmp_path / "served"}
            served = ocr_train.evaluate(str(model), view, max_new_tokens=24, **options)
        finally:
            server.kill()

    pairs = list(zip(predictions_in(tmp_path / "direct"), predictions_in(tmp_path / "served"), strict=True))
    print(pairs, direct.overall, served.overall, sep="\n")
    assert (len(pairs), direct.overall.failed, served.overall.failed) == (12, 0, 0)
    assert sum(ours == theirs for ours, theirs in pairs) >= 0.9 * len(pairs)
    assert direct.overall.score > 0.4  # it reads, so the two do not merely agree on nonsense
