"""Find a step among VERL's checkpoint folders, and tell whether it was written to the end."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ocr_schema import StoreError

Layout = Literal["fsdp", "megatron", "huggingface"]

_STEP_FOLDER = re.compile(r"global_step_(\d+)")
# VERL writes this file after the step that it names.
TRACKER = "latest_checkpointed_iteration.txt"
MODEL_RECORD = "ocr-checkpoint.json"


@dataclass(frozen=True)
class Checkpoint:
    """A complete checkpoint on disk: one of VERL's steps, or a Hugging Face model."""

    folder: Path
    """A `global_step_N` folder, or a Hugging Face model folder."""
    weights_folder: Path
    """`folder` itself, or its `actor` folder after GRPO."""
    layout: Layout
    step: int | None
    """The step's number, or None for a Hugging Face folder."""


def files_in(folder: Path) -> list[Path]:
    """List a checkpoint's files, through links too. Hidden ones, such as a download's, and its record are not."""
    files = []
    for parent, folders, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".") and name != MODEL_RECORD]
    return sorted(files)


def find_checkpoint(path: Path, step: int | None = None) -> Checkpoint:
    """Return the complete checkpoint at `path`, or raise `StoreError`.

    `path` is a run's folder, one of its steps, a step's `actor` folder, or a Hugging Face model folder.
    In a run's folder, `step` chooses; without it, the last step that VERL finished is taken.
    """
    folder = absolute(path)
    if not folder.is_dir():
        raise StoreError(f"{folder} is not a folder. Give a run's folder, or a global_step_N folder in it.")
    if folder.name == "actor":
        folder = folder.parent
    if steps := steps_in(folder):
        step = (last_finished_step(folder) or steps[-1]) if step is None else step
        if step not in steps:
            raise StoreError(f"{folder} has no step {step}. Choose from: {', '.join(map(str, steps))}.")
        folder /= f"global_step_{step}"

    found = step_of(folder)
    if found is None:
        folder = folder.resolve()
        found = step_of(folder)
    if found is not None and step not in (None, found):
        raise StoreError(f"{folder} is step {found}, not step {step}. Correct the step, or give the run's folder.")
    finished = last_finished_step(folder.parent) if found is not None else None
    if found and finished and finished < found:
        raise StoreError(
            f"{folder} is still being written, or its run died while saving. The last finished step is {finished}."
        )
    weights_folder = folder / "actor" if (folder / "actor").is_dir() else folder
    return Checkpoint(folder, weights_folder, _layout_of(weights_folder), found)


def absolute(path: Path) -> Path:
    """Return the path without `..`, but with its links: a link to a step keeps its name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def step_of(folder: Path) -> int | None:
    match = _STEP_FOLDER.fullmatch(folder.name)
    return int(match[1]) if match else None


def steps_in(run_folder: Path) -> list[int]:
    steps = (step_of(child) for child in run_folder.iterdir() if child.is_dir())
    return sorted(step for step in steps if step is not None)


def last_finished_step(run_folder: Path) -> int | None:
    tracker = run_folder / TRACKER
    if not tracker.is_file():
        return None
    try:
        return int(tracker.read_bytes())
    except ValueError:
        raise StoreError(f"{tracker} holds no step number. If no run is saving, write the last step into it.") from None


def _layout_of(folder: Path) -> Layout:
    if (folder / "ckpt_contents.json").is_file():  # Megatron's own mark of a finished save
        return "megatron"
    if shard := next(folder.glob("model_world_size_*_rank_*.pt"), None):
        ranks = int(shard.name.split("_")[3])
        kinds = [kind for kind in ("model", "optim", "extra_state") if any(folder.glob(f"{kind}_world_size_*"))]
        shards = [f"{kind}_world_size_{ranks}_rank_{rank}.pt" for kind in kinds for rank in range(ranks)]
        _require(folder, [*shards, "fsdp_config.json", "huggingface/config.json"])
        return "fsdp"
    if (folder / "config.json").is_file():
        _require(folder, _huggingface_weight_files(folder))
        return "huggingface"
    raise StoreError(
        f"{folder} holds no model weights. Give a run's folder, a global_step_N folder that VERL has not "
        "rotated away, or an exported model."
    )


def _huggingface_weight_files(folder: Path) -> list[str]:
    name = "pytorch_model.bin" if any(folder.glob("pytorch_model*")) else "model.safetensors"
    index = folder / f"{name}.index.json"
    if not index.is_file():
        return [name]
    try:
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except (ValueError, KeyError):
        raise StoreError(f"{index} is damaged. Export or copy the model again.") from None


def _require(folder: Path, names: list[str]) -> None:
    missing = [name for name in names if not (folder / name).is_file() or (folder / name).stat().st_size == 0]
    if missing:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise StoreError(
            f"{folder} is incomplete: it lacks {', '.join(missing[:3])}{more}. Wait for the save to end or, "
            "if the nodes share no disk, copy every node's files into this folder."
        )


def _refuse_unreadable(error: OSError) -> None:
    raise StoreError(f"Cannot list {error.filename}: {error.strerror}.")
