"""Write a cut into a row, and cut it from its page when the row is read."""

import json
import threading
from contextlib import nullcontext
from functools import lru_cache
from io import BytesIO

from PIL import Image
from pydantic import TypeAdapter

from ocr_schema.errors import UnreadableImageError
from ocr_schema.images.crops import cut_and_encode, shaped_cut
from ocr_schema.images.decode import PageDecoder, Pixels, file_version
from ocr_schema.images.headers import PageImage
from ocr_schema.images.shapes import CropRule, Cut
from ocr_schema.images.stored_cut import PageCut

_RULE = TypeAdapter(CropRule)
_PDFIUM = threading.Lock()  # two threads in it crash the process


def page_cut(reference: str, page: PageImage, cut: Cut) -> PageCut:
    rule = _written(cut.rule)
    if not cut.is_a_box:  # as a list, so that a release that knows no polygons fails, and does not cut a plain box
        rule = json.dumps([rule, cut.outline, cut.corners], separators=(",", ":"))
    return PageCut(reference, *page[1:], cut.left, cut.top, cut.right, cut.bottom, cut.angle, rule)


def cut_to_file(stored: PageCut) -> bytes:
    return cut_and_encode(_page(stored), _cut(stored)).content


def cut_to_image(stored: PageCut) -> Image.Image:
    cut = _cut(stored)
    if cut.rule.format == "jpeg":  # which loses what a stored crop would
        return Image.open(BytesIO(cut_to_file(stored)))
    return Image.fromarray(shaped_cut(_page(stored), cut))


@lru_cache(maxsize=64)
def _written(rule: CropRule) -> str:
    # With its defaults, so that a later release may change none by accident.
    return _RULE.dump_json(rule, exclude_none=True).decode()


@lru_cache(maxsize=64)
def _rule(written: str) -> CropRule:
    return _RULE.validate_json(written)


def _cut(stored: PageCut) -> Cut:
    rule, *polygons = json.loads(stored.rule) if stored.rule.startswith("[") else [stored.rule]
    return Cut.around((stored.left, stored.top, stored.right, stored.bottom), stored.angle, _rule(rule), *polygons)


def _page(stored: PageCut) -> Pixels:
    try:
        return _decoded(PageImage(*stored[:7]), file_version(stored.page))
    except UnreadableImageError as error:
        raise UnreadableImageError(f"{error} If its source has moved, export that and build the view again.") from None


@lru_cache(maxsize=1)  # all but the trainer read a view in order, and so page by page
def _decoded(page: PageImage, _version: object) -> Pixels:
    with _PDFIUM if page.is_pdf else nullcontext(), PageDecoder() as decoder:
        return decoder.decode(page)
