"""Whether the rows are enough for the batches and the steps of a run."""

from collections.abc import Iterator

from ocr_train.checks.report import Finding, error, warning
from ocr_train.settings.methods import AnyRun
from ocr_train.settings.sft import SftRun


def check_steps(run: AnyRun, train_rows: int, val_rows: int) -> Iterator[Finding]:
    steps_per_epoch = train_rows // run.batch_size
    if steps_per_epoch == 0:
        yield error(
            "steps",
            f"{', '.join(run.train_files)} has {train_rows} rows, too few for one batch of {run.batch_size}. "
            "Lower TRAIN_BATCH_SIZE.",
        )
    elif run.steps and run.epochs and run.steps > run.epochs * steps_per_epoch:
        yield error(
            "steps",
            f"{run.epochs} epochs are {run.epochs * steps_per_epoch} steps, so VERL would stop before step {run.steps} "
            "and save no last checkpoint. Set TOTAL_EPOCHS or TOTAL_TRAINING_STEPS, not both.",
        )
    if run.validates and val_rows == 0:
        yield error("steps", f"{', '.join(run.val_files)} has no usable row. Set USE_VALIDATION=False, or give others.")
    elif isinstance(run, SftRun) and run.validates and val_rows < run.batch_size:
        yield warning(
            "steps",
            f"The validation loss will be NaN: VERL validates on whole batches of {run.batch_size}, and there are "
            f"{val_rows} rows. Give VAL_FILE more.",
        )
