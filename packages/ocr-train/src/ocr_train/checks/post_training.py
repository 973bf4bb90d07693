"""What would fail only after training: the export, evaluation and push that a run asks for."""

from collections.abc import Callable, Iterator
from pathlib import Path

from ocr_ckpt import check_destination
from ocr_schema import OcrError, View
from ocr_train.checks.report import Finding, error
from ocr_train.export.staging import require_room_for_model
from ocr_train.post_training import may_replace
from ocr_train.settings import AnyRun


def check_post_training(run: AnyRun) -> Iterator[Finding]:
    if not run.has_post_training or run.rank:
        return
    checks: dict[str, Callable[[str], object]] = {
        "export_dir": lambda folder: _check_export(run, Path(folder)),
        "evaluate_view": lambda view: View.open(view).files(run.evaluate_split),
        "push_to": check_destination,
    }
    if run.engine == "megatron":
        names = ", ".join(run.spell(setting) for setting in checks if getattr(run, setting))
        yield error("ending", f"A Megatron step cannot be exported here. Unset {names}.")
    for setting, check in checks.items():
        try:
            if value := getattr(run, setting):
                check(value)
        except (OcrError, OSError) as problem:
            yield error("ending", f"{run.spell(setting)}: {problem}")


def _check_export(run: AnyRun, folder: Path) -> None:
    if Path(run.ckpts_dir).resolve().is_relative_to(folder.resolve()):
        raise OcrError(f"{folder} would hold the checkpoints too. Choose a folder of its own.")
    if (folder / "config.json").is_file() and not may_replace(folder, run):
        raise OcrError(f"{folder} holds a model that is not this run's. Choose another folder.")
    require_room_for_model(folder, overwrite=True)
