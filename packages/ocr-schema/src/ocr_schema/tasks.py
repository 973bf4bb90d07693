"""The tasks: what a record can ask of a model. This is the only list of them."""

from typing import Final, Literal, NamedTuple, get_args

__all__ = ["CROP_TRANSCRIPTS", "TASKS", "TASK_KINDS", "may_move_pixels"]

Task = Literal["layout", "text", "table", "formula", "diagram", "seal", "page", "question"]


class TaskKind(NamedTuple):
    target_field: str
    """The field of a record's `target` that holds the label."""
    category: str | None = None
    """The category of a region that is all of an image. Only a task on crops has one."""
    is_transcript: bool = False
    """The label is the text in the image, and not a description of it."""


TASK_KINDS: Final[dict[Task, TaskKind]] = {
    "layout": TaskKind("elements"),
    "text": TaskKind("text", "text", is_transcript=True),
    "table": TaskKind("html", "table", is_transcript=True),
    "formula": TaskKind("latex", "equation", is_transcript=True),
    "diagram": TaskKind("text", "image"),
    "seal": TaskKind("text", "seal"),
    "page": TaskKind("text", is_transcript=True),
    "question": TaskKind("text"),
}

TASKS: Final[tuple[Task, ...]] = get_args(Task)
CROP_TRANSCRIPTS: Final = tuple(task for task, kind in TASK_KINDS.items() if kind.category and kind.is_transcript)
"""The tasks from whose labels a page's text is put together."""


def may_move_pixels(task: Task, *, holds_boxes: bool) -> bool:
    """A question or its answer may speak of a place in words, so its image stays still too."""
    kind = TASK_KINDS[task]
    return not holds_boxes and bool(kind.category or kind.is_transcript)
