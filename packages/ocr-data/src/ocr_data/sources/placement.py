"""Put annotated blocks onto their page's upright pixels, counting every correction and loss."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from ocr_data.errors import SampleError
from ocr_data.sources.document import Box, Document, Page, Region, Reject, flags_for
from ocr_data.sources.labels import NORMALISERS
from ocr_data.sources.polygons import normalised_shape
from ocr_rewards.formats import FormatError
from ocr_schema import CATEGORIES
from ocr_schema.images import PageImage, StretchedPage
from ocr_schema.images import Points as Points

MAX_BLOCKS_A_PAGE = 20_000
"""Matching and ordering a page's blocks takes time in the square of their number."""
MAX_OUTLINE_POINTS = 10_000
MAX_OVERSHOOT = 0.1
"""How far past the edge, as a share of the page, a box is still clamped. Beyond it, the unit is probably wrong."""
_ASPECT_TOLERANCE = 0.01
_CHARACTERS_PER_ROW_HEIGHT = 5
_TAG = re.compile(r"<[^<>]*>")


Boxes = NDArray[np.float64]
Size = tuple[float, float]


class Block(Struct, frozen=True, kw_only=True, array_like=True, gc=False):
    """A region as its source gives it."""

    source_type: str
    category: str
    bbox: Box
    angle: int | None = 0
    """None where the source does not say."""
    content: str | None = None
    subcategory: str | None = None
    fault: str | None = None
    """Why the content cannot be a label."""
    flags: tuple[str, ...] = ()
    continues: bool = False
    """Its text goes on from the block of text before it."""
    outline: Points | None = None
    """A polygon in the unit of `bbox`. What lies outside it is painted in the paper's colour."""
    corners: Points | None = None
    """A tilted box, clockwise from the top left of its text, in the unit of `bbox`. It is cut out straight.

    The corners tell how the text is turned. An `angle` of 90, 180 or 270 overrules them.
    """


class AnnotatedPage(NamedTuple):
    page_index: int
    blocks: list[Block]
    """In reading order."""
    extent: Size | None
    """The page's width and height in the unit of its boxes; None for pixels of the page image."""
    stated_size: Size | None = None
    """The size that the annotation claims, in any unit."""
    layout_flags: tuple[str, ...] | None = ()


def _same_shape(stated: Size, width: float, height: float) -> bool:
    """Tell whether two sizes have one aspect ratio, allowing for a stated size that was cut to whole units."""
    slack = _ASPECT_TOLERANCE + 1 / min(stated)
    return math.isclose(stated[0] / stated[1], width / height, rel_tol=slack)


def _check_size(document: Document, page_index: int, stated: Size, image: PageImage, *, turned: bool) -> None:
    size = (image.height, image.width) if turned else (image.width, image.height)
    stored = _stored_size(image, turned=turned)
    if not (_same_shape(stated, *size) or _same_shape(stated, *stored)):
        raise SampleError(
            f"{document.path}, page {page_index} is {stated[0]:g} x {stated[1]:g}, but "
            f"{image.path} is {size[0]} x {size[1]}, another shape. Give it the page that was annotated."
        )
    if stated not in (size, stored) and not image.is_pdf:
        document.repairs.append("page_scaled")


def _stored_size(image: PageImage, *, turned: bool = False) -> Size:
    """Return the size in the file's own pixels, which are what an annotation counts."""
    width, height = image.stored_size if isinstance(image, StretchedPage) else (image.width, image.height)
    return (height, width) if turned else (width, height)


def is_on_stored_frame(stated: Size, image: PageImage) -> bool | None:
    """Tell whether a size is that of a photo before its EXIF orientation is applied. None means that it cannot tell."""
    sizes = (image.width, image.height), _stored_size(image)
    fits_upright = any(_same_shape(stated, width, height) for width, height in sizes)
    fits_turned = any(_same_shape(stated, height, width) for width, height in sizes)
    return fits_turned if image.orientation > 4 and fits_upright != fits_turned else None


def place_page(document: Document, page: AnnotatedPage, image: PageImage, *, in_stored_frame: bool = False) -> None:
    """Add the page to the document. `in_stored_frame` says that its boxes ignore the image's EXIF orientation."""
    width, height = float(image.width), float(image.height)
    blocks: Sequence[Block] = page.blocks
    turned = in_stored_frame and image.orientation > 4
    if page.stated_size:
        _check_size(document, page.page_index, page.stated_size, image, turned=turned)
    extent = page.extent or _stored_size(image, turned=turned)
    if in_stored_frame:
        blocks, extent = [_turned_upright(block, extent, image.orientation) for block in blocks], (1, 1)
    scale_x, scale_y = width / extent[0], height / extent[1]
    regions = []
    for position, block in enumerate(blocks):
        category, angle, content, fault, flags = block.category, block.angle, block.content, block.fault, block.flags
        x0, y0, x1, y1 = box = block.bbox
        x0, y0, x1, y1 = bbox = x0 * scale_x, y0 * scale_y, x1 * scale_x, y1 * scale_y
        if not (x0 >= 0.0 and y0 >= 0.0 and x0 + 2.0 <= x1 and x1 <= width and y0 + 2.0 <= y1 and y1 <= height):
            if (mended := _mend(bbox, width, height)) is None:
                raise SampleError(
                    f"{document.path}, page {page.page_index}, block {position}: the box "
                    f"{list(page.blocks[position].bbox)} is not on a page of {extent[0]:g} x {extent[1]:g}. "
                    "Correct it, or check its unit."
                )
            (x0, y0, x1, y1), repairs = mended
            if round(x0) == round(x1) or round(y0) == round(y1):
                document.rejects.append(Reject("empty_box", None, page.page_index, position, f"{list(box)}"))
                continue
            bbox, flags = (x0, y0, x1, y1), flags + repairs
        polygons = None
        if block.outline is not None or block.corners is not None:
            outline, corners = _scaled(block.outline, scale_x, scale_y), _scaled(block.corners, scale_x, scale_y)
            if complaint := _fault_of_polygons(outline, corners, width, height):
                raise SampleError(f"{document.path}, page {page.page_index}, block {position}: {complaint}")
            if (shape := normalised_shape(outline, corners, bbox, angle)) is None:
                document.rejects.append(Reject("empty_polygon", None, page.page_index, position, f"{list(box)}"))
                continue
            polygons, angle, flags = shape.polygons, shape.angle, flags + shape.repairs
        label, detail = None, block.source_type
        if task := CATEGORIES[category]:
            if content and not fault:
                try:
                    label = (NORMALISERS[category](content) if category in NORMALISERS else content.strip()) or None
                except FormatError as error:
                    fault, detail = error.reason, str(error)
            if label is None and (fault or task != "diagram"):  # a picture needs no words
                document.rejects.append(Reject(fault or "no_content", task, page.page_index, position, detail))
        if angle is None:
            angle = 0
            if _looks_sideways(category, label, x1 - x0, y1 - y0):
                flags += ("may_be_sideways",)
        document.repairs += flags
        types = category, block.source_type, block.subcategory
        regions.append(Region(position, bbox, angle, *types, label, flags, block.continues, polygons))
    if page.layout_flags:
        document.repairs += page.layout_flags
    document.pages.append(Page(page.page_index, image, regions, page.layout_flags))


def _scaled(points: Points | None, scale_x: float, scale_y: float) -> Points | None:
    return points and tuple((x * scale_x, y * scale_y) for x, y in points)


def _fault_of_polygons(outline: Points | None, corners: Points | None, width: float, height: float) -> str | None:
    if corners is not None and len(corners) != 4:
        return f"a tilted box has 4 corners, and this one has {len(corners)}. Correct it."
    if outline and len(outline) > MAX_OUTLINE_POINTS:
        return f"its outline is over the limit of {MAX_OUTLINE_POINTS:,} points. Simplify it."
    reach = 0.5 + MAX_OVERSHOOT + 1e-9  # from the middle of the page
    for x, y in (*(outline or ()), *(corners or ())):
        if not (abs(x / width - 0.5) <= reach and abs(y / height - 0.5) <= reach):
            return (
                f"its polygon has a point at pixel ({x:g}, {y:g}), which is not on a page of {width:g} x {height:g}. "
                "Correct it, or check its unit."
            )
    return None


def _looks_sideways(category: str, label: str | None, width: float, height: float) -> bool:
    """Tell whether a label that needs a wide box has a tall one."""
    if category == "table" and label:
        rows = [len(_TAG.sub(" ", row)) for row in label.split("</tr>")[:-1]]
        return height > width and max(rows, default=0) > _CHARACTERS_PER_ROW_HEIGHT * len(rows)
    # Chinese and Japanese are also set in upright columns.
    return (
        label is not None
        and height > 3 * width
        and len(label) > 3
        and label.isascii()
        and CATEGORIES[category] == "text"
    )


def _mend(box: Box, width: float, height: float) -> tuple[Box, tuple[str, ...]] | None:
    """Return the box in order and inside the page, with what that took, or None if it is not on the page."""
    if not all(map(math.isfinite, box)):
        return None
    (x0, x1), (y0, y1) = sorted(box[0::2]), sorted(box[1::2])
    overshoot = max(-x0 / width, -y0 / height, x1 / width - 1, y1 / height - 1)
    if overshoot > MAX_OVERSHOOT or x0 > width or y0 > height or x1 < 0 or y1 < 0:
        return None
    repairs = flags_for(box_reordered=(x0, y0, x1, y1) != box, box_clamped=overshoot > 1e-9)
    return (max(x0, 0.0), max(y0, 0.0), min(x1, width), min(y1, height)), repairs


def _turned_upright(block: Block, extent: Size, orientation: int) -> Block:
    """Move a block from the stored image's frame into fractions of the upright one."""
    flips_x, flips_y = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)

    def moved(points: Points) -> Points:
        fractions = ((x / extent[0], y / extent[1])[:: -1 if orientation > 4 else 1] for x, y in points)
        return tuple((1 - x if flips_x else x, 1 - y if flips_y else y) for x, y in fractions)

    (x0, y0), (x1, y1) = moved((block.bbox[:2], block.bbox[2:]))
    bbox = x1 if flips_x else x0, y1 if flips_y else y0, x0 if flips_x else x1, y0 if flips_y else y1
    # A mirrored picture has no angle that would make it readable, so its blocks are taken as upright.
    turn = {3: 180, 6: 90, 8: 270}.get(orientation)
    is_told_by_corners = block.corners and not block.angle
    angle = ((block.angle or 0) + turn) % 360 if turn and not is_told_by_corners else 0
    outline, corners = block.outline and moved(block.outline), block.corners and moved(block.corners)
    return replace(block, bbox=bbox, angle=angle, outline=outline, corners=corners)


def overlaps(box: Box, others: Boxes) -> NDArray[np.float64]:
    """Return the intersection over the union of a box with each of the others."""
    with np.errstate(all="ignore"):  # a box that is no box overlaps nothing, and is refused when it is placed
        shared = (np.minimum(others[:, 2:], box[2:]) - np.maximum(others[:, :2], box[:2])).clip(0).prod(axis=1)
        areas = (others[:, 2:] - others[:, :2]).prod(axis=1) + (box[2] - box[0]) * (box[3] - box[1])
        shares: NDArray[np.float64] = np.nan_to_num(shared / (areas - shared))
    return shares
