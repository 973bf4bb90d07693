"""A run's Parquet files: whether they open, are of the right stage and are up to date, and which rows it takes."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ocr_schema import OcrError
from ocr_train.checks.report import Finding, error, warning
from ocr_train.checks.rows import Columns
from ocr_train.data.files import content_hashes, list_parquet_files, open_parquet, views_of
from ocr_train.data.selection import MixtureOrder, Positions, capped_rows, positions_of
from ocr_train.settings import AnyRun

_VIEW_STAGES = {"sft": "sft", "grpo": "rlvr", "dpo": "preference"}
# With another value, GRPO takes prompts a few at a time, as earlier ones finish or are thrown away.
_WHOLE_BATCHES = {
    "trainer.v1.sampler.sync_refill_failed_groups": False,
    "trainer.v1.trainer_mode": "sync",
}


@dataclass(frozen=True)
class Part:
    file: Path
    columns: Sequence[str]
    file_rows: int
    numbers: Sequence[int]
    """The rows that the run takes, in order."""


@dataclass(frozen=True)
class Split:
    parts: Sequence[Part]
    order: MixtureOrder | None = None

    @property
    def rows(self) -> int:
        return sum(len(part.numbers) for part in self.parts)

    @property
    def files(self) -> list[Path]:
        return [part.file for part in self.parts]

    def places(self, dropped: Collection[tuple[str, int]], dropped_here: int) -> int:
        """Count the rows of an epoch, in which a mixture may repeat some."""
        if self.order is None:
            return self.rows - dropped_here
        return len(self.order.without(positions_of(self.files, list(dropped))))

    def heads(self, rows: int | None) -> "Split":
        """Keep this many rows of each file."""
        return Split([replace(part, numbers=part.numbers[:rows]) for part in self.parts])


def columns_of(run: AnyRun) -> Columns:
    renamed = run.overridden
    images = renamed.get("data.image_key", "images")
    if run.method == "dpo":
        return Columns("prompt", images, ("document_id",), responses=("chosen", "rejected"))
    if run.method == "sft":
        return Columns(renamed.get("data.messages_key", "messages"), images, ("document_id",), ends_with_response=True)
    others = (renamed.get("data.reward_fn_key", "data_source"), "reward_model", "extra_info", "document_id", "label")
    return Columns(renamed.get("data.prompt_key", "prompt"), images, others)


def open_split(run: AnyRun, locations: Sequence[str], cap: int | None) -> tuple[Split | None, list[Finding]]:
    """Read each file's footer. There is no split unless the run can read every file."""
    try:
        parts = [_open_part(file) for file in list_parquet_files(locations)]
        order = None if cap or not run.uses_our_dataset else MixtureOrder.of([part.file for part in parts])
    except OcrError as problem:
        return None, [error("files", str(problem))]
    columns = columns_of(run)
    reward_columns = columns.others[:2] if run.method == "grpo" else ()
    needed = [] if run.has_custom_dataset else [columns.turns, *columns.responses, *reward_columns]
    for part in parts:
        if missing := [column for column in needed if column not in part.columns]:
            lack = f"{part.file} lacks {' and '.join(map(repr, missing))}, which {run.method} reads."
            return None, [error("stage", f"{lack} Give it a view of stage {_VIEW_STAGES[run.method]}.")]
    if order:
        return Split(_narrowed(parts, order.places), order), []
    total, shuffle = sum(part.file_rows for part in parts), run.overridden.get("data.shuffle", True)
    return Split(_narrowed(parts, capped_rows(total, cap, shuffle=shuffle, seed=run.seed)) if cap else parts), []


def check_views(run: AnyRun, files: Sequence[Path], *, resuming: bool) -> Iterator[Finding]:
    for view in views_of(files):
        if stale := view.stale_sources():
            message = f"The view {view.root} is older than its sources {', '.join(stale)}."
            if resuming:  # the run has to go on with the rows that it began with
                yield warning("stale", f"{message} Build it again once this run has ended.")
            else:
                yield error(
                    "stale", f"{message} Run `ocr-data build-view` again, or use {run.spell('allow', 'stale')}."
                )
        if view.manifest.stage == "eval":
            yield error("stage", f"{view.root} is a view for evaluation. Give one of stage {_VIEW_STAGES[run.method]}.")
        if view.manifest.image_mode != "embedded" and not run.use_ocr_dataset:
            remedy = f"Unset {run.spell('use_ocr_dataset')}."
            yield error("images", f"VERL's own dataset cannot find the images of {view.root}. {remedy}")


def fingerprint_of(split: Split, dropped: Sequence[tuple[Path, int]]) -> str:
    """Hash the rows that a run trains on, in their order."""
    digest = hashlib.sha256(split.order.sha256.encode() if split.order else b"")
    for part, content in zip(split.parts, content_hashes(split.files), strict=True):
        digest.update(f"{content} {part.numbers}\n".encode())
    position = {file: number for number, file in enumerate(split.files)}
    digest.update(repr([(position[file], row) for file, row in dropped if file in position]).encode())
    return digest.hexdigest()[:16]


def _open_part(file: Path) -> Part:
    with open_parquet(file) as parquet:
        return Part(file, parquet.schema_arrow.names, parquet.metadata.num_rows, range(parquet.metadata.num_rows))


def _narrowed(parts: Sequence[Part], rows: Positions | range) -> Sequence[Part]:
    kept, start, narrowed = np.unique(rows), 0, []
    for part in parts:
        first, last = np.searchsorted(kept, [start, start + part.file_rows])
        is_whole = last - first == part.file_rows
        narrowed.append(part if is_whole else replace(part, numbers=(kept[first:last] - start).tolist()))
        start += part.file_rows
    return narrowed


def check_mixture(run: AnyRun, train: Split) -> Iterator[Finding]:
    """Report what would lose the order of a view's mixture, or mix tasks in a batch that should have one."""
    for view in views_of(file for file in train.files if file.resolve().parent.name == "train"):
        if view.manifest.mixture:
            yield from (error("mixture", message) for message in _mixture_problems(run, view.root, train.order))


def _mixture_problems(run: AnyRun, view: Path, order: MixtureOrder | None) -> Iterator[str]:
    lost, spell = f"The mixture of {view} would be lost", run.spell
    if not run.uses_our_dataset:
        yield f"{lost}: only our dataset follows it. Unset {spell('use_ocr_dataset')} and data.custom_cls."
    elif run.overridden.get("trainer.use_v1") is False:
        yield f"{lost} in VERL's older trainer. Remove trainer.use_v1."
    elif run.max_train_rows:
        yield f"{lost} in a sample. Unset {spell('max_train_rows')}, and set {spell('steps')}."
    elif order is None:
        remedy = f"Set {spell('train_files')} to {view / 'train'} alone, and add other data to the view."
        yield f"{lost}: it orders that view's whole train split, and nothing else. {remedy}"
    elif order.run_length > 1:
        yield from _causes_of_mixed_batches(run, order.run_length)


def _causes_of_mixed_batches(run: AnyRun, length: int) -> Iterator[str]:
    if length % run.batch_size:
        yield (
            f"The view keeps runs of {length} rows on one task, so batches of {run.batch_size} would mix tasks. Set "
            f"{run.spell('batch_size')} to a divisor of {length}, or rebuild with `contiguous: {run.batch_size}`."
        )
    if run.method == "grpo" and run.drops_flat_groups:
        remedy = f"Use {run.spell('drop_flat_groups', False)} and remove algorithm.filter_groups.enable"
        yield f"Dropping flat groups refills batches, which would mix tasks. {remedy}, or remove `contiguous`."
    for key, usual in _WHOLE_BATCHES.items():
        if run.overridden.get(key, usual) != usual:
            yield f"{key} refills batches, which would mix tasks. Remove it, or `contiguous`."
