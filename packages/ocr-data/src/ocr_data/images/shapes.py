"""The geometry of a crop, worked out with no pixels at hand."""

import math
from dataclasses import astuple, dataclass
from functools import cached_property

from msgspec import Struct

from ocr_schema import ids

MAX_ASPECT_RATIO = 200
"""Qwen-VL's processors refuse anything longer."""
_PATCH_SIDE = 28

Size = tuple[int, int]


@dataclass(frozen=True)
class CropRule:
    """What happens to a crop once it is upright, in this order, and how it is stored."""

    max_edge_ratio: float | None = None
    """Pad the short side with white until the ratio is met."""
    min_edge: int | None = None
    """Scale up until the short side is this long."""
    pad_to_square: bool = False
    resize_to: int | None = None
    longest_side: int | None = None
    format: str = "png"

    @cached_property
    def key(self) -> str:
        return ids.short_hash(repr(astuple(self)))[:8]

    def padded_size(self, size: Size) -> Size:
        if self.max_edge_ratio is None or max(size) <= self.max_edge_ratio * min(size):
            return size
        short = math.ceil(max(size) / self.max_edge_ratio)
        return (size[0], short) if size[0] > size[1] else (short, size[1])

    def enlarged_size(self, size: Size) -> Size:
        if self.min_edge is None or min(size) >= self.min_edge:
            return size
        scale = self.min_edge / min(size)  # in floats, as at inference, where 28 can come out as 29
        return math.ceil(size[0] * scale), math.ceil(size[1] * scale)

    def scaled_size(self, size: Size) -> Size:
        if self.resize_to:
            return self.resize_to, self.resize_to
        scale = self.longest_side / max(size) if self.longest_side else 1
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

    def final_size(self, size: Size) -> Size:
        size = self.enlarged_size(self.padded_size(size))
        return self.scaled_size((max(size), max(size)) if self.pad_to_square else size)


class Cut(Struct, frozen=True, gc=False):
    """One crop of a page, in whole pixels."""

    left: int
    top: int
    right: int
    bottom: int
    angle: int
    """How far the content is turned clockwise on the page."""
    rule: CropRule

    @property
    def name(self) -> str:
        return f"{self.left}_{self.top}_{self.right}_{self.bottom}_{self.angle}_{self.rule.key}"

    @property
    def size(self) -> Size:
        width, height = self.right - self.left, self.bottom - self.top
        return self.rule.final_size((height, width) if self.angle % 180 else (width, height))


def breaks_the_processor(size: Size) -> bool:
    """Tell whether an image is too long, as it is or after VERL has snapped it to whole patches."""
    long, short = max(size), min(size)
    return long > MAX_ASPECT_RATIO * short or (
        round(long / _PATCH_SIDE) > MAX_ASPECT_RATIO * max(1, round(short / _PATCH_SIDE))
    )
