"""The room for the steps that a run will save."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ocr_train.checks.model import Model
from ocr_train.checks.report import Finding, error, unchecked
from ocr_train.settings import AnyRun

_WEIGHT_BYTES = 4
_ADAM_BYTES = {"adamw": 8, "adamw_8bit": 2}


def check_disk(run: AnyRun, model: Model | None, *, done: int, steps: int, steps_per_epoch: int) -> Iterator[Finding]:
    folder = next(path for path in (Path(run.ckpts_dir), *Path(run.ckpts_dir).parents) if os.path.exists(path))  # noqa: PTH110 (it never raises)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        yield error(
            "disk", f"Cannot write to {run.ckpts_dir}: {folder} is no folder of yours. Choose another CKPTS_DIR."
        )
        return
    if model is None or model.parameters is None:
        yield unchecked("disk", "The room for checkpoints, whose size is unknown.")
        return
    trained = 0 if run.lora_rank else model.parameters - model.vision_parameters * run.freeze_vision_tower
    size = model.parameters * _WEIGHT_BYTES + trained * _ADAM_BYTES[run.optimizer]
    saves = _saves_left(run, done, steps, steps_per_epoch)
    # With a limit of one, the old step stays until the new one is whole.
    count = min(saves, max(run.max_checkpoints, 2)) if run.max_checkpoints else saves
    if (free := shutil.disk_usage(folder).free) < count * size:
        yield error(
            "disk",
            f"{count} checkpoint(s) of {size / 1e9:.3g} GB need {count * size / 1e9:.3g} GB, and {folder} has "
            f"{free / 1e9:.3g} GB free. Set MAX_CKPT_TO_KEEP, raise SAVE_FREQ, or choose another CKPTS_DIR.",
        )


def _saves_left(run: AnyRun, done: int, steps: int, steps_per_epoch: int) -> int:
    if not run.trains or done >= steps:
        return 0
    interval = steps_per_epoch if run.save_every_steps == "after_each_epoch" else run.save_every_steps
    return ((steps - 1) // interval - done // interval if interval else 0) + 1
