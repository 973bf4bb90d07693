"""DPO's rows, losses and cache, against a plain implementation that shares no code with ours or with VERL."""

import io
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytest.importorskip("verl", reason="needs the cpu extra")

import numpy as np
import torch
import transformers
from omegaconf import OmegaConf
from PIL import Image
from verl.utils import hf_processor, hf_tokenizer

import ocr_ckpt
from ocr_schema import ConfigError, OcrError
from ocr_train import check_run, plan_launch, resolve_run, summarize, train, write_tiny_model
from ocr_train.data.reference_cache import ReferenceCache, model_hashes, pin_reference
from ocr_train.verl_ext.dpo.dataset import PairDataset
from ocr_train.verl_ext.dpo.losses import REFERENCE_KEY, PairLoss, response_log_probs

# Keeps the weights and gradients of the second step. It is killed once, in the third, if a file asks for that.
SPYING_TRAINER = """
import os, pathlib, signal, torch
from verl.trainer import sft_trainer

class Trainer(sft_trainer.SFTTrainer):
    def fit(self):
        update, self.step = self.engine.optimizer_step, self.resume_global_step

        def spy():
            self.step += 1
            if self.step == 2:
                weights = self.engine.module.named_parameters()
                seen = {name: (weight.detach().full_tensor(), weight.grad.full_tensor()) for name, weight in weights}
                torch.save(seen, f"step2-rank{self.rank}.pt")
            if self.step == 3 and pathlib.Path("kill").exists():
                os.kill(os.getpid(), signal.SIGKILL)
            return update()

        self.engine.optimizer_step = spy
        super().fit()

sft_trainer.SFTTrainer = Trainer
sft_trainer.main()
"""


def turns(*texts):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


@pytest.fixture
def pairs(png):
    """Text alone, one image and two, an earlier turn of the assistant, equal lengths, and an empty answer."""
    rows = [
        (turns("2+2?"), [], "four", "five and more"),
        (turns("<image>Read:"), [png(10)], "<fcel>1<nl>", "<fcel>7<nl>"),
        (turns("<image><image>Both:"), [png(90), png(200, (56, 112))], "two pages", ""),
        (turns("<image>Read:", "a first try", "Again:"), [png(160)], "naïve", "naive naive naive"),
    ]
    return [
        {"prompt": prompt, "images": [{"bytes": image} for image in images], "chosen": end + good, "rejected": bad}
        for end in ("", "x")
        for prompt, images, good, bad in rows
    ]


def written(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def load(folder):
    return transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)


def plain_token_log_probs(model, processor, row, answer):
    def render(turn):
        text = turn["content"].replace("<image>", "<|vision_start|><|image_pad|><|vision_end|>")
        return f"<|im_start|>{turn['role']}\n{text}<|im_end|>\n"

    prompt = "".join(map(render, row["prompt"])) + "<|im_start|>assistant\n"
    images = [Image.open(io.BytesIO(image["bytes"])) for image in row["images"]] or None
    start = processor(text=[prompt], images=images, return_tensors="pt")["input_ids"].shape[1]
    inputs = processor(text=[f"{prompt}{row[answer]}<|im_end|>"], images=images, return_tensors="pt")
    logits = model(**inputs).logits[0, start - 1 : -1]
    return -torch.nn.functional.cross_entropy(logits, inputs["input_ids"][0, start:], reduction="none")


def plain_loss(policy, reference, processor, rows, kind, beta, margin, sft_weight):
    total = 0
    for row in rows:
        good, bad = (plain_token_log_probs(policy, processor, row, answer) for answer in ("chosen", "rejected"))
        with torch.no_grad():
            good_0, bad_0 = (plain_token_log_probs(reference, processor, row, name) for name in ("chosen", "rejected"))
        lead = {
            "dpo": (good - good_0).sum() - (bad - bad_0).sum(),
            "dpo_norm": (good - good_0).mean() - (bad - bad_0).mean(),
            "simpo": good.mean() - bad.mean(),
        }[kind]
        total = total + torch.log1p(torch.exp(margin - beta * lead)) - sft_weight * good.mean()
    return total / len(rows)


def gradients(model, loss):
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, [*model.parameters()])])


def dpo_run(model, train_file, folder, **settings):
    flags = {"model_path": model, "train_files": train_file, "ckpts_dir": folder, "device": "cpu"}
    return resolve_run("dpo", flags=flags | settings)


@pytest.mark.parametrize("options", [("dpo", 0.1, 0, 0), ("dpo_norm", 5.0, 0, 0.3), ("simpo", 2.0, 1.0, 0)])
def test_the_loss_and_its_gradients_match_a_plain_implementation(tmp_path, tiny_model, pairs, options):
    processor, reference, policy = hf_processor(str(tiny_model)), load(tiny_model), load(tiny_model)
    noise = torch.Generator().manual_seed(0)
    for weight in policy.parameters():
        weight.data += 0.02 * torch.randn(weight.shape, generator=noise)
    config = OmegaConf.create({"pad_mode": "no_padding"})
    file = written(tmp_path / "pairs.parquet", pairs[:4])
    dataset = PairDataset(str(file), tokenizer=hf_tokenizer(str(tiny_model)), processor=processor, config=config)

    def as_the_engine_does(model, sequences):
        scores = []
        for sequence in sequences:
            ids, images = sequence["input_ids"], sequence.get("multi_modal_inputs", {})
            logits = model(ids[None], position_ids=sequence["position_ids"][1:, None], **images).logits[0]
            scores.append(logits.log_softmax(-1).gather(1, ids.roll(-1)[:, None])[:, 0])
        return torch.nested.as_nested_tensor(scores, layout=torch.jagged)

    ours = 0
    for micro_batch in ([0], [1, 2, 3]):
        sequences = [sequence for number in micro_batch for sequence in dataset[number][1:3]]
        mask = torch.nested.as_nested_tensor([sequence["loss_mask"] for sequence in sequences], layout=torch.jagged)
        data = {"loss_mask": mask, "global_batch_size": 4, "dp_size": 1}
        data[REFERENCE_KEY] = response_log_probs(as_the_engine_does(reference, sequences), mask).detach()
        ours = ours + PairLoss(*options)({"log_probs": as_the_engine_does(policy, sequences)}, data)[0]

    plain = plain_loss(policy, reference, processor, pairs[:4], *options)
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=0)
    torch.testing.assert_close(gradients(policy, ours), gradients(policy, plain), rtol=1e-3, atol=1e-5)


def test_the_cache_is_found_after_a_move_and_missed_after_any_change(tmp_path, tiny_model, pairs):
    def cache(model, file):
        return ReferenceCache.of([tmp_path / "a", tmp_path / "b"], [file], len(pairs), model_hashes(model))

    file = written(tmp_path / "pairs.parquet", pairs)
    values = np.arange(16, dtype=np.float32).reshape(8, 2)
    cache(tiny_model, file).write(values)
    cache(tiny_model, file).copies[0].write_bytes(b"\x93NUMPY, cut short")
    moved = shutil.copytree(tiny_model, tmp_path / "moved")
    ocr_ckpt.register_checkpoint(moved, global_step=1, training_mode="sft", model_id="base", config_hash="0")
    assert (cache(moved, Path(shutil.copy(file, tmp_path / "copy.parquet"))).read() == values).all()

    assert np.isnan(cache(moved, written(tmp_path / "other.parquet", pairs[::-1])).read()).all()
    for name in ("model.safetensors", "tokenizer.json", "chat_template.jinja", "processor_config.json"):
        content = (moved / name).read_bytes()
        (moved / name).write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        assert np.isnan(cache(moved, file).read()).all()
        (moved / name).write_bytes(content)


def test_a_resume_refuses_other_weights_in_the_same_folder(tmp_path, tiny_model, text_model):
    pin_reference(tmp_path, model_hashes(text_model), resuming=False)
    pin_reference(tmp_path, model_hashes(tiny_model), resuming=False)
    pin_reference(tmp_path, model_hashes(tiny_model), resuming=True)
    with pytest.raises(OcrError, match="reference would change"):
        pin_reference(tmp_path, model_hashes(text_model), resuming=True)


def test_check_measures_the_longer_response_as_the_dataset_does(tmp_path, tiny_model, pairs):
    file = written(tmp_path / "pairs.parquet", pairs)
    tools = {"tokenizer": hf_tokenizer(str(tiny_model)), "processor": hf_processor(str(tiny_model))}
    dataset = PairDataset(str(file), config=OmegaConf.create({"pad_mode": "no_padding"}), **tools)

    report = check_run(dpo_run(tiny_model, file, tmp_path, max_tokens=1, overlong_rows="drop"))

    lengths = [max(len(sequence["input_ids"]) for sequence in dataset[number][1:3]) for number in range(len(pairs))]
    assert [row.tokens for row in report.dropped] == lengths


@pytest.mark.parametrize(
    ("change", "settings", "level", "words"),
    [
        ({"rejected": None}, {}, "error", "chosen or rejected is not text"),
        ({"rejected": "see <image>"}, {}, "error", "<image> in a response"),
        ({"rejected": "<|image_pad|>"}, {}, "error", "<|image_pad|> in the text"),
        ({"prompt": turns("a", "b")}, {}, "error", "the prompt ends with a turn of the assistant's"),
        ({"rejected": "four"}, {}, "warning", "1 row(s) have the same chosen and rejected response"),
        ({}, {"max_tokens_per_device": 4096}, "error", "each with its prompt, may have 8192 tokens"),
        ({}, {"use_ocr_dataset": False}, "error", "Only our dataset reads preference pairs"),
    ],
)
def test_check_names_what_would_spoil_dpo(tmp_path, tiny_model, pairs, change, settings, level, words):
    file = written(tmp_path / "pairs.parquet", [pairs[0] | change, *pairs[1:]])
    findings = check_run(dpo_run(tiny_model, file, tmp_path, **settings)).findings
    assert [(one.level, words in one.message) for one in findings if one.level != "unchecked"] == [(level, True)]


def test_rows_without_responses_to_compare_are_refused(tmp_path, tiny_model, write_rows):
    (refusal,) = check_run(dpo_run(tiny_model, write_rows(tmp_path / "sft.parquet", [[]] * 8), tmp_path)).errors
    assert "lacks 'chosen' and 'rejected', which dpo reads. Give it a view of stage preference" in refusal.message


@pytest.mark.parametrize(
    ("settings", "beta", "margin"),
    [
        ({}, 0.1, 0.0),
        ({"dpo_loss": "dpo_norm"}, 5.0, 0.0),
        ({"dpo_loss": "simpo", "dpo_beta": 10}, 10.0, 5.0),
        ({"dpo_loss": "simpo", "simpo_margin": 0}, 2.0, 0.0),
    ],
)
def test_each_loss_has_its_own_defaults(settings, beta, margin):
    overrides = plan_launch(dpo_run("/model", "/rows", "/run", **settings)).overrides
    assert {f"+dpo.beta={beta}", f"+dpo.target_margin={margin}", "optim.lr=5e-07"} <= set(overrides)


@pytest.mark.parametrize("settings", [{"simpo_margin": 1}, {"dpo_loss": "simpo", "cache_only": True}])
def test_a_setting_that_the_loss_would_ignore_is_refused(settings):
    with pytest.raises(ConfigError, match=r"(?i)simpo"):
        dpo_run("/model", "/rows", "/run", **settings)


def logged(run, key):
    logs = sorted(Path(run.ckpts_dir).glob("launches/*/metrics.jsonl"))
    lines = [line for log in logs for line in log.read_text().splitlines()]
    return {line["step"]: line["data"][key] for line in map(json.loads, lines) if key in line["data"]}


def cached_pairs(result):
    return (result.launch_folder / "output.log").read_text().partition("Reference: ")[2].partition(" pairs")[0]


@pytest.mark.integration
def test_packed_dpo_on_two_ranks_matches_the_plain_one_with_or_without_its_cache(
    tmp_path, monkeypatch, tiny_model, pairs
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCR_CACHE_DIR", "cache")
    Path("spy.py").write_text(SPYING_TRAINER)
    settings = {"devices_per_node": 2, "steps": 4, "save_every_steps": 2, "learning_rate": 1e-3, "warmup_ratio": 0}
    settings |= {"max_tokens": 128, "max_tokens_per_device": 300, "dpo_beta": 0.5, "sft_weight": 0.2}
    settings |= {"val_files": written("val.parquet", pairs), "allow": "overlap", "validate_first": True}
    settings |= {"entry_point": "spy.py"}
    first, second = (dpo_run(tiny_model, written("a.parquet", pairs), name, **settings) for name in ("1st", "2nd"))

    assert cached_pairs(train(first)) == "0 of 8"
    seen, policy, losses = torch.load("step2-rank0.pt"), load(tiny_model), logged(first, "train/loss")
    policy.load_state_dict({name: weight for name, (weight, _) in seen.items()})
    plain = plain_loss(policy, load(tiny_model), hf_processor(str(tiny_model)), pairs, "dpo", 0.5, 0, 0.2)
    verls = torch.cat([seen[name][1].flatten() for name, _ in policy.named_parameters()])
    assert losses[2] == pytest.approx(plain.item(), rel=1e-4)
    torch.testing.assert_close(verls, gradients(policy, plain), rtol=1e-3, atol=1e-5)
    assert logged(first, "val/loss")[0] == pytest.approx(losses[1], rel=1e-5)
    assert logged(first, "val/dpo/margin")[0] == pytest.approx(0, abs=1e-4)
    assert summarize(Path("1st")).series["validation pairs ranked right"].last == 1

    Path("kill").touch()
    with pytest.raises(OcrError, match="the same command resumes"):
        train(second)
    assert "Reference: 8 of 8 pairs" in Path("2nd/launches/001/output.log").read_text()
    assert logged(second, "train/loss") == {1: losses[1], 2: losses[2]}

    # With no cache left, the reference must still be the first weights and not those of step 2.
    Path("kill").unlink()
    for folder in ("cache", "2nd/reference-v1"):
        shutil.rmtree(folder)
    assert cached_pairs(train(second)) == "0 of 8"
    assert logged(second, "train/loss") == losses


@pytest.mark.integration
def test_dpo_on_two_ranks_has_equal_losses_with_and_without_the_speed_ups(tmp_path, monkeypatch, tiny_model, pairs):
    monkeypatch.chdir(tmp_path)
    levers = ("fill_passes", "encode_images_once", "trained_logits_only", "lean_tower", "fused_optimizer")
    settings = {"devices_per_node": 2, "steps": 3, "learning_rate": 1e-3, "warmup_ratio": 0, "sft_weight": 0.2}
    settings |= {"max_tokens": 400, "freeze_vision_tower": True}
    losses = []
    for name, is_on in (("plain", False), ("fast", True)):
        monkeypatch.setenv("OCR_CACHE_DIR", f"{name}-cache")
        train(run := dpo_run(tiny_model, written("a.parquet", pairs), name, **settings, **dict.fromkeys(levers, is_on)))
        losses.append(logged(run, "train/loss"))

    assert losses[0][3] < losses[0][1]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


@pytest.mark.integration
def test_a_cache_built_ahead_serves_a_text_model_with_lora_and_no_other_model(tmp_path, monkeypatch, text_model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCR_CACHE_DIR", "cache")
    rows = [{"prompt": turns(f"{n}?"), "images": [], "chosen": "yes", "rejected": "no" * n} for n in range(1, 12)]
    settings = {"lora_rank": 4, "learning_rate": 1e-2, "warmup_ratio": 0, "steps": 3, "dpo_loss": "dpo_norm"}
    run = dpo_run(text_model, written("rows.parquet", rows), "run", micro_batch_size=2, data_workers=1, **settings)

    ahead = train(run.model_copy(update={"cache_only": True}))
    assert (cached_pairs(ahead), ahead.last_step, Path("run/run.json").exists()) == ("0 of 11", None, False)
    assert cached_pairs(train(run)) == "11 of 11"
    losses = logged(run, "train/loss")
    assert losses[3] < losses[1] == pytest.approx(np.log(2), rel=1e-4)

    write_tiny_model(Path("other"), seed=1, text_only=True)
    other = run.model_copy(update={"model_path": str(tmp_path / "other"), "steps": 5})
    assert [finding.message.partition(" was ")[0] for finding in check_run(other).errors] == ["--model-path"]
    assert cached_pairs(train(other.model_copy(update={"cache_only": True}))) == "0 of 11"
