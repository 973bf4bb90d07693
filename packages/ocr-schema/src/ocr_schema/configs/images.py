"""How an image is shaped for a model, in a profile or in a view's config."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from ocr_schema.configs.fields import Section

_Side = Annotated[int, Field(gt=0, le=8192)]


class Sheet(Section):
    longest_side: _Side
    """The long side of the sheet, in pixels. Give the processor the same size, so that it does not scale again."""
    tile: _Side
    """The sheet's short side is a multiple of this many pixels."""
    max_zoom: Annotated[float, Field(gt=0, le=16)] = 1
    """A small crop is enlarged at most this many times. A large one is shrunk to fit."""
    margin: NonNegativeInt = 0
    """The smallest white margin at both ends of the crop's long side, in pixels."""

    @model_validator(mode="after")
    def _holds_whole_tiles(self) -> Self:
        if self.longest_side % self.tile:
            raise ValueError(f"longest_side is {self.longest_side}. Give a multiple of the tile, {self.tile}.")
        if 2 * self.margin >= self.longest_side:
            raise ValueError(f"A margin of {self.margin} leaves no room. Give less than half of longest_side.")
        return self


class LineWrap(Section):
    side: Annotated[int, Field(ge=64, le=8192)]
    """The side of the white square, in pixels."""
    rows: Annotated[int, Field(ge=2, le=16)]
    """The line is scaled to fit into this many rows."""


class PatchGrid(Section):
    patch: _Side
    """Each side of the image is rounded to a multiple of this many pixels."""
    min_pixels: Annotated[int, Field(gt=0, le=8192**2)]
    """A smaller image is scaled up to this area."""
    max_pixels: PositiveInt
    """A larger image is scaled down to this area."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min_pixels > self.max_pixels:
            raise ValueError(f"min_pixels is {self.min_pixels}. Give no more than max_pixels, {self.max_pixels}.")
        return self


class ImageTransform(Section):
    trim_margins: bool = False
    """Before anything else, cut away the blank paper around the ink of a crop."""
    resize_to: _Side | None = None
    """Stretch the image to a square with this many pixels a side."""
    pad_to_square: bool = False
    """Centre the image on a black square before it is resized."""
    longest_side: _Side | None = None
    """Scale the image, keeping its shape, until its long side has this many pixels."""
    shrink_to: _Side | None = None
    """Shrink the image with a Lanczos filter until its long side has this many pixels. A smaller image stays as it
    is."""
    patch_grid: PatchGrid | None = None
    """Stretch the image slightly, so that each side is a whole number of patches."""
    sheet: Sheet | None = None
    """Put the image, keeping its shape, in the middle of a white sheet of whole tiles."""
    wrap_line: LineWrap | None = None
    """For a crop of one left-to-right line: cut the line between letters, and stack the pieces on a white square."""

    @model_validator(mode="after")
    def _is_scaled_once(self) -> Self:
        keys = ["resize_to", "longest_side", "shrink_to", "patch_grid", "sheet", "wrap_line"]
        keys += ["pad_to_square", "trim_margins"] if self.sheet or self.wrap_line else []
        sizes = [key for key in keys if getattr(self, key)]
        if len(sizes) > 1:
            raise ValueError(f"{sizes[0]} and {sizes[1]} both set the size. Keep one.")
        return self
