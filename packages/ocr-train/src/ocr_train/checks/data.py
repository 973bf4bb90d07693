"""One pass over a run's rows: faults, lengths, and what validation shares with training."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from ocr_train.checks.files import Split, columns_of
from ocr_train.checks.report import DroppedRow, Finding, error, unchecked, warning
from ocr_train.checks.reward import RewardSample
from ocr_train.checks.rows import RECORD_ID, Fault, Row, scan_rows
from ocr_train.settings import AnyRun, Check, GrpoRun, SftRun

if TYPE_CHECKING:
    from ocr_train.checks.tokens import TokenCounter

_ROWS_KEPT = 1000
_ROWS_SHOWN = 3
_FAULTS: dict[Fault, tuple[Check, str, str]] = {
    "malformed": ("rows", "are malformed", "Correct or remove them"),
    "placeholders": (
        "rows",
        "have placeholders that match no image",
        "Give each image one <image>, and remove the rest",
    ),
    "missing image": ("images", "lack an image", "Copy the view with `ocr-data sync`, or correct OCR_DATA_ROOT"),
    "unusable image": ("images", "have an unusable image", "Replace the image, or remove the row"),
    "lost page": ("images", "lack their page", "Restore it, or export its source and build the view again"),
    "image for a text model": ("model", "have images, which a text-only model cannot see", "Correct MODEL_PATH"),
}


@dataclass
class RowList:
    """Counts rows, and names the first of them."""

    count: int = 0
    names: list[str] = field(default_factory=list)

    def add(self, row: Row, detail: str = "") -> None:
        self.count += 1
        if len(self.names) < _ROWS_KEPT:
            self.names.append(f"{row.name}: {detail}" if detail else row.name)

    def say(self, what: str, remedy: str) -> str:
        more = f"\n  and {self.count - _ROWS_SHOWN:,} more" if self.count > _ROWS_SHOWN else ""
        shown = "".join(f"\n  {name}" for name in self.names[:_ROWS_SHOWN])
        return f"{self.count:,} row(s) {what}. {remedy}.{shown}{more}"


class RowSurvey:
    def __init__(self, run: AnyRun, counter: "TokenCounter | None") -> None:
        self._run, self._counter = run, counter
        self._limit = run.max_tokens if isinstance(run, SftRun) else run.max_prompt_tokens
        self._faults: dict[Fault, RowList] = defaultdict(RowList)
        self._overlong, self._shared_rows, self._ties = RowList(), RowList(), RowList()
        self._unanswerable, self._longest_answer = RowList(), 0
        self._shared_documents: set[str] = set()
        self._unreadable: list[Finding] = []
        self._unmeasured = 0
        self.longest: int | None = None
        self.dropped: dict[tuple[str, int], DroppedRow] = {}
        self.dropped_counts = {"train": 0, "val": 0}
        self.reward_sample = RewardSample(columns_of(run).others[0])

    def read(self, train: Split, val: Split, on_progress: Callable[[int, int], None] | None) -> None:
        identify = _record_id if train.has_record_ids and val.has_record_ids else _content_hash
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

    def findings(self) -> Iterator[Finding]:
        yield from self._unreadable
        for fault, rows in self._faults.items():
            check, what, remedy = _FAULTS[fault]
            yield error(check, rows.say(what, remedy), rows.names)
        if self._overlong.count:
            variable = "MAX_LENGTH" if isinstance(self._run, SftRun) else "MAX_PROMPT_LENGTH"
            what = f"are longer than {variable}={self._limit}"
            if self._run.overlong_rows == "drop":
                remedy = "They are dropped, and a launch lists them in dropped_rows.jsonl"
                yield warning("length", self._overlong.say(what, remedy), self._overlong.names)
            else:
                remedy = f"Raise it to {self.longest}, or pass --drop-overlong"
                yield error("length", self._overlong.say(what, remedy), self._overlong.names)
        if self._unanswerable.count:
            what = "have a label that is longer than MAX_RESPONSE_LENGTH, so no answer to them can be whole"
            remedy = f"Raise it to {self._longest_answer}, or leave them out of the view"
            yield warning("length", self._unanswerable.say(what, remedy), self._unanswerable.names)
        if self._ties.count:
            message = self._ties.say("have the same chosen and rejected answer, and teach nothing", "Remove them")
            yield warning("rows", message, self._ties.names)
        if self._shared_rows.count:
            remedy = "Take VAL_FILE from the same view as TRAIN_FILE, or pass --allow overlap"
            message = self._shared_rows.say("of the training set are also validation rows", remedy)
            yield error("overlap", message, self._shared_rows.names)
        if documents := sorted(self._shared_documents):
            yield warning(
                "overlap",
                f"{len(documents):,} document(s), such as {documents[0]}, have both training and validation rows, "
                "which flatters validation. Set split_policy.level to document.",
            )
        if self._unmeasured and self._counter:
            yield unchecked("length", f"{self._unmeasured:,} row(s) with an image's URL, or a list as a content.")

    def _batches(self, split: Split) -> Iterator[list[Row]]:
        columns = columns_of(self._run)
        if isinstance(self._run, GrpoRun):
            columns = replace(columns, others=(*columns.others, "label"))
        for part in split.parts:
            wanted = None if len(part.numbers) == part.file_rows else part.numbers
            try:
                yield from scan_rows(part.file, columns, self._counter, wanted)
            except (OSError, pa.ArrowException, UnicodeDecodeError) as cause:
                self._unreadable.append(error("files", f"{part.file} is damaged. Build or copy it again. ({cause})"))

    def _note(self, row: Row, split: str) -> None:
        if row.fault:
            self._faults[row.fault[0]].add(row, row.fault[1])
            return
        if isinstance(self._run, GrpoRun):
            self.reward_sample.offer(row)
        if len(set(row.answers)) < len(row.answers):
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

    def _note_long_labels(self, rows: list[Row]) -> None:
        if not isinstance(self._run, GrpoRun) or self._counter is None:
            return
        limit = self._run.max_answer_tokens
        # A token holds a byte at least, so most labels need no tokenizer.
        long = [(row, label) for row in rows if not row.fault and len((label := _label(row)).encode()) >= limit]
        for (row, _), tokens in zip(long, self._counter.text_tokens([label for _, label in long]), strict=True):
            if (with_end := tokens + 1) > limit:
                self._unanswerable.add(row, f"{with_end} tokens")
                self._longest_answer = max(self._longest_answer, with_end)


def _label(row: Row) -> str:
    """A view has the label in a column of its own, since a reward's ground truth may be a list of tests."""
    truth = row.values.get("reward_model")
    label = row.values.get("label", truth.get("ground_truth") if isinstance(truth, dict) else None)
    return label if isinstance(label, str) else ""


def _record_id(row: Row) -> object:
    return row.values[RECORD_ID]


def _content_hash(row: Row) -> object:
    # A cut is known by its page's checksum, wherever that page is kept.
    images = (one["cut"].source[1:] if "cut" in one else one.get("image") or one["bytes"] for one in row.images)
    return hash((row.turns, *images))
