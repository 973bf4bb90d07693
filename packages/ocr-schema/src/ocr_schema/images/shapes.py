"""The geometry of a crop, worked out with no pixels at hand."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from msgspec import Struct

from ocr_schema import ids
from ocr_schema.configs.images import ImageTransform, LineWrap, PatchGrid, Sheet
from ocr_schema.profiles.profile import Profile
from ocr_schema.tasks import Task

MAX_ASPECT_RATIO = 200
"""VERL refuses anything longer."""
_FIRST_CROP_FIELDS = ("max_edge_ratio", "min_edge", "pad_to_square", "resize_to", "longest_side", "format")
"""Every crop's name hashes these values. A later field counts only where it is set, so that no crop is cut again."""
_PATCH_SIDE = 28
_ROW_FILL = 0.88
"""The share of a row's width and height that a wrapped line may count on. The rest lets a cut find a gap."""

Size = tuple[int, int]
Points = tuple[tuple[float, float], ...]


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
    sheet: Sheet | None = None
    wrap_line: LineWrap | None = None
    shrink_to: int | None = None
    patch_grid: PatchGrid | None = None
    trim_margins: bool = False
    """Done first. It depends on the pixels, so the sizes here are those of a crop that has no margins."""

    @classmethod
    def of(cls, profile: Profile, task: Task, file_format: str = "png") -> Self:
        limits = {} if task == "layout" else profile.crop.model_dump()
        return cls(**limits, **dict(profile.image_transform.get(task) or ImageTransform()), format=file_format)

    @cached_property
    def key(self) -> str:
        values: list[object] = [getattr(self, name) for name in _FIRST_CROP_FIELDS]
        if sheet := self.sheet:
            values.append(f"sheet {sheet.longest_side} {sheet.tile} {sheet.max_zoom:g} {sheet.margin}")
        if self.wrap_line:
            values.append(f"wrap_line {self.wrap_line.side} {self.wrap_line.rows}")
        if self.shrink_to:
            values.append(f"shrink_to {self.shrink_to}")
        if grid := self.patch_grid:
            values.append(f"patch_grid {grid.patch} {grid.min_pixels} {grid.max_pixels}")
        if self.trim_margins:
            values.append("trim_margins")
        return ids.short_hash(f"({', '.join(map(repr, values))})")[:8]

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
        if self.patch_grid:
            return _in_whole_patches(size, self.patch_grid)
        scale = (self.longest_side or min(self.shrink_to or math.inf, max(size))) / max(size)
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

    def content_size(self, size: Size) -> Size:
        """Return the size at which a crop is put on its sheet, or its line is cut up."""
        if wrap := self.wrap_line:
            scale = _ROW_FILL * min(wrap.side // wrap.rows / size[1], wrap.side * wrap.rows / size[0])
        else:
            assert self.sheet is not None
            scale = min(self.sheet.max_zoom, (self.sheet.longest_side - 2 * self.sheet.margin) / max(size))
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

    def final_size(self, size: Size) -> Size:
        if self.wrap_line:
            return self.wrap_line.side, self.wrap_line.side
        if sheet := self.sheet:
            width, height = self.content_size(size)
            short = math.ceil(min(width, height) / sheet.tile) * sheet.tile
            return (sheet.longest_side, short) if width >= height else (short, sheet.longest_side)
        size = self.enlarged_size(self.padded_size(size))
        return self.scaled_size((max(size), max(size)) if self.pad_to_square else size)

    def frame(self, size: Size) -> tuple[float, float, tuple[float, float, float, float]]:
        """Return the finished image's width and height, and an upright crop's box in it, all in the crop's pixels."""
        width, height = size
        if self.sheet:
            content, sheet = self.content_size(size), self.final_size(size)
            across, down = width / content[0], height / content[1]
            x, y = (sheet[0] - content[0]) // 2 * across, (sheet[1] - content[1]) // 2 * down
            return sheet[0] * across, sheet[1] * down, (x, y, x + width, y + height)
        if self.wrap_line:
            return width, height, (0, 0, width, height)
        padded = self.padded_size(size)
        outer = (max(padded), max(padded)) if self.pad_to_square else padded
        left, top = (outer[0] - width) // 2, (outer[1] - height) // 2
        return *outer, (left, top, left + width, top + height)


def _in_whole_patches(size: Size, grid: PatchGrid) -> Size:
    patches = [round(side / grid.patch) for side in size]
    if (area := math.prod(patches) * grid.patch**2) > grid.max_pixels:
        shrink = math.sqrt(math.prod(size) / grid.max_pixels)
        patches = [max(1, math.floor(side / shrink / grid.patch)) for side in size]
    elif area < grid.min_pixels:
        zoom = math.sqrt(grid.min_pixels / math.prod(size))
        patches = [math.ceil(side * zoom / grid.patch) for side in size]
    return patches[0] * grid.patch, patches[1] * grid.patch


class Cut(Struct, frozen=True, gc=False):
    """One crop of a page, in whole pixels."""

    left: int
    top: int
    right: int
    bottom: int
    angle: int
    """How far the content is turned clockwise on the page."""
    rule: CropRule
    outline: Points | None = None
    """What lies outside this polygon is painted in the paper's colour."""
    corners: Points | None = None
    """A tilted box, clockwise from the top left of its text. It is cut out straight, so `angle` has no effect."""

    @classmethod
    def around(
        cls,
        box: Sequence[float],
        angle: int,
        rule: CropRule,
        outline: Iterable[Sequence[float]] | None = None,
        corners: Iterable[Sequence[float]] | None = None,
    ) -> Self:
        left, top, right, bottom = round(box[0]), round(box[1]), round(box[2]), round(box[3])
        if outline is None and corners is None:
            return cls(left, top, right, bottom, angle, rule)
        return cls(left, top, right, bottom, angle, rule, _as_points(outline), _as_points(corners))

    @property
    def is_a_box(self) -> bool:
        return self.outline is None and self.corners is None

    @property
    def name(self) -> str:
        name = f"{self.left}_{self.top}_{self.right}_{self.bottom}_{self.angle}_{self.rule.key}"
        if self.is_a_box:
            return name
        polygons = (" ".join(f"{x:.2f},{y:.2f}" for x, y in points or ()) for points in (self.outline, self.corners))
        return f"{name}_{ids.short_hash(';'.join(polygons))}"

    @property
    def upright_size(self) -> Size:
        if self.corners:
            return straightened_size(self.corners)
        width, height = self.right - self.left, self.bottom - self.top
        return (height, width) if self.angle % 180 else (width, height)

    @property
    def size(self) -> Size:
        return self.rule.final_size(self.upright_size)


def _as_points(points: Iterable[Sequence[float]] | None) -> Points | None:
    return None if points is None else tuple((x, y) for x, y in points)


def straightened_size(corners: Points) -> Size:
    """Take the longer of each two opposite sides, so that no part of the text is scaled down."""
    top, right, bottom, left = (math.dist(corners[at], corners[(at + 1) % 4]) for at in range(4))
    return round(max(top, bottom)), round(max(left, right))


def breaks_the_processor(size: Size) -> bool:
    """Tell whether an image is too long, as it is or after VERL has snapped it to whole patches."""
    long, short = max(size), min(size)
    return long > MAX_ASPECT_RATIO * short or (
        round(long / _PATCH_SIDE) > MAX_ASPECT_RATIO * max(1, round(short / _PATCH_SIDE))
    )
