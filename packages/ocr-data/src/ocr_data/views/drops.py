"""Why a view leaves a record out. Manifests and reject files store these names."""

from typing import Literal

DropReason = Literal[
    "aspect_ratio",
    "bad_image",
    "benchmark_overlap",
    "blank_image",
    "duplicate",
    "duplicate_across_splits",
    "empty_label",
    "equal_answers",
    "garbled_label",
    "incomplete_page",
    "no_boxed_answer",
    "no_rejected_answer",
    "no_transcript",
    "reserved_token",
    "unscorable",
]


class DroppedRowError(Exception):
    """A record cannot be a row. A label format, which may be a user's, gives its own reasons in `FormatError`."""

    def __init__(self, reason: DropReason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
