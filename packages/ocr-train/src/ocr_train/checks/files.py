"""A run's Parquet files: whether they open, are of the right stage and are up to date, and which rows it takes."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ocr_schema import OcrError, StoreError
from ocr_train.checks.report import Finding, error, warning
from ocr_train.checks.rows import RECORD_ID, Columns
from ocr_train.data.files import content_hashes, list_parquet_files, views_of
from ocr_train.data.selection import MixtureOrder, Places, capped_rows, positions_of
from ocr_train.settings import AnyRun, DpoRun, GrpoRun, SftRun

_VIEW_STAGES = {"sft": "sft", "grpo": "rlvr", "dpo": "preference"}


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

    @property
    def has_record_ids(self) -> bool:
        return all(RECORD_ID in part.columns for part in self.parts)


def columns_of(run: AnyRun) -> Columns:
    renamed = run.overridden
    images = renamed.get("data.image_key", "images")
    if isinstance(run, DpoRun):
        return Columns("prompt", images, ("document_id",), answers=("chosen", "rejected"))
    if isinstance(run, SftRun):
        return Columns(renamed.get("data.messages_key", "messages"), images, ("document_id",), ends_with_answer=True)
    others = (renamed.get("data.reward_fn_key", "data_source"), "reward_model", "extra_info", "document_id")
    return Columns(renamed.get("data.prompt_key", "prompt"), images, others)


def open_split(run: AnyRun, locations: Sequence[str], cap: int | None) -> tuple[Split | None, list[Finding]]:
    """Read each file's footer. There is no split unless the run can read every file."""
    try:
        parts = [_open_part(file) for file in list_parquet_files(locations)]
        order = None if cap or not run.uses_our_dataset else MixtureOrder.of([part.file for part in parts])
    except OcrError as problem:
        return None, [error("files", str(problem))]
    columns = columns_of(run)
    needed = [] if "data.custom_cls.path" in run.overridden else [columns.turns, *columns.answers]
    needed += columns.others[:2] if needed and isinstance(run, GrpoRun) else ()
    for part in parts:
        if missing := [column for column in needed if column not in part.columns]:
            message = (
                f"{part.file} lacks {' and '.join(map(repr, missing))}, which {run.method} reads. "
                f"Give it a view of stage {_VIEW_STAGES[run.method]}."
            )
            return None, [error("stage", message)]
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
                yield error("stale", f"{message} Run `ocr-data build-view` again, or pass --allow stale.")
        if view.manifest.stage == "eval":
            yield error("stage", f"{view.root} is a view for evaluation. Give one of stage {_VIEW_STAGES[run.method]}.")
        if view.manifest.image_mode != "embedded" and not run.use_ocr_dataset:
            yield error("images", f"VERL's own dataset cannot find the images of {view.root}. Unset USE_OCR_DATASET.")


def fingerprint_of(split: Split, dropped: Sequence[tuple[Path, int]]) -> str:
    """Hash the rows that a run trains on, in their order."""
    digest = hashlib.sha256(split.order.sha256.encode() if split.order else b"")
    for part, content in zip(split.parts, content_hashes(split.files), strict=True):
        digest.update(f"{content} {part.numbers}\n".encode())
    position = {file: number for number, file in enumerate(split.files)}
    digest.update(repr([(position[file], row) for file, row in dropped if file in position]).encode())
    return digest.hexdigest()[:16]


def _open_part(file: Path) -> Part:
    try:
        with pq.ParquetFile(file) as parquet:
            rows = parquet.metadata.num_rows
            return Part(file, parquet.schema_arrow.names, rows, range(rows))
    except (OSError, pa.ArrowInvalid) as cause:
        raise StoreError(f"{file} cannot be read as Parquet. Build or copy it again. ({cause})") from None


def _narrowed(parts: Sequence[Part], rows: Places | range) -> Sequence[Part]:
    kept, start, narrowed = np.unique(rows), 0, []
    for part in parts:
        first, last = np.searchsorted(kept, [start, start + part.file_rows])
        is_whole = last - first == part.file_rows
        narrowed.append(part if is_whole else replace(part, numbers=(kept[first:last] - start).tolist()))
        start += part.file_rows
    return narrowed
