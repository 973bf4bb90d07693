"""What an adapter yields. It only describes: images are measured and labels made canonical later, in the workers."""

from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ocr_data.sources.placement import Block
from ocr_schema import Task

if TYPE_CHECKING:
    PathOrContent = str | bytes | None
else:
    PathOrContent = Any  # msgspec takes no union of str and bytes


class _Entry(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    document: str
    """Entries with the same name are one document, and so stay in one split."""
    file: str
    """The file that the entry was read from."""
    place: str = ""
    """Where in it, such as `line 3`."""

    @property
    def origin(self) -> str:
        return f"{self.file}, {self.place}" if self.place else self.file


class Example(_Entry, frozen=True, kw_only=True):
    """One labelled image, one page of regions, or one question."""

    task: Task
    image: PathOrContent = None
    """The path or the content of an image or a PDF. Only a question may have none."""
    page_index: int | None = None
    """The page in its document, from 0. A PDF or TIFF of several pages needs it."""
    label: str | None = None
    rejected: str | None = None
    """A worse response than the label."""
    split: str | None = None
    language: str | None = None
    subcategory: str | None = None
    flags: tuple[str, ...] = ()
    """What was assumed or corrected. Each is counted, and views can filter by it."""

    blocks: list[Block] | None = None
    """For `layout`, in place of a label: the regions in reading order. One with content also gives a crop's record."""
    size: tuple[float, float] | None = None
    """The size of the image that the boxes were drawn on, if the file says."""
    is_layout: bool = True
    """False if the blocks are words or lines, which give crops and no `layout` record."""

    page_facts: dict[str, int | bool | None] | None = None
    checks: list[dict[str, Any]] | None = None

    question: str | None = None
    answer: str | None = None
    """What the label holds in `\\boxed{}`."""
    agreement: float | None = None

    def dropped(self, reason: str, detail: object = "") -> "Dropped":
        """Return the entry that counts this example as left out."""
        return Dropped(document=self.document, file=self.file, place=self.place, reason=reason, detail=str(detail))


class Dropped(_Entry, frozen=True, kw_only=True):
    """An entry that gives no example. It is counted and listed."""

    reason: str
    """`malformed` and `unreadable_image` stop the export unless its config allows them."""
    detail: str = ""


Entry = Example | Dropped
