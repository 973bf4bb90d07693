"""The folder behind a MODEL_PATH that names a recorded step."""

from pathlib import Path

import ocr_ckpt
from ocr_ckpt import is_reference
from ocr_train.export import needs_export
from ocr_train.launch import history
from ocr_train.launch.record import RunRecord
from ocr_train.settings.methods import AnyRun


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


def _pinned_folder(run: AnyRun) -> Path | None:
    """`latest` and `best` move on, but a run that resumes goes on from the model that it began with."""
    if (resumed := history.resume_folder(run)) and (file := resumed.parent / "run.json").is_file():
        record = RunRecord.read(file)
        if record.model_reference == run.model_path and (folder := Path(record.settings["model_path"])).is_dir():
            return folder
    return None
