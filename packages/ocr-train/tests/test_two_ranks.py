"""Every speed-up leaves the losses and the gradients equal, on two ranks with unequal work."""

import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from ocr_train.launch import cpu_run

LEVERS = ("fill_passes", "encode_images_once", "trained_logits_only", "lean_tower", "fused_optimizer")
CHOICES = {"none": (), "all": LEVERS}
SIZES = [(280, 224), (84, 56), (56, 112), (112, 28), None, (168, 56)]
# The rows of each step, by rank. Rank 0 starts with pages, and rank 1 with crops and a row that has no image.
# Then rank 1 has nothing new while rank 0 has, and at last each has only what the other has encoded.
STEPS = [[[0, 0, 1, 0], [2, 4, 3, 2]], [[5, 0, 1, 5], [3, 3, 2, 2]], [[2, 3, 3, 2], [5, 0, 1, 1]]]
CASES = [
    *product(("sft", "grpo"), ("trained", "frozen"), ("padded", "joined"), CHOICES),
    *product(["grpo"], ["frozen"], ["adapted"], CHOICES),
    *(("sft", "trained" if lever == "lean_tower" else "frozen", "padded", lever) for lever in LEVERS),
]


@pytest.fixture(scope="module")
def results(tiny_model, tmp_path_factory, png, write_rows):
    import torch

    folder, cases = tmp_path_factory.mktemp("two-ranks"), {}
    images = [[{"bytes": png(40 * number, size)}] if size else [] for number, size in enumerate(SIZES)]
    rows = write_rows(folder / "rows.parquet", images)
    # Joined rows last, since VERL then changes the model's class for good.
    for method, tower, layout, choice in sorted(CASES, key=lambda case: case[2] == "joined"):
        name = f"{method} {tower} {layout} {choice}"
        flags = {"model_path": str(tiny_model), "train_files": str(rows), "ckpts_dir": str(folder / name)}
        flags |= {"device": "cpu", "devices_per_node": 2, "batch_size": 2, "epochs": 2, "max_tokens": 260}
        flags |= {"learning_rate": 1e-4, "warmup_ratio": 0, "gradient_checkpointing": True}
        flags |= {"freeze_vision_tower": tower == "frozen", "remove_padding": layout == "joined"}
        flags |= {"lora_rank": 4} if layout == "adapted" else {}
        flags |= {lever: lever in CHOICES.get(choice, [choice]) for lever in LEVERS}
        cases[name] = {"method": method, "flags": flags, "steps": STEPS}
    (folder / "cases.json").write_text(json.dumps(cases))
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    script = Path(__file__).with_name("on_two_ranks.py")
    environment = os.environ | cpu_run.environment(folder, os.environ) | {"OCR_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-m", "torch.distributed.run", *meeting, script, folder / "cases.json", folder]
    subprocess.run(command, env=environment, check=True, timeout=600)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", [" ".join(case) for case in CASES if case[-1] != "none"])
def test_losses_and_gradients_are_equal(results, case):
    for of_rank in results:
        for own, plain in zip(of_rank[case], of_rank[f"{case.rpartition(' ')[0]} none"], strict=True):
            assert own["loss"] == pytest.approx(plain["loss"], rel=1e-5, abs=1e-6)
            assert "scores" not in own or own["scores"].tolist() == pytest.approx(plain["scores"].tolist(), abs=1e-4)
            assert own["gradients"].keys() == plain["gradients"].keys() != set()
            for name, gradient in plain["gradients"].items():
                assert (own["gradients"][name] - gradient).norm() <= 1e-3 * gradient.norm() + 1e-7, name


def test_the_ranks_take_equally_many_passes_and_fewer_than_rows(results):
    passes = [[len(step["logits"]) for step in of_rank["sft trained joined all"]] for of_rank in results]
    assert passes[0] == passes[1]
    assert max(passes[0]) < 4


def test_a_frozen_tower_runs_on_both_ranks_if_one_has_a_new_image_and_else_on_none(results):
    _, (one_new, none_new), last = zip(
        *([step["patches"] for step in of_rank["sft frozen joined all"]] for of_rank in results), strict=True
    )
    assert one_new == [168 * 56 // 14**2]
    assert len(none_new) == 1
    assert last == ([], [])


def test_a_frozen_tower_is_not_run_again_for_a_backward_pass(results):
    frozen, trained = (results[0][f"sft {tower} padded none"][0]["blocks"] for tower in ("frozen", "trained"))
    assert (len(frozen), len(trained)) == (4, 8)


def test_the_output_layer_sees_only_the_responses(results):
    answer = len(["<fcel>", "0", "<nl>", "<|im_end|>"])
    assert sum(results[0]["sft frozen padded trained_logits_only"][0]["logits"]) == 4 * answer
    assert sum(results[0]["sft frozen padded none"][0]["logits"]) > 20 * 4 * answer
