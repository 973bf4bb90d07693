"""How an image is shaped for a model, in a profile or in a view's config."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, model_validator

from ocr_schema.configs.fields import Section

_Side = Annotated[int, Field(gt=0, le=8192)]


class Sheet(Section):
    longest_side: _Side
    """Of the sheet. Give the processor the same, so that it scales nothing."""
    tile: _Side
    """The sheet's other side is a multiple of this."""
    max_zoom: Annotated[float, Field(gt=0, le=16)] = 1
    """A small crop is enlarged at most this many times. A large one is shrunk to fit."""
    margin: NonNegativeInt = 0
    """The least white at both ends of the crop's long side."""

    @model_validator(mode="after")
    def _holds_whole_tiles(self) -> Self:
        if self.longest_side % self.tile:
            raise ValueError(f"longest_side is {self.longest_side}. Give a multiple of the tile, {self.tile}.")
        if 2 * self.margin >= self.longest_side:
            raise ValueError(f"A margin of {self.margin} leaves no room. Give less than half of longest_side.")
        return self


class LineWrap(Section):
    side: Annotated[int, Field(ge=64, le=8192)]
    """Of the square."""
    rows: Annotated[int, Field(ge=2, le=16)]
    """The line is scaled to fit into this many rows."""


class ImageTransform(Section):
    resize_to: _Side | None = None
    """Stretch the image to a square of this many pixels."""
    pad_to_square: bool = False
    """First centre it on a black square."""
    longest_side: _Side | None = None
    """Scale the image, keeping its shape, until its long side has this many pixels."""
    sheet: Sheet | None = None
    """Put the image, keeping its shape, in the middle of a white sheet of whole tiles."""
    wrap_line: LineWrap | None = None
    """For crops of one line that is read from left to right: cut it between letters, and stack it on a white square."""

    @model_validator(mode="after")
    def _is_scaled_once(self) -> Self:
        sizes = [key for key in ("resize_to", "longest_side", "sheet", "wrap_line") if getattr(self, key)]
        if self.pad_to_square and (self.sheet or self.wrap_line):
            sizes.append("pad_to_square")
        if len(sizes) > 1:
            raise ValueError(f"{sizes[0]} and {sizes[1]} both set the size. Keep one.")
        return self
