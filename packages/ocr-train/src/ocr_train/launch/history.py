"""What earlier launches left in a run's folder: their records, and the step and model that the next one resumes."""

from itertools import count, takewhile
from pathlib import Path

import ocr_ckpt
from ocr_ckpt import is_reference
from ocr_schema import StoreError
from ocr_train.launch.record import RunRecord, record_beside
from ocr_train.settings import AnyRun, DpoRun

# VERL writes this file after the step that it names, and resumes from no other.
_TRACKER = "latest_checkpointed_iteration.txt"


def next_launch_folder(run: AnyRun) -> Path:
    return _launch_folder(run, len(_earlier_folders(run)) + 1)


def earlier_records(run: AnyRun) -> list[RunRecord]:
    """Return the records of this node's launches, the oldest first."""
    files = (folder / "run.json" for folder in _earlier_folders(run))
    return [RunRecord.read(file) for file in files if file.is_file()]


def resume_folder(run: AnyRun) -> Path | None:
    """Return the `global_step_N` folder that a launch would resume from."""
    if run.resume_mode == "disable" or (isinstance(run, DpoRun) and run.cache_only):
        return None
    tracker = Path(run.ckpts_dir, _TRACKER)
    if run.resume_from and not (tracker.is_file() and _saved_since_resuming(run, tracker)):
        return Path(run.resume_from)
    return last_saved_folder(run)


def last_saved_folder(run: AnyRun) -> Path | None:
    tracker = Path(run.ckpts_dir, _TRACKER)
    if not tracker.is_file():
        return None
    try:
        return tracker.with_name(f"global_step_{int(tracker.read_bytes())}")
    except ValueError:
        raise StoreError(f"{tracker} holds no step number. Write the last finished step into it.") from None


def resumed_wandb_run(run: AnyRun) -> str | None:
    """Return the W&B run to go on with. A run that starts afresh has none, since W&B ignores repeated steps."""
    if resume_folder(run) is None or not run.trains:
        return None
    same_start = [
        record
        for record in earlier_records(run)
        if record.trained and run.resume_from in (None, record.settings.get("resume_from"))
    ]
    return same_start[-1].wandb_run_id if same_start else None


def _saved_since_resuming(run: AnyRun, tracker: Path) -> bool:
    # A scheduler repeats the whole command, `resume_from` too, and must not throw away the steps since.
    return any(
        record.settings.get("resume_from") == run.resume_from
        and record.started_at.timestamp() < tracker.stat().st_mtime
        for record in earlier_records(run)
    )


def _earlier_folders(run: AnyRun) -> list[Path]:
    return list(takewhile(Path.is_dir, (_launch_folder(run, number) for number in count(1))))


def _launch_folder(run: AnyRun, number: int) -> Path:
    node = f"-node{run.rank}" if run.rank else ""
    return Path(run.ckpts_dir, "launches", f"{number:03}{node}")


def with_model_folder(run: AnyRun) -> tuple[AnyRun, ocr_ckpt.RecordedCheckpoint | None]:
    """Put a folder in the place of a reference such as `NAME:best`. Also return its step, if that is yet to export."""
    if not is_reference(run.model_path):
        return run, None
    if folder := _pinned_folder(run):
        return run.model_copy(update={"model_path": str(folder)}), None
    step = ocr_ckpt.resolve(run.model_path)
    if needs_export(step):
        return run.model_copy(update={"model_path": str(step.default_export_folder)}), step
    return run.model_copy(update={"model_path": str(ocr_ckpt.resolve_model(step.folder))}), None


def needs_export(step: ocr_ckpt.RecordedCheckpoint) -> bool:
    return step.state == "present" and step.model_folder() is None


def _pinned_folder(run: AnyRun) -> Path | None:
    """`latest` and `best` move on, but a run that resumes goes on from the model that it began with."""
    record = record_beside(resume_folder(run))
    if record and record.model_reference == run.model_path and Path(record.settings["model_path"]).is_dir():
        return Path(record.settings["model_path"])
    return None
