"""The step that a run resumes from, and the room for the steps that it will save."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ocr_ckpt import Checkpoint
from ocr_ckpt.layout import find_checkpoint
from ocr_schema import StoreError
from ocr_train.checks.model import Model
from ocr_train.checks.report import Finding, error, unchecked, warning
from ocr_train.launch import history
from ocr_train.launch.record import RunRecord, shaping_settings
from ocr_train.settings.dpo import DpoRun
from ocr_train.settings.methods import AnyRun
from ocr_train.settings.run import variable_of

# With another value of one of these, the saved shards or the saved place in the data mean something else.
_FIXED_AT_START = (
    *("recipe", "batch_size", "seed", "shard_size", "sequence_parallel_size", "tensor_parallel_size"),
    *("pipeline_parallel_size", "lora_rank", "lora_targets", "freeze_vision_tower", "optimizer", "data_workers"),
    # VERL would silently put the saved values of these back.
    *("learning_rate", "weight_decay", "betas"),
)
_ROW_CHECK_INPUTS = (
    *("model_path", "train_files", "val_files", "use_validation", "max_tokens", "max_prompt_tokens"),
    *("overlong_rows", "check_rows", "check_rows_per_file", "allow", "overrides"),
)
_AFRESH = "For a new run from these weights, `ocr-train export` them and choose another CKPTS_DIR."
_WEIGHT_BYTES = 4
_ADAM_BYTES = {"adamw": 8, "adamw_8bit": 2}


def find_resume(run: AnyRun) -> tuple[Checkpoint | None, list[Finding]]:
    try:
        if folder := history.resume_folder(run):
            checkpoint = find_checkpoint(folder)
            if checkpoint.folder.name != folder.name or not folder.name.startswith("global_step_"):
                return None, [error("resume", f"RESUME_FROM_PATH is {folder}. Give a global_step_N folder.")]
            return checkpoint, []
        if saved := history.last_saved_folder(run):
            message = f"RESUME_MODE is disable, so the run would write over {saved}. Choose another CKPTS_DIR."
            return None, [error("resume", message)] if run.trains else []
    except StoreError as problem:
        return None, [error("resume", f"The run cannot resume: {problem}")]
    return None, []


def rows_were_checked(run: AnyRun, checkpoint: Checkpoint) -> bool:
    """Tell whether the launch that saved this step read every row, with these limits, and needs no list of them."""
    record_file = checkpoint.folder.parent / "run.json"
    if not record_file.is_file() or run.overlong_rows == "drop" or run.check_rows_per_file:
        return False
    before, now = RunRecord.read(record_file).settings, run.model_dump(mode="json")
    return all(before.get(name) == now.get(name) for name in _ROW_CHECK_INPUTS)


def check_resume(
    run: AnyRun, checkpoint: Checkpoint, fingerprint: str | None, last_step: int | None
) -> tuple[bool, list[Finding]]:
    """Tell whether this very run has already finished, and what speaks against resuming."""
    findings = list(_check_shards(run, checkpoint))
    changed: list[str] = []
    record_file = checkpoint.folder.parent / "run.json"
    if record_file.is_file():
        record = RunRecord.read(record_file)
        before, now = record.settings, shaping_settings(run) | {"data_workers": run.data_workers}
        changed = [name for name in now if before.get(name, now[name]) != now[name] and name != "validate_only"]
        if record.method != run.method and not findings:
            findings.append(error("resume", f"{checkpoint.folder} was not written by {run.method}. {_AFRESH}"))
        # DPO takes its reference from the model that it started with.
        fixed = {*_FIXED_AT_START, *(["model_path"] if isinstance(run, DpoRun) and run.has_reference else [])}
        for name in sorted(fixed.intersection(changed)) if record.method == run.method else ():
            message = f"{variable_of(run, name)} was {before[name]} at step {checkpoint.step}, and is now {now[name]}."
            findings.append(error("resume", f"{message} Set it back. {_AFRESH}"))
        if (
            checkpoint.layout == "megatron"
            and (ranks := before["nnodes"] * before["devices_per_node"]) != run.world_size
        ):
            findings.append(_other_world_size(run, checkpoint, ranks))
        if fingerprint and record.data_fingerprint not in (None, fingerprint) and not run.validate_only:
            message = f"The training rows are not those that {checkpoint.folder} was trained on"
            files = ", ".join(before.get("train_files", ()))
            findings.append(error("resume", f"{message} ({files}, as it was then). Restore them. {_AFRESH}"))
    else:
        findings.append(unchecked("resume", f"Whether {checkpoint.folder} had the same data: it has no run.json."))

    if not run.validate_only and last_step and (checkpoint.step or 0) >= last_step:
        is_own = checkpoint.folder.parent == Path(run.ckpts_dir)
        if is_own and not findings and not changed:
            return True, [
                warning("resume", f"{run.ckpts_dir} holds the run's last step, {last_step}. Nothing is left.")
            ]
        message = (
            f"{checkpoint.folder.parent} already holds step {checkpoint.step}, and this run ends at step {last_step}. "
            "Choose another CKPTS_DIR for a new run, or raise TOTAL_EPOCHS or TOTAL_TRAINING_STEPS to go on."
        )
        return False, [*findings, error("resume", message)]
    difference = f" These have changed, so it will not be exact: {', '.join(changed)}." if changed else ""
    return False, [*findings, warning("resume", f"The run resumes from {checkpoint.folder}.{difference}")]


def _check_shards(run: AnyRun, checkpoint: Checkpoint) -> Iterator[Finding]:
    if (checkpoint.weights_folder != checkpoint.folder) != (run.method == "grpo"):
        yield error("resume", f"{checkpoint.folder} was not written by {run.method}. {_AFRESH}")
    elif checkpoint.layout == "fsdp":
        ranks = len(list(checkpoint.weights_folder.glob("model_world_size_*_rank_*.pt")))
        if ranks != run.world_size:
            yield _other_world_size(run, checkpoint, ranks)


def _other_world_size(run: AnyRun, checkpoint: Checkpoint, ranks: int) -> Finding:
    return error(
        "resume",
        f"{checkpoint.folder} was saved by {ranks} device(s), and NNODES x NPUS_PER_NODE is now "
        f"{run.world_size}. Resume on {ranks}. {_AFRESH}",
    )


def check_disk(run: AnyRun, model: Model | None, saves: int | None) -> Iterator[Finding]:
    """`saves` is the number of steps that are still to be saved."""
    folder = next(path for path in (Path(run.ckpts_dir), *Path(run.ckpts_dir).parents) if os.path.exists(path))  # noqa: PTH110 (it never raises)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        yield error(
            "disk", f"Cannot write to {run.ckpts_dir}: {folder} is no folder of yours. Choose another CKPTS_DIR."
        )
        return
    if model is None or model.parameters is None or saves is None:
        yield unchecked("disk", "The room for checkpoints, whose size or number is unknown.")
        return
    trained = 0 if run.lora_rank else model.parameters - model.vision_parameters * run.freeze_vision_tower
    size = model.parameters * _WEIGHT_BYTES + trained * _ADAM_BYTES[run.optimizer]
    # With a limit of one, the old step stays until the new one is whole.
    count = min(saves, max(run.max_checkpoints, 2)) if run.max_checkpoints else saves
    if (free := shutil.disk_usage(folder).free) < count * size:
        yield error(
            "disk",
            f"{count} checkpoint(s) of {size / 1e9:.3g} GB need {count * size / 1e9:.3g} GB, and {folder} has "
            f"{free / 1e9:.3g} GB free. Set MAX_CKPT_TO_KEEP, raise SAVE_FREQ, or choose another CKPTS_DIR.",
        )
