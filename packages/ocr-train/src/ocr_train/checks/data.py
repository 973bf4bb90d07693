"""One pass over a run's rows: faults, lengths, and what validation shares with training."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from ocr_train.checks.files import Split, columns_of
from ocr_train.checks.report import DroppedRow, Finding, error, unchecked, warning
from ocr_train.checks.reward import RewardSample
from ocr_train.checks.rows import RECORD_ID, Fault, ScannedRow, scan_rows
from ocr_train.checks.tokens import TokenCounter
from ocr_train.settings import AnyRun, Check

_ROWS_PER_FILE_ON_RESUME = 100
_ROWS_KEPT = 1000
_ROWS_SHOWN = 3
_FAULTS: dict[Fault, tuple[Check, str, str]] = {
    "malformed": ("rows", "are malformed", "Correct or remove them"),
    "placeholders": ("rows", "have placeholders that match no image", "Give each image exactly one <image>"),
    "missing image": ("images", "lack an image", "Copy the view with `ocr-data sync`, or correct OCR_DATA_ROOT"),
    "unusable image": ("images", "have an unusable image", "Replace the image, or remove the row"),
    "lost page": ("images", "lack their page", "Restore it, or export its source and build the view again"),
    "image for a text model": ("model", "have images, which a text-only model cannot see", "Choose another model"),
}


@dataclass
class RowList:
    """Counts rows, and names the first of them."""

    count: int = 0
    names: list[str] = field(default_factory=list)

    def add(self, row: ScannedRow, detail: str = "") -> None:
        self.count += 1
        if len(self.names) < _ROWS_KEPT:
            self.names.append(f"{row.name}: {detail}" if detail else row.name)

    def finding(self, level: Callable[..., Finding], check: Check, what: str, remedy: str) -> Finding:
        more = f"\n  and {self.count - _ROWS_SHOWN:,} more" if self.count > _ROWS_SHOWN else ""
        shown = "".join(f"\n  {name}" for name in self.names[:_ROWS_SHOWN])
        return level(check, f"{self.count:,} row(s) {what}. {remedy}.{shown}{more}", self.names)


class RowSurvey:
    def __init__(self, run: AnyRun, counter: TokenCounter | None) -> None:
        self._run, self._counter = run, counter
        self._limit = run.max_row_tokens
        self._faults: dict[Fault, RowList] = defaultdict(RowList)
        self._overlong, self._shared_rows, self._ties = RowList(), RowList(), RowList()
        self._long_labels, self._longest_label = RowList(), 0
        self._shared_documents: set[str] = set()
        self._unreadable: list[Finding] = []
        self._unmeasured = 0
        self.longest: int | None = None
        self.dropped: dict[tuple[str, int], DroppedRow] = {}
        self.dropped_counts = {"train": 0, "val": 0}
        self.reward_sample = RewardSample(columns_of(run).others[0])

    def check(
        self, train: Split, val: Split, passed_before: bool, on_progress: Callable[[int, int], None] | None
    ) -> Iterator[Finding]:
        run = self._run
        if run.has_custom_dataset or not run.check_rows:
            yield unchecked(
                "rows", f"The rows: {run.spell('check_rows')} is off, or a dataset class of yours reads them."
            )
            return
        # Devices wait while a preempted run is checked again. A few rows of each file are enough to show a lost mount.
        most = _ROWS_PER_FILE_ON_RESUME if passed_before else run.check_rows_per_file
        train_read, val_read = train.heads(most), val.heads(run.check_rows_per_file)
        self._read(train_read, val_read, on_progress)
        yield from self._findings()
        if train_read.rows + val_read.rows < train.rows + val.rows:
            why = ", which an earlier launch has checked" if passed_before else ""
            yield unchecked("rows", f"The rows after the first {most:,} of each file{why}.")
        yield unchecked("images", "The pixels of the images. `ocr-data validate-view` reads those of a view.")

    def _read(self, train: Split, val: Split, on_progress: Callable[[int, int], None] | None) -> None:
        has_record_ids = all(RECORD_ID in part.columns for part in (*train.parts, *val.parts))
        identify = _record_id if has_record_ids else _content_hash
        val_rows: set[object] = set()
        val_documents: set[str] = set()
        done, total = 0, val.rows + train.rows
        for name, split in (("val", val), ("train", train)):
            for rows in self._batches(split):
                for row in rows:
                    self._note(row, name)
                    document = row.values.get("document_id")
                    if row.fault:
                        continue
                    if name == "val":
                        val_rows.add(identify(row))
                        val_documents.add(document or "")
                    elif val_rows and identify(row) in val_rows:
                        self._shared_rows.add(row)
                    elif document and document in val_documents:
                        self._shared_documents.add(document)
                self._note_long_labels(rows)
                done += len(rows)
                if on_progress:
                    on_progress(done, total)

    def _findings(self) -> Iterator[Finding]:
        spell = self._run.spell
        yield from self._unreadable
        for fault, rows in self._faults.items():
            yield rows.finding(error, *_FAULTS[fault])
        if self._overlong.count:
            what = f"are longer than {spell(self._run.row_limit_setting, self._limit)}"
            if self._run.overlong_rows == "drop":
                remedy = "They are dropped, and a launch lists them in dropped_rows.jsonl"
                yield self._overlong.finding(warning, "length", what, remedy)
            else:
                remedy = f"Raise it to {self.longest}, or use {spell('overlong_rows', 'drop')}"
                yield self._overlong.finding(error, "length", what, remedy)
        if self._long_labels.count:
            what = f"have a label that is longer than {spell('max_answer_tokens')}, so no response to them can be whole"
            remedy = f"Raise it to {self._longest_label}, or leave them out of the view"
            yield self._long_labels.finding(warning, "length", what, remedy)
        if self._ties.count:
            yield self._ties.finding(warning, "rows", "have the same chosen and rejected response", "Remove them")
        if self._shared_rows.count:
            remedy = f"Take {spell('val_files')} from the training view, or use {spell('allow', 'overlap')}"
            yield self._shared_rows.finding(error, "overlap", "of the training set are also validation rows", remedy)
        if documents := sorted(self._shared_documents):
            yield warning(
                "overlap",
                f"{len(documents):,} document(s), such as {documents[0]}, have both training and validation rows, "
                "which flatters validation. Set split_policy.level to document.",
            )
        if self._unmeasured and self._counter:
            yield unchecked("length", f"{self._unmeasured:,} row(s) with an image's URL, or a list as a content.")

    def _batches(self, split: Split) -> Iterator[list[ScannedRow]]:
        for part in split.parts:
            wanted = None if len(part.numbers) == part.file_rows else part.numbers
            try:
                yield from scan_rows(part.file, columns_of(self._run), self._counter, wanted)
            except (OSError, pa.ArrowException, UnicodeDecodeError) as cause:
                self._unreadable.append(error("files", f"{part.file} is damaged. Build or copy it again. ({cause})"))

    def _note(self, row: ScannedRow, split: str) -> None:
        if row.fault:
            self._faults[row.fault[0]].add(row, row.fault[1])
            return
        if self._run.method == "grpo":
            self.reward_sample.offer(row)
        if len(set(row.responses)) < len(row.responses):
            self._ties.add(row)
        if row.tokens is None:
            self._unmeasured += 1
            return
        self.longest = max(self.longest or 0, row.tokens)
        if row.tokens > self._limit:
            self._overlong.add(row, f"{row.tokens} tokens")
            if self._run.overlong_rows == "drop":
                self.dropped_counts[split] += 1
                row_id = row.values.get("id")
                self.dropped[str(row.file), row.number] = DroppedRow(
                    file=str(row.file), row=row.number, id=None if row_id is None else str(row_id), tokens=row.tokens
                )

    def _note_long_labels(self, rows: list[ScannedRow]) -> None:
        if self._run.method != "grpo" or self._counter is None:
            return
        limit = self._run.max_answer_tokens
        # A token holds a byte at least, so most labels need no tokenizer.
        long = [row for row in rows if not row.fault and len(_label(row).encode()) >= limit]
        for row, tokens in zip(long, self._counter.text_tokens([_label(row) for row in long]), strict=True):
            with_end_token = tokens + 1
            if with_end_token > limit:
                self._long_labels.add(row, f"{with_end_token} tokens")
                self._longest_label = max(self._longest_label, with_end_token)


def _label(row: ScannedRow) -> str:
    """A view has the label in a column of its own, since a reward's ground truth may be a list of tests."""
    label = row.values.get("label", row.ground_truth)
    return label if isinstance(label, str) else ""


def _record_id(row: ScannedRow) -> object:
    return row.values[RECORD_ID]


def _content_hash(row: ScannedRow) -> object:
    # A cut is known by its page's checksum, wherever that page is kept.
    images = (one["cut"].source[1:] if "cut" in one else one.get("image") or one["bytes"] for one in row.images)
    return hash((row.turns, *images))
