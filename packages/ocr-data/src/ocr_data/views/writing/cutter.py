"""The images of a page's rows, as each image mode holds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ocr_data.canonical.part import Part
from ocr_data.views.crop_store import CropStore
from ocr_data.views.rows.planning import ViewRow
from ocr_data.views.writing.shards import StoredImage
from ocr_schema.images import (
    Cut,
    PageDecoder,
    PageImage,
    Size,
    all_have_ink,
    cut_and_encode,
    is_blank,
    page_cut,
    shaped_cut,
)
from ocr_schema.vocabulary import ImageMode


class Crop(NamedTuple):
    stored: StoredImage | None
    size_bytes: int = 0
    is_blank: bool = False
    measured_size: Size | None = None
    """Only where the size depends on the pixels."""


@dataclass(frozen=True)
class Cutter:
    part: Part
    mode: ImageMode
    store: CropStore
    decoder: PageDecoder
    recut: bool

    def crops(self, image: PageImage, rows: list[ViewRow]) -> Iterator[Crop]:
        """Decode the page at most once."""
        make = self._page_cuts if self.mode == "page_reference" else self._files
        return make(image, str(rows[0].asset_id), [row.cut for row in rows if row.cut])

    @cached_property
    def _references(self) -> dict[str, str]:
        return self.part.page_references()

    def _page_cuts(self, image: PageImage, asset_id: str, cuts: list[Cut]) -> Iterator[Crop]:
        # The page is read, so that the same rows go as in the other modes, and no run meets a damaged one.
        reference = self._references[asset_id]
        if not any(cut.rule.trim_margins for cut in cuts) and all_have_ink(image, cuts):
            yield from (Crop(page_cut(reference, image, cut)) for cut in cuts)
            return
        page = self.decoder.decode(image)
        for cut in cuts:
            shape = shaped_cut(page, cut).shape if cut.rule.trim_margins else None
            size = (shape[1], shape[0]) if shape else None
            yield Crop(page_cut(reference, image, cut), 0, is_blank(page, cut), size)

    def _files(self, image: PageImage, asset_id: str, cuts: list[Cut]) -> Iterator[Crop]:
        stored, page = self.store.page(image, asset_id, self.decoder), None
        is_embedded = self.mode == "embedded"
        for cut in cuts:
            if self.recut or not (crop := stored.find(cut)):
                page = self.decoder.decode(image) if page is None else page
                encoded = cut_and_encode(page, cut)
                if is_embedded:
                    yield self._file(cut, encoded.content, len(encoded.content), encoded.is_blank)
                    continue
                crop = stored.add(cut, encoded)
            yield self._file(cut, stored.read(crop) if is_embedded else crop.reference, crop.size_bytes, crop.is_blank)

    def _file(self, cut: Cut, stored: bytes | str, size_bytes: int, blank: bool) -> Crop:
        if not cut.rule.trim_margins:
            return Crop(stored, size_bytes, blank)
        with Image.open(BytesIO(stored) if isinstance(stored, bytes) else Path(self.store.data_root, stored)) as image:
            return Crop(stored, size_bytes, blank, image.size)
