"""What a label format is: a way to write a canonical target as a model's response, and to read a response back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ocr_rewards.formats.errors import FormatError
from ocr_rewards.formats.layout import PAGE_SIDE, LayoutBox
from ocr_rewards.formats.page import Box, Page, Region


class Frame(NamedTuple):
    """Where a page or a crop lies in the image that the model sees. All values are in the page's own pixels."""

    width: float
    height: float
    """Of that image, with any padding."""
    content: Box
    """The part of it that the page or the crop fills."""

    def on_grid(self, box: Box, steps: int, highest: int) -> tuple[int, int, int, int]:
        """Round a box of the page to `steps` a side. It keeps some area, since parsers drop a box with none."""

        def span(start: float, end: float, side: float) -> tuple[int, int]:
            first, last = min(round(start / side * steps), highest - 1), round(end / side * steps)
            if first < 0 or last > steps:
                raise FormatError("bad_box", f"The box {box} is not on an image of {self.width:g} x {self.height:g}.")
            return first, min(max(last, first + 1), highest)

        left, top = self.content[:2]
        x0, x1 = span(box[0] + left, box[2] + left, self.width)
        y0, y1 = span(box[1] + top, box[3] + top, self.height)
        return x0, y0, x1, y1

    def region_at(self, box: LayoutBox) -> Region:
        """Bring a box of the image back to the page. What lies in the padding is cut off."""
        left, top, right, bottom = self.content
        x0, x1 = (min(max(x / PAGE_SIDE * self.width, left), right) - left for x in (box.x0, box.x1))
        y0, y1 = (min(max(y / PAGE_SIDE * self.height, top), bottom) - top for y in (box.y0, box.y1))
        return Region(box.type, (x0, y0, x1, y1), box.angle)


WHOLE_IMAGE = Frame(1, 1, (0, 0, 1, 1))


class Label(NamedTuple):
    text: str
    repair: str | None = None
    """A snake_case name for what had to be changed, to count such rows by."""


class Parsed(NamedTuple):
    """A response in canonical form."""

    text: str
    """Plain text, bare LaTeX, an HTML table or a page's Markdown. A layout is written as `write_layout` does."""
    keeps_format: bool = True
    """False if the model's own tools would refuse or misread the response."""
    boxes: tuple[LayoutBox, ...] | None = None
    """For a format that has boxes."""


@dataclass(frozen=True)
class LabelFormat:
    """One dialect of responses. A package offers its own under the entry point group `ocr_rewards.formats`."""

    tasks: tuple[str, ...]
    write: Callable[[Any, Frame], Label]
    """Takes a `Page`, a layout's `Region`s, or else a string. Raises `FormatError` for what the format cannot hold."""
    parse: Callable[[str], Parsed]
    """Takes any text and never raises. Text that has lost its markup should give the same content."""
    reward: str = "normalized_levenshtein_v1"
    """The natural reward: a name, or `str()` of a `Reward`."""
    tokens: tuple[str, ...] = ()
    """The format's markup, if it has its own. A model's tokenizer often holds these as special tokens."""
    needs_regions: bool = False
    """A page is written from its regions, and not from its Markdown."""
    is_scored_as_written: bool = False
    """The rewards read this format directly, so a view does not name it in a row's reward."""
    read: Callable[[str, Frame], Page] | None = None
    """For a page or a layout whose response says more than `parse` gives, such as each region's text."""
    writes_a_box: bool = False
    """A crop's label says where its content lies in the image, though `parse` leaves that out."""

    def holds_boxes(self, label: str) -> bool:
        return self.writes_a_box or bool(self.parse(label).boxes)

    def page_in(self, answer: str, frame: Frame) -> Page:
        """Read the response to a page or a layout, with its regions in the page's own pixels."""
        if self.read:
            return self.read(answer, frame)
        parsed = self.parse(answer)
        return Page(parsed.text, regions=None if parsed.boxes is None else tuple(map(frame.region_at, parsed.boxes)))
