"""The step that a run resumes from, and whether it can."""

from collections.abc import Iterator
from pathlib import Path

from ocr_ckpt import Checkpoint, find_checkpoint
from ocr_schema import StoreError
from ocr_train.checks.report import Finding, error, unchecked, warning
from ocr_train.launch import history
from ocr_train.launch.record import ADDED_SETTINGS, RunRecord, shaping_settings
from ocr_train.models.loading import TIE_FLAG, hides_tie_flag
from ocr_train.models.registry import config_values
from ocr_train.settings import AnyRun, DpoRun
from ocr_train.settings.run import variable_of

# With another value of one of these, the saved shards or the saved place in the data mean something else.
_FIXED_AT_START = (
    *("recipe", "batch_size", "seed", "shard_size", "sequence_parallel_size", "tensor_parallel_size"),
    *("pipeline_parallel_size", "lora_rank", "lora_targets", "freeze_vision_tower", "optimizer", "data_workers"),
    *("drop_flat_groups", "augment"),
    # VERL would silently put the saved values of these back.
    *("learning_rate", "weight_decay", "betas"),
)
_ROW_CHECK_INPUTS = (
    *("model_path", "train_files", "val_files", "use_validation", "max_tokens", "max_prompt_tokens"),
    *("overlong_rows", "check_rows", "check_rows_per_file", "allow", "overrides"),
)
_AFRESH = "For a new run from these weights, `ocr-train export` them and choose another CKPTS_DIR."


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


def check_resume(run: AnyRun, checkpoint: Checkpoint, fingerprint: str, last_step: int) -> tuple[bool, list[Finding]]:
    """Tell whether this very run has already finished, and what speaks against resuming."""
    findings = list(_check_shards(run, checkpoint))
    changed: list[str] = []
    record_file = checkpoint.folder.parent / "run.json"
    if record_file.is_file():
        record = RunRecord.read(record_file)
        before, now = ADDED_SETTINGS | record.settings, shaping_settings(run) | {"data_workers": run.data_workers}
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
        if hides_tie_flag(config_values(run.model_path)) and not any(TIE_FLAG in one for one in record.command):
            message = f"{checkpoint.folder} was trained with a random output layer, by an earlier release."
            findings.append(error("resume", f"{message} {_AFRESH}"))
        if record.data_fingerprint not in (None, fingerprint) and not run.validate_only:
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
