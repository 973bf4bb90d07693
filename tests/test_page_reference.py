"""The trainers, `check` and `evaluate` take a view that stores no crops as they take one that does."""

import json
from dataclasses import replace

import pytest

pytest.importorskip("verl", reason="needs the cpu extra")

import torch
from omegaconf import OmegaConf
from verl.utils import hf_processor, hf_tokenizer

import ocr_data
from ocr_schema import DataRoots, load_source_config, load_view_config
from ocr_train import check_run, resolve_run, write_tiny_model
from ocr_train.evaluation.examples import read_examples
from ocr_train.inference.chat_api import request_for
from ocr_train.inference.local_model import LocalModel
from ocr_train.models.chat import image_parts
from ocr_train.models.family import Family
from ocr_train.verl_ext.rl_dataset import RlDataset
from ocr_train.verl_ext.sft_dataset import SftDataset

MODES = "source_reference", "page_reference"
INLINE = ocr_data.Workers(1)


def build(root, mode, stage, **keys):
    view = {"view_root": f"views/{mode}-{stage}", "stage": stage, "prompt_profile": "mineru2.5-2509"}
    view |= {"include": {"task": "text"}, "split_policy": {"train_ratio": 1}}
    (root / "view.yaml").write_text(json.dumps(view | {"image_policy": {"materialization": {"mode": mode}}} | keys))
    return ocr_data.build_view(load_view_config(root / "view.yaml", roots=DataRoots(root)), workers=INLINE).view


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    write_tiny_model(folder := tmp_path_factory.mktemp("model") / "tiny")
    return folder


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("OCR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("OCR_DATA_ROOT", str(root := tmp_path / "data"))
    ocr_data.init_data_root(root)
    ocr_data.export_source(load_source_config(root / "configs/source.yaml"), workers=INLINE)
    return root


def dataset(kind, view, model):
    config = OmegaConf.create({"pad_mode": "no_padding", "filter_overlong_prompts": False})
    return kind(
        str(view.root / "train"), config=config, tokenizer=hf_tokenizer(str(model)), processor=hf_processor(str(model))
    )


def test_sft_gets_the_same_tensors(root, model):
    stored, cut = (dataset(SftDataset, build(root, mode, "sft"), model) for mode in MODES)
    torch.testing.assert_close([cut[row] for row in range(12)], [stored[row] for row in range(12)], rtol=0, atol=0)


def test_grpo_gets_the_same_pixels_and_a_lost_page_fails_only_its_rollout(root, model):
    def pixels(row):
        (part,) = image_parts(row["raw_prompt"])
        return Family().open_image(part, None).tobytes()

    stored, cut = (dataset(RlDataset, build(root, mode, "rlvr"), model) for mode in MODES)
    assert [pixels(cut[row]) for row in range(12)] == [pixels(stored[row]) for row in range(12)]

    (root / "sources").rename(root / "gone")
    row = cut[0]
    with pytest.raises(ocr_data.SampleError, match="Cannot read"):
        pixels(row)


def test_evaluation_shows_the_same_images_and_a_lost_page_fails_only_its_rows(root, model):
    stored, cut = ([one.request for one in read_examples(build(root, mode, "sft"), "train", 4)] for mode in MODES)
    predictor = LocalModel(model, "cpu")
    torch.testing.assert_close(dict(predictor.encode(cut)), dict(predictor.encode(stored)), rtol=0, atol=0)
    assert [request_for("m", one) for one in cut] == [request_for("m", one) for one in stored]

    (root / "sources").rename(root / "gone")
    lost, whole = predictor.respond_to_batch([replace(one[0], max_new_tokens=2) for one in (cut, stored)])
    assert ("Cannot read" in lost.error, whole.error) == (True, None)


def test_check_names_a_page_that_has_changed_or_gone(root, model):
    def errors():
        flags = {"model_path": model, "ckpts_dir": root / "run", "train_files": [view.root / "train"], "device": "cpu"}
        return " ".join(one.message for one in check_run(resolve_run("sft", environment={}, flags=flags)).errors)

    view = build(root, "page_reference", "sft")
    assert errors() == ""

    first, second, *_ = sorted(root.glob("sources/Sample/pages/*"))
    first.write_bytes(first.read_bytes() + b"\0")
    assert f"{first} has changed since the export" in errors()
    first.write_bytes(first.read_bytes()[:-1])
    second.unlink()
    assert str(second) in errors()


@pytest.mark.integration
def test_real_pages_train_to_equal_losses(tmp_path, job_in, samples, model):
    job, losses = job_in(tmp_path), []
    job.run("ocr-data init . --name real --from", samples / "omnidocbench")
    config = tmp_path / "configs/real.yaml"
    config.write_text(config.read_text().replace("benchmark: true", "") + "\nbenchmark: false\n")
    job.run("ocr-data export-source --source-config", config)
    for mode in MODES:
        view = build(tmp_path, mode, "sft", include={"source": "real", "tasks": ["text", "formula", "layout"]})
        settings = {"MODEL_PATH": model, "CKPTS_DIR": mode, "USE_VALIDATION": False, "MAX_LENGTH": 8192}
        settings |= {"TOTAL_TRAINING_STEPS": 4, "TRAIN_BATCH_SIZE": 4}
        result = job.run("ocr-train sft --device cpu --train-file", view.root / "train", **settings)
        lines = (tmp_path / result["launch_folder"] / "metrics.jsonl").read_text().splitlines()
        losses.append([json.loads(line)["data"]["train/loss"] for line in lines])

    assert losses[0] == losses[1]
    assert len(set(losses[0])) == 4
