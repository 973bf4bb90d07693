"""A row's image inside a page, and the boxes that are drawn on it."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from math import sqrt
from typing import NamedTuple

from PIL import Image

from ocr_data.errors import SampleError
from ocr_rewards.evaluation import BoxError
from ocr_rewards.formats.layout import PAGE_SIDE, LayoutBox

# All images share a budget, so that a page of many rows still opens. The most is a sheet of A4 at 300 dpi.
_PIXELS_OF_A_PAGE = 450_000_000
_FEWEST_PIXELS, _MOST_PIXELS = 1_000_000, 9_000_000
_LONGEST_SIDE = 16_000  # of WebP
_TAG_WIDTH, _TAG_HEIGHT = 40, 30  # in thousandths of the image's width, as in style.css
_TAG_PLACES = 12
_COLOURS = {
    "text": "#1f6fd6",
    "title": "#b5369b",
    "table": "#11864a",
    "equation": "#c25e00",
    "image": "#00838f",
    "list": "#7a7a00",
    "caption": "#6b3fc9",
    "footnote": "#8a5230",
    "header": "#27303d",
    "footer": "#727c8c",
    "number": "#a3124a",
}
"""By the last word of a box's type, so that `table_caption` and `image_caption` look alike."""


class Picture(NamedTuple):
    uri: str | None = None
    width: int = 1
    height: int = 1
    error: str | None = None


class DrawnBox(NamedTuple):
    box: LayoutBox
    colour: str
    tag: tuple[float, float]
    """The top right corner of its number, in the box's own units."""
    error: BoxError | None


def embed(open_image: Callable[[], Image.Image], *, one_of: int) -> Picture:
    """Encode a grey or RGB image, which is `one_of` so many on its page."""
    try:
        image = open_image()
    except SampleError as error:
        return Picture(error=f"The image cannot be shown: {error}")
    pixels = min(max(_PIXELS_OF_A_PAGE // one_of, _FEWEST_PIXELS), _MOST_PIXELS)
    side = min(round(max(image.size) * sqrt(pixels / (image.width * image.height))), _LONGEST_SIDE)
    image.thumbnail((side, side))
    content = BytesIO()
    image.save(content, "WEBP", quality=80, method=1)
    return Picture(f"data:image/webp;base64,{b64encode(content.getvalue()).decode()}", *image.size)


def place_boxes(boxes: Sequence[LayoutBox], picture: Picture, errors: Mapping[int, BoxError]) -> list[DrawnBox]:
    """Colour each box by its type. Its number goes left of its top corner, or further right if that place is taken."""
    height = _TAG_HEIGHT * picture.width / picture.height
    drawn: list[DrawnBox] = []
    for position, box in enumerate(boxes):
        left, top = max(box.x0, _TAG_WIDTH), max(0, min(box.y0, PAGE_SIDE - height))
        taken = [other.tag[0] for other in drawn if abs(other.tag[1] - top) < height]
        places = [*range(left, PAGE_SIDE + 1, _TAG_WIDTH), *range(left, _TAG_WIDTH, -_TAG_WIDTH)][:_TAG_PLACES]
        free = (place for place in places if all(abs(place - other) >= _TAG_WIDTH for other in taken))
        colour = _COLOURS.get(box.type.rpartition("_")[2], "#123f73")
        drawn.append(DrawnBox(box, colour, (next(free, left), top), errors.get(position)))
    return drawn
