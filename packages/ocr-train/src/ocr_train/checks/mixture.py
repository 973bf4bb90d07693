"""What would lose the order of a view's mixture, or mix tasks in a batch that should have one."""

from collections.abc import Iterator

from ocr_train.checks.files import Split
from ocr_train.checks.report import Finding, error
from ocr_train.data.files import views_of
from ocr_train.settings import AnyRun, GrpoRun

# With another value, GRPO takes prompts a few at a time, as earlier ones finish or are thrown away.
_WHOLE_BATCHES = {
    "trainer.v1.sampler.sync_refill_failed_groups": False,
    "trainer.v1.trainer_mode": "sync",
}


def check_mixture(run: AnyRun, train: Split) -> Iterator[Finding]:
    for view in views_of(file for file in train.files if file.resolve().parent.name == "train"):
        if view.manifest.mixture is None:
            continue
        lost = f"The mixture of {view.root} would be lost"
        if not run.uses_our_dataset:
            yield error("mixture", f"{lost}: only our dataset follows it. Unset USE_OCR_DATASET and data.custom_cls.")
        elif run.overridden.get("trainer.use_v1") is False:
            yield error("mixture", f"{lost} in VERL's older trainer. Remove trainer.use_v1.")
        elif run.max_train_rows:
            yield error("mixture", f"{lost} in a sample. Unset TRAIN_MAX_SAMPLES, and set TOTAL_TRAINING_STEPS.")
        elif train.order is None:
            yield error(
                "mixture",
                f"{lost}: it orders that view's whole train split, and nothing else. Set TRAIN_FILE to "
                f"{view.root / 'train'} alone, and add other data to the view.",
            )
        elif (length := train.order.run_length) > 1:
            yield from _check_runs(run, length)


def _check_runs(run: AnyRun, length: int) -> Iterator[Finding]:
    if length % run.batch_size:
        yield error(
            "mixture",
            f"The view keeps runs of {length} rows on one task, so batches of {run.batch_size} would mix tasks. Set "
            f"TRAIN_BATCH_SIZE to a divisor of {length}, or build the view with `contiguous: {run.batch_size}`.",
        )
    if isinstance(run, GrpoRun) and run.drops_flat_groups:
        yield error(
            "mixture",
            "Dropping flat groups refills batches, which would mix tasks. Set DROP_FLAT_GROUPS=False and remove "
            "algorithm.filter_groups.enable, or remove `contiguous`.",
        )
    for key, usual in _WHOLE_BATCHES.items():
        if run.overridden.get(key, usual) != usual:
            yield error("mixture", f"{key} refills batches, which would mix tasks. Remove it, or `contiguous`.")
