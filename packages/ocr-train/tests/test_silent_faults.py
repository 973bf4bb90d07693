"""Models and templates with which a run would train on the wrong thing, and exit 0."""

import json
import shutil

import pytest

pytest.importorskip("verl", reason="needs the cpu extra")

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner
from verl.utils import hf_processor, hf_tokenizer
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset

from ocr_schema import StoreError
from ocr_train import check_run, plan_launch, resolve_run, write_tiny_model
from ocr_train.cli import app
from ocr_train.export.base_files import (
    UNUSED_WEIGHTS,
    add_weights,
    close_thinking,
    keep_unused_weights,
    write_base_files,
)
from ocr_train.inference.local_model import LocalModel
from ocr_train.launch.recording import record_of, write_record
from ocr_train.models.chat import Chat
from ocr_train.models.loading import auto_class, load_config, load_processor
from ocr_train.models.registry import GENERIC
from ocr_train.models.responses import decode_response
from ocr_train.verl_ext.merger import write_tie_flag
from ocr_train.verl_ext.sft_dataset import SftDataset

CONTENT = (
    "{% for part in m.content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}{% endfor %}"
)


def template(before_reply="", after_turn="<|im_end|>\n", prompt="", guard=""):
    return (
        f"{guard}{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\n"
        f"{{% if m.role == 'assistant' and loop.last %}}{before_reply}{{% endif %}}{CONTENT}{after_turn}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<|im_start|>assistant\n{prompt}{{% endif %}}"
    )


THINKING = template("<think>\n\n</think>\n\n", prompt="<think>\n")


@pytest.fixture
def model(tmp_path, tiny_model):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture
def run(tmp_path, write_rows, png):
    file = write_rows(tmp_path / "rows.parquet", [[{"bytes": png(0, (457, 33))}]] * 2, label="north gate {}")

    def resolve(folder, method="sft", **more):
        flags = {"model_path": folder, "train_files": [file], "ckpts_dir": tmp_path / "run", "device": "cpu"}
        return resolve_run(method, flags=flags | {"batch_size": 2, "use_validation": False} | more)

    return resolve


def about_the_model(run):
    return [(one.level, one.message) for one in check_run(run).findings if one.check == "model"]


def without_weight(folder, ending):
    weights = load_file(folder / "model.safetensors")
    del weights[next(name for name in weights if name.endswith(ending))]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(("weight", "remedy"), [("lm_head.weight", "tie_word"), ("mlp.0.bias", "Copy the model")])
def test_a_model_that_lacks_a_weight_is_refused(model, run, weight, remedy):
    without_weight(model, weight)
    ((level, message),) = about_the_model(run(model))
    assert (level, weight in message, remedy in message) == ("error", True, True)
    with pytest.raises(StoreError, match="lacks weights"):
        LocalModel(model, "cpu")


def test_a_tie_flag_inside_text_config_is_honoured_and_the_folder_left_alone(model, run, tmp_path):
    without_weight(model, "lm_head.weight")
    config = json.loads((model / "config.json").read_text())
    del config["tie_word_embeddings"]
    config["text_config"]["tie_word_embeddings"] = True
    (model / "config.json").write_text(written := json.dumps(config))
    assert not transformers.AutoConfig.from_pretrained(model).tie_word_embeddings

    module = LocalModel(model, "cpu")._model
    overrides = plan_launch(run(model, "grpo", device="cuda")).overrides

    assert module.lm_head.weight is module.get_input_embeddings().weight
    assert about_the_model(run(model)) == []
    assert "+actor_rollout_ref.model.override_config.tie_word_embeddings=true" in overrides
    assert "+actor_rollout_ref.rollout.engine_kwargs.vllm.hf_overrides.tie_word_embeddings=true" in overrides
    assert (model / "config.json").read_text() == written
    write_tie_flag(export := shutil.copytree(model, tmp_path / "export"))
    assert transformers.AutoConfig.from_pretrained(export).tie_word_embeddings


def test_a_small_crop_is_resized_once_as_on_a_server(tiny_model, run):
    files = list(run(tiny_model).train_files)
    tools = {"tokenizer": hf_tokenizer(str(tiny_model)), "processor": hf_processor(str(tiny_model))}
    tools["processor"].image_processor.size = {"shortest_edge": 50176, "longest_edge": 1605632}

    ours, verls = (one(files, **tools, config={})[0]["multi_modal_inputs"] for one in (SftDataset, MultiTurnSFTDataset))

    assert (14 * ours["image_grid_thw"][0, 1:]).tolist() == [84, 840]
    assert (14 * verls["image_grid_thw"][0, 1:]).tolist() == [56, 896]


def test_grpo_with_lora_leaves_the_tower_out_unless_the_run_began_with_it(tiny_model, run, tmp_path):
    def excludes(plan):
        return any("exclude_modules" in one and "visual" in one for one in plan.overrides)

    plan = plan_launch(grpo := run(tiny_model, "grpo", device="cuda", lora_rank=8))
    assert excludes(plan)
    assert not excludes(plan_launch(run(tiny_model, lora_rank=8)))
    record = record_of(plan, views=[])
    write_record(record, plan)
    (tmp_path / "run/latest_checkpointed_iteration.txt").write_text("1")
    assert excludes(plan_launch(grpo))
    write_record(
        record.model_copy(update={"command": tuple(one for one in plan.command if "exclude" not in one)}), plan
    )
    assert not excludes(plan_launch(grpo))


def test_glm_ocr_gets_its_own_positions_and_its_response_ends_at_the_users_turn(tmp_path, run):
    write_tiny_model(folder := tmp_path / "glm", family="glm-ocr")
    tools = {"tokenizer": hf_tokenizer(str(folder)), "processor": hf_processor(str(folder))}
    tools["config"] = {"pad_mode": "no_padding", "ignore_input_ids_mismatch": True}

    ours, verls = (one(list(run(folder).train_files), **tools)[0] for one in (SftDataset, MultiTurnSFTDataset))

    assert (ours["position_ids"].dim(), verls["position_ids"].dim()) == (2, 1)
    trained = ours["input_ids"][ours["loss_mask"].bool()].tolist()
    assert tools["tokenizer"].decode(trained) == "north gate 0<|user|>"
    assert decode_response(tools["tokenizer"], trained) == "north gate 0"


@pytest.mark.parametrize("model_type", ["mllama", "gemma4", "llava", "mistral3"])
def test_freezing_covers_the_projector_of_a_model_with_no_family(model_type):
    config = transformers.AutoConfig.for_model(model_type, **{"vision_config": {}} if model_type == "gemma4" else {})
    with torch.device("meta"):
        model = auto_class(config).from_config(config)
    seeing = {weight for part in GENERIC.vision_modules(model) for weight in part.parameters()}
    reading = {name for name, weight in model.named_parameters() if weight not in seeing}
    assert seeing > set(model.get_encoder(modality="image").parameters())
    assert {name for name, _ in model.named_parameters() if "language_model" in name or "lm_head" in name} == reading


@pytest.mark.parametrize(
    "own",
    [
        THINKING,
        template(prompt="<think>\n"),
        template(before_reply="<think></think>\n"),
        template(after_turn="\n"),
        template(after_turn=""),
        template(after_turn=" <|im_end|>\n\n"),
        template(guard="{% if messages[-1].role == 'system' %}{{ raise_exception('No query.') }}{% endif %}"),
    ],
)
def test_only_the_reply_and_a_stop_token_are_trained_whatever_the_template(model, run, own):
    (model / "chat_template.jinja").write_text(own)

    report = check_run(run(model), show_row=1)

    assert report.errors == []
    assert report.row.trained_text == "north gate 1<|im_end|>"
    assert report.row.tokens == report.longest_row_tokens
    given = report.row.stretches[2].text
    assert given.endswith("assistant\n<think>\n\n</think>\n\n" if "<think>\n" in own else "assistant\n")


def test_each_reply_of_a_conversation_is_trained_and_reasoning_is_kept(model):
    (model / "chat_template.jinja").write_text(THINKING)
    texts = ["a", "first", "b", "<think>\nwhy\n</think>\n\nsecond"]
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]

    segments = Chat(load_processor(model)).segments(turns)

    assert [one.text for one in segments if one.is_trained] == ["first<|im_end|>", "why\n</think>\n\nsecond<|im_end|>"]
    assert segments[2].text == "\n<|im_start|>user\nb<|im_end|>\n<|im_start|>assistant\n<think>\n"


def test_a_model_thinks_about_a_question_but_not_before_it_reads_and_nor_does_its_export(model):
    (model / "chat_template.jinja").write_text(THINKING + "\n")
    chat, turns = Chat(load_processor(model)), [{"role": "user", "content": "a"}]
    thinking, reading = chat.prompt(turns, "question"), chat.prompt(turns, "table")
    assert (thinking, reading) == (chat.prompt(turns), thinking + "\n</think>\n\n")

    close_thinking(model, trust_remote_code=False)

    assert Chat(load_processor(model)).prompt(turns) == reading
    assert Chat(load_processor(model), {"enable_thinking": True}).prompt(turns, "table") == thinking


def test_a_tokenizer_that_changes_the_reply_is_refused(text_model, tmp_path, run):
    folder = shutil.copytree(text_model, tmp_path / "lower")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    del tokenizer["model"]["vocab"]["N"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "North"}]
    pq.write_table(pa.table({"messages": [turns] * 2}), file := tmp_path / "text.parquet")
    (finding,) = check_run(run(folder, train_files=[file])).errors
    assert "The reply is 'North', but the model would learn" in finding.message


def test_show_row_marks_what_is_trained(tiny_model, run, tmp_path):
    command = ["check", "sft", "--device=cpu", f"--model-path={tiny_model}", f"--ckpts-dir={tmp_path}"]
    command += [f"--train-file={run(tiny_model).train_files[0]}", "--show-row"]

    def check(*more):
        return CliRunner().invoke(app, [*command, *more], env={"TRAIN_BATCH_SIZE": "2"})

    assert "<|image_pad|> x 16<|vision_end|>Read:" in (shown := check("1").stdout)
    assert "assistant\n[[north gate 1<|im_end|>]]" in shown
    row = json.loads(check("0", "--json").stdout)["row"]
    assert (row["trained_text"], row["images"], row["image_tokens"]) == ("north gate 0<|im_end|>", 1, 16)
    assert "from 0 to 1" in (beyond := check("2")).stdout
    assert beyond.exit_code == 1


def test_an_architecture_with_no_family_is_tried_with_a_warning(tiled_model, tmp_path, run):
    folder = shutil.copytree(tiled_model, tmp_path / "other")
    (folder / "config.json").write_text((folder / "config.json").read_text().replace('"idefics3"', '"smolvlm"'))
    on_cuda = {"device": "cuda", "devices_per_node": 2}

    (level, refusal), *_ = about_the_model(run(folder))
    assert (level, "two images of unequal size do not make a batch" in refusal) == ("error", True)

    for file in folder.glob("*processor_config.json"):
        file.write_text(file.read_text().replace('"do_image_splitting": true', '"do_image_splitting": false'))
    turned_off, unproven = about_the_model(run(folder, **on_cuda))
    assert turned_off == ("warning", "`remove_padding` is turned off, since it is not proven for smolvlm.")
    assert (unproven[0], "Unproven for it" in unproven[1]) == ("warning", True)
    assert "model.use_remove_padding=false" in plan_launch(run(folder, **on_cuda)).overrides


def test_what_verl_has_no_code_for_is_refused(tiled_model, run):
    assert about_the_model(run(tiled_model, device="cuda", sequence_parallel_size=2))[0][0] == "error"
    assert "other pixels" in about_the_model(run(tiled_model, use_ocr_dataset=False))[0][1]


def test_paddleocr_vl_needs_no_trust_and_its_export_gets_its_code_and_unused_weights(tmp_path, run):
    write_tiny_model(base := tmp_path / "base", family="paddleocr-vl")
    own = {"auto_map": {"AutoConfig": "shape.Config", "AutoModel": "reader.PaddleOCRVLForConditionalGeneration"}}
    (base / "config.json").write_text(json.dumps(json.loads((base / "config.json").read_text()) | own))
    for name, code in {"shape": "", "reader": "from .layers import Layer", "layers": "", "secrets": ""}.items():
        (base / f"{name}.py").write_text(f"{code}\nraise RuntimeError")
    (export := tmp_path / "export").mkdir()
    save_file(weights := load_file(base / "model.safetensors"), export / "model.safetensors")
    save_file(weights | {"visual.vision_model.head.probe": torch.ones(2)}, base / "model.safetensors")

    write_base_files(str(base), {}, export)
    keep_unused_weights(base, tmp_path)
    add_weights(tmp_path / UNUSED_WEIGHTS, export)

    assert about_the_model(run(base)) == about_the_model(run(base, trust_remote_code=True)) == []
    assert not hasattr(load_config(base), "auto_map")
    assert not [one for one in plan_launch(run(base, "grpo", trust_remote_code=True)).overrides if "code=true" in one]
    assert "no LoRA adapters" in about_the_model(run(base, "grpo", device="cuda", lora_rank=8))[0][1]
    assert {file.stem for file in export.glob("*.py")} == {"shape", "reader", "layers"}
    torch.testing.assert_close(load_file(export / "model.safetensors"), load_file(base / "model.safetensors"))
