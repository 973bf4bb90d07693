"""Make a clean page look scanned, and move its boxes with it."""

import math
from random import Random

from PIL import Image

from ocr_data.sources.document import Box
from ocr_data.sources.polygons import bounds
from ocr_schema.images import wear

# A box around a line this skewed still stays clear of its neighbours' ink.
_MAX_SKEW_DEGREES = 0.7
_MAX_BLUR_INCHES = 0.005


def damage_page(
    page: Image.Image, boxes: list[Box], random: Random, strength: float, dpi: int
) -> tuple[Image.Image, list[Box]]:
    """Skew, blur, fade, shade and speckle a grey page, by up to `strength` from 0 to 1."""
    skew = strength * random.uniform(-_MAX_SKEW_DEGREES, _MAX_SKEW_DEGREES)
    page = page.rotate(skew, Image.Resampling.BICUBIC, fillcolor=255)
    return wear(page, random, strength, _MAX_BLUR_INCHES * dpi), [_skewed(box, skew, page.size) for box in boxes]


def _skewed(box: Box, degrees: float, size: tuple[int, int]) -> Box:
    centre = complex(*size) / 2
    turn = complex(math.cos(math.radians(degrees)), -math.sin(math.radians(degrees)))
    corners = [centre + (complex(x, y) - centre) * turn for x in box[0::2] for y in box[1::2]]
    return bounds(tuple((corner.real, corner.imag) for corner in corners))
