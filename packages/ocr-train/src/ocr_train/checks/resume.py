"""The step that a run resumes from, and whether it can."""

from collections.abc import Iterator
from pathlib import Path

from ocr_ckpt import Checkpoint, find_checkpoint
from ocr_schema import StoreError
from ocr_train.checks.report import Finding, error, unchecked, warning
from ocr_train.launch import history
from ocr_train.launch.record import ADDED_SETTINGS, RunRecord, hashed_settings, record_beside
from ocr_train.models.loading import TIE_FLAG, hides_tie_flag
from ocr_train.models.registry import config_values
from ocr_train.settings import AnyRun, DpoRun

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


def find_resume(run: AnyRun) -> tuple[Checkpoint | None, list[Finding]]:
    try:
        if folder := history.resume_folder(run):
            checkpoint = find_checkpoint(folder)
            if checkpoint.folder.name != folder.name or not folder.name.startswith("global_step_"):
                return None, [error("resume", f"{run.spell('resume_from')} is {folder}. Give a global_step_N folder.")]
            return checkpoint, []
        if saved := history.last_saved_folder(run):
            mode, place = run.spell("resume_mode"), run.spell("ckpts_dir")
            message = f"{mode} is disable, so the run would write over {saved}. Choose another {place}."
            return None, [error("resume", message)] if run.trains else []
    except StoreError as problem:
        return None, [error("resume", f"The run cannot resume: {problem}")]
    return None, []


def rows_were_checked(run: AnyRun, checkpoint: Checkpoint) -> bool:
    """Tell whether the launch that saved this step read every row, with these limits, and needs no list of them."""
    record = record_beside(checkpoint.folder)
    if record is None or run.overlong_rows == "drop" or run.check_rows_per_file:
        return False
    before, now = record.settings, run.model_dump(mode="json")
    return all(before.get(name) == now.get(name) for name in _ROW_CHECK_INPUTS)


def check_resume(run: AnyRun, checkpoint: Checkpoint, fingerprint: str, last_step: int) -> tuple[bool, list[Finding]]:
    """Tell whether this very run has already finished, and what speaks against resuming."""
    record, spell = record_beside(checkpoint.folder), run.spell
    changed = _changed_settings(run, record) if record else []
    remedy = f"For a new run from these weights, `ocr-train export` them and choose another {spell('ckpts_dir')}."
    obstacles = _obstacles(run, checkpoint, record, changed, fingerprint)
    findings = [error("resume", f"{obstacle} {remedy}") for obstacle in obstacles]
    if record is None:
        findings.append(unchecked("resume", f"Whether {checkpoint.folder} had the same data: it has no run.json."))

    if not run.validate_only and last_step and (checkpoint.step or 0) >= last_step:
        is_own = checkpoint.folder.parent == Path(run.ckpts_dir)
        if is_own and not findings and not changed:
            message = f"{run.ckpts_dir} holds the run's last step, {last_step}. Nothing is left."
            return True, [warning("resume", message)]
        message = (
            f"{checkpoint.folder.parent} already holds step {checkpoint.step}, and this run ends at step {last_step}. "
            f"To go on, raise {spell('epochs')} or {spell('steps')}. For a new run, change {spell('ckpts_dir')}."
        )
        return False, [*findings, error("resume", message)]
    difference = f" These have changed, so it will not be exact: {', '.join(map(spell, changed))}." if changed else ""
    return False, [*findings, warning("resume", f"The run resumes from {checkpoint.folder}.{difference}")]


def _changed_settings(run: AnyRun, record: RunRecord) -> list[str]:
    before, now = ADDED_SETTINGS | record.settings, hashed_settings(run) | {"data_workers": run.data_workers}
    return [name for name in now if before.get(name, now[name]) != now[name] and name != "validate_only"]


def _obstacles(
    run: AnyRun, checkpoint: Checkpoint, record: RunRecord | None, changed: list[str], fingerprint: str
) -> Iterator[str]:
    was_grpo = checkpoint.weights_folder != checkpoint.folder
    if was_grpo != (run.method == "grpo") or (record and record.method != run.method):
        yield f"{checkpoint.folder} was not written by {run.method}."
        return
    ranks = run.world_size
    if checkpoint.layout == "fsdp":
        ranks = len(list(checkpoint.weights_folder.glob("model_world_size_*_rank_*.pt")))
    elif checkpoint.layout == "megatron" and record:
        ranks = record.settings["nnodes"] * record.settings["devices_per_node"]
    if ranks != run.world_size:
        now_on = f"{run.spell('nnodes')} x {run.spell('devices_per_node')} is now {run.world_size}"
        yield f"{checkpoint.folder} was saved by {ranks} device(s), and {now_on}. Resume on {ranks}."
    if record is None:
        return
    before, now = ADDED_SETTINGS | record.settings, run.model_dump(mode="json")
    # DPO takes its reference from the model that it started with.
    has_reference = isinstance(run, DpoRun) and run.has_reference
    for name in sorted(changed):
        if name in _FIXED_AT_START or (name == "model_path" and has_reference):
            yield f"{run.spell(name)} was {before[name]} at step {checkpoint.step}, and is {now[name]}. Set it back."
    if hides_tie_flag(config_values(run.model_path)) and not any(TIE_FLAG in one for one in record.command):
        yield f"{checkpoint.folder} was trained with a random output layer, by an earlier release."
    if record.data_fingerprint not in (None, fingerprint) and not run.validate_only:
        files = f"{', '.join(before.get('train_files', ()))}, as it was then"
        yield f"The training rows are not those that {checkpoint.folder} was trained on ({files}). Restore them."
