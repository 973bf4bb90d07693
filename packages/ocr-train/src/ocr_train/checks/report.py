"""What a check found."""

from collections.abc import Sequence
from typing import Literal

from ocr_schema.configs import ClosedModel
from ocr_train.settings import Check


class Finding(ClosedModel):
    """One result of the preflight check. The level `unchecked` means that something could not be checked."""

    level: Literal["error", "warning", "unchecked"]
    check: Check
    message: str
    """What is wrong, with the setting or the rows, and the remedy."""
    rows: tuple[str, ...] = ()
    """The first thousand rows that it is about."""


class DroppedRow(ClosedModel):
    format_version: int = 1
    file: str
    row: int
    """Counted from 0 in its file."""
    id: str | None
    tokens: int


class Span(ClosedModel):
    kind: Literal["given", "trained", "image"]
    text: str
    """For an image, the one token that is repeated."""
    tokens: int


class ShownRow(ClosedModel):
    """A row as the trainer sees it. Of a pair it is the chosen response, and in GRPO only the prompt."""

    file: str
    row: int
    """Counted from 0 in its file."""
    id: str | None
    task: str | None
    tokens: int
    trained_tokens: int
    images: int
    image_tokens: int
    trained_text: str
    rejected_text: str | None = None
    stretches: tuple[Span, ...]


class CheckReport(ClosedModel):
    """What the preflight check found, and the numbers of rows and steps that it counted."""

    format_version: int = 1
    findings: tuple[Finding, ...]
    train_rows: int | None = None
    """The rows in an epoch, after any sampling, repeats of a mixture, and dropped rows."""
    val_rows: int | None = None
    longest_row_tokens: int | None = None
    steps: int | None = None
    resume_step: int | None = None
    finished: bool = False
    """The run has already been trained to its last step."""
    data_fingerprint: str | None = None
    dropped: tuple[DroppedRow, ...] = ()
    row: ShownRow | None = None
    """The row that `show_row` chose."""

    @property
    def errors(self) -> list[Finding]:
        """The findings that stop a launch."""
        return [finding for finding in self.findings if finding.level == "error"]


def error(check: Check, message: str, rows: Sequence[str] = ()) -> Finding:
    return Finding(level="error", check=check, message=message, rows=tuple(rows))


def warning(check: Check, message: str, rows: Sequence[str] = ()) -> Finding:
    return Finding(level="warning", check=check, message=message, rows=tuple(rows))


def unchecked(check: Check, message: str) -> Finding:
    return Finding(level="unchecked", check=check, message=message)


def summary_of(cause: BaseException) -> str:
    """Return an exception of another library as one line."""
    return f"{type(cause).__name__}: {' '.join(str(cause).split())[:300]}"
