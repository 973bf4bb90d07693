"""The post-training steps of a run: export its last checkpoint, evaluate the export, and push it."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import ocr_ckpt
from ocr_ckpt import find_checkpoint
from ocr_schema import OcrError, View, ids
from ocr_schema.disk import write_atomically
from ocr_schema.progress import showing_progress
from ocr_train.evaluation.scores import Evaluation, evaluate
from ocr_train.export.checkpoint import export_model
from ocr_train.export.staging import require_room_for_model
from ocr_train.settings import AnyRun

_logger = logging.getLogger(__name__)

_EXPORTING = ".exporting"


@dataclass(frozen=True)
class Ending:
    """The results of the post-training steps. Each is None unless the run's settings ask for that step."""

    model_folder: Path | None = None
    evaluation: Evaluation | None = None
    pushed_to: str | None = None


def run_post_training(run: AnyRun) -> Ending:
    """Do what the run asks for, in that order. Called again, it does only what is left."""
    if not run.has_post_training:
        return Ending()
    evaluation = pushed_to = None
    with _after_training(run, "export"):
        step = ocr_ckpt.resolve(find_checkpoint(Path(run.ckpts_dir)).folder)
        folder = _exported(run, step)
    if run.evaluate_view:
        with _after_training(run, "evaluation"):
            evaluation = _evaluated(run, run.evaluate_view, folder, step)
    if run.push_to:
        with _after_training(run, "push"):
            pushed_to = ocr_ckpt.push(folder, run.push_to).url
    return Ending(folder, evaluation, pushed_to)


def may_replace(folder: Path, run: AnyRun) -> bool:
    """Tell whether the folder holds an export of this very run, even one that was killed before it had its record."""
    note = Path(run.ckpts_dir, _EXPORTING)
    return (note.is_file() and note.read_bytes() == bytes(folder)) or _step_exported_to(folder, run) is not None


def _step_exported_to(folder: Path, run: AnyRun) -> Path | None:
    try:
        parents = [parent.fingerprint for parent in ocr_ckpt.resolve(folder).record.ancestors[:1]]
        steps = ocr_ckpt.list_checkpoints(Path(run.ckpts_dir))
    except OcrError:
        return None
    return next((one.folder for one in steps if one.record.kind == "step" and one.record.fingerprint in parents), None)


def _exported(run: AnyRun, step: ocr_ckpt.RecordedCheckpoint) -> Path:
    folder = Path(run.export_dir or step.default_export_folder)
    if _step_exported_to(folder, run) == step.folder and ocr_ckpt.resolve(folder).state == "present":
        return folder
    require_room_for_model(folder, overwrite=run.export_dir is None or may_replace(folder, run))
    note = Path(run.ckpts_dir, _EXPORTING)
    write_atomically(note, bytes(folder))
    export_model(step.folder, folder, overwrite=True, trust_remote_code=run.trust_remote_code)
    note.unlink()
    return folder


def _evaluated(run: AnyRun, view: str, model: Path, step: ocr_ckpt.RecordedCheckpoint) -> Evaluation:
    tokens = run.max_answer_tokens if run.method == "grpo" else run.max_tokens
    # An evaluation resumes only with the same files and questions, so any other gets a folder of its own.
    asked = (ocr_ckpt.resolve(model).record.saved_at, View.open(view).manifest.fingerprint, run.evaluate_split, tokens)
    name = f"{step.folder.name}-{ids.short_hash(' '.join(map(str, asked)))[:8]}"
    with showing_progress(unit="rows") as on_progress:
        evaluation = evaluate(
            model,
            view,
            split=run.evaluate_split,
            limit=run.max_evaluate_rows,
            max_new_tokens=tokens,
            # The launcher of a run on Ray may have no accelerator of its own.
            device="cpu" if run.device == "cpu" else None,
            trust_remote_code=run.trust_remote_code,
            output_dir=Path(run.ckpts_dir, "evaluations", name),
            on_progress=on_progress,
        )
    if failed := evaluation.overall.failed:
        message = f"{failed:,} row(s) got no response, and are left out of the score: {'; '.join(evaluation.errors)}"
        if evaluation.overall.score is None:
            raise OcrError(message)
        _logger.warning("%s", message)
    return evaluation


@contextmanager
def _after_training(run: AnyRun, task: str) -> Iterator[None]:
    print(f"Training has finished. Next: the {task}.", file=sys.stderr, flush=True)
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, OcrError | OSError) else repr(error)
        raise OcrError(
            f"Training has finished, and its checkpoint is safe in {run.ckpts_dir}. The same command will train "
            f"nothing, and try again the {task}, which failed: {cause}"
        ) from error
