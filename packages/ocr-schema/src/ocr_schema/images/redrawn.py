"""Where a page's pixels are not those that the first release gave it, so that only crops of that are cut again."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocr_schema.errors import SampleError
from ocr_schema.images.decode import PageDecoder
from ocr_schema.images.headers import PageImage, open_image, open_page_file, page_geometries
from ocr_schema.images.tiff import has_12_bits, is_negative, narrow_palette

DRAWING_VERSION = 2
"""Since 2, filled forms are drawn, stored pixels that are not square are stretched, and deep TIFFs keep their tones."""


class _Changes(NamedTuple):
    is_redrawn: bool = False
    is_misdescribed: bool = False


def redrawn_pixels(page: PageImage, decoder: PageDecoder) -> NDArray[np.bool_] | None:
    """Return None if no pixel has changed, or if the file cannot be read, which leaves only its stored crops."""
    with suppress(SampleError):
        if page.is_pdf:
            return decoder.form_pixels(page)
        if _changes(page).is_redrawn:
            return np.broadcast_to(np.True_, (page.height, page.width))
    return None


def needs_new_export(page: PageImage) -> bool:
    """Tell whether the first release took this page for another shape than a viewer does."""
    with suppress(SampleError):
        return not page.is_pdf and _changes(page).is_misdescribed
    return False


@lru_cache(maxsize=1)
def _changes(page: PageImage) -> _Changes:
    if page.pdf_page is not None:  # the first release read no such page of a TIFF
        return _Changes()
    with open_page_file(page.path) as file:
        if file.seek(0, 2) != page.size_bytes:
            return _Changes()
        with open_image(file, page.path) as image:
            has_new_tones = is_negative(image) or has_12_bits(image) or bool(narrow_palette(image))
            shown = next(iter(page_geometries(image, file, page.path).values()))
    is_as_shown = shown.size == (page.width, page.height)
    return _Changes(has_new_tones or (is_as_shown and shown.size != shown.stored_size), not is_as_shown)
