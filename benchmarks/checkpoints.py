"""Time the record of 2 GB of shards beside W&B's checksummed directory reference, and exit 1 if the goal is missed.

python benchmarks/checkpoints.py
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}

import wandb

import ocr_ckpt
from ocr_ckpt.record import record_path_for

GOAL = 2 / 3
RANKS = 4
# As under AdamW, whose state is twice the weights.
SHARD_MEGABYTES = {"model": 167, "optim": 333, "extra_state": 1}
ROUNDS = 5


def write_step(run: Path) -> Path:
    step = run / "global_step_1"
    (step / "huggingface").mkdir(parents=True)
    for name in ("fsdp_config.json", "huggingface/config.json"):
        (step / name).write_text("{}")
    for kind, megabytes in SHARD_MEGABYTES.items():
        for rank in range(RANKS):
            with (step / f"{kind}_world_size_{RANKS}_rank_{rank}.pt").open("wb") as shard:
                shard.writelines([os.urandom(10**6)] * megabytes)
                os.fsync(shard.fileno())
    (run / "latest_checkpointed_iteration.txt").write_text("1")
    return step


def record(step: Path) -> int:
    record_path_for(step).unlink(missing_ok=True)
    return ocr_ckpt.register_checkpoint(
        step, global_step=1, training_mode="sft", model_id="m", config_hash="c"
    ).size_bytes


def reference(step: Path) -> int:
    artifact = wandb.Artifact("peer", type="model-checkpoint")
    artifact.add_reference(step.as_uri(), checksum=True)
    return artifact.size


def timed(job: Callable[[Path], int], step: Path) -> tuple[float, float, int]:
    started, started_cpu = time.perf_counter(), time.process_time()
    size = job(step)
    return time.perf_counter() - started, time.process_time() - started_cpu, size


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= dict.fromkeys(("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"), scratch)
        step = write_step(Path(scratch, "run"))
        # In turns, after a round that pays for the imports. Both read from the page cache, as after a save.
        rounds = [(timed(record, step), timed(reference, step)) for _ in range(ROUNDS + 1)][1:]
        wandb.teardown()

    ours, theirs = ([median(figures) for figures in zip(*side, strict=True)] for side in zip(*rounds, strict=True))
    ratio, agree = ours[0] / theirs[0], ours[2] == theirs[2]
    print(f"{ours[2] / 1e9:.2f} GB. Our record: {ours[0]:.2f} s, {ours[1]:.2f} CPU s.", end=" ")
    print(f"W&B's reference: {theirs[0]:.2f} s, {theirs[1]:.2f} CPU s.")
    print(f"The record takes {ratio:.2f} of the time (at most {GOAL:.2f}){'  MISSED' if ratio > GOAL else ''}")
    if not agree:
        print("They cover different files.  MISSED")
    sys.exit(ratio > GOAL or not agree)


if __name__ == "__main__":
    main()
