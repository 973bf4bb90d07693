"""What would fail only after the night's training: the export, evaluation and push that a run asks for."""

from collections.abc import Iterator
from pathlib import Path

from ocr_ckpt import check_destination
from ocr_schema import OcrError, View
from ocr_train.checks.report import Finding, error
from ocr_train.export.staging import require_room_for_model
from ocr_train.launch import history
from ocr_train.post_training import may_replace
from ocr_train.settings import AnyRun


def check_ending(run: AnyRun) -> Iterator[Finding]:
    if not run.has_ending or history.node_rank(run):
        return
    if run.engine == "megatron":
        yield error("ending", "A Megatron step cannot be exported here. Unset EXPORT_DIR, EVAL_VIEW and PUSH_TO.")
    for variable, check in (("EXPORT_DIR", _check_export), ("EVAL_VIEW", _check_view), ("PUSH_TO", _check_push)):
        try:
            check(run)
        except (OcrError, OSError) as problem:
            yield error("ending", f"{variable}: {problem}")


def _check_export(run: AnyRun) -> None:
    if run.export_dir is None:
        return
    folder = Path(run.export_dir)
    if Path(run.ckpts_dir).resolve().is_relative_to(folder.resolve()):
        raise OcrError(f"{folder} would hold the checkpoints too. Choose a folder of its own.")
    if (folder / "config.json").is_file() and not may_replace(folder, run):
        raise OcrError(f"{folder} holds a model that is not this run's. Choose another folder.")
    require_room_for_model(folder, overwrite=True)


def _check_view(run: AnyRun) -> None:
    if run.evaluate_view:
        View.open(run.evaluate_view).files(run.evaluate_split)


def _check_push(run: AnyRun) -> None:
    if run.push_to:
        check_destination(run.push_to)
