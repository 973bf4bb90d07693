"""Join a sample's annotation files and its pages into one document."""

import re
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ocr_data.errors import SampleError, UnreadableImageError
from ocr_data.sources.document import Document
from ocr_data.sources.files.access import describe_pages
from ocr_data.sources.mineru.blocks import Annotation, Kind
from ocr_data.sources.mineru.page_files import Match
from ocr_data.sources.mineru.shapes import read_annotation
from ocr_data.sources.placement import (
    MAX_OVERSHOOT,
    AnnotatedPage,
    Block,
    Boxes,
    Size,
    is_on_stored_frame,
    overlaps,
    place_page,
)
from ocr_schema import CATEGORIES
from ocr_schema.configs import MineruConfig
from ocr_schema.images import PageFile, PageImage

_SAME_BLOCK_OVERLAP = 0.6


class SampleFiles(NamedTuple):
    annotation: str
    middle: str | None
    page_file: Match
    has_origin: bool
    """The page file is MinerU's own copy, so it is the one that was annotated."""
    may_be_stray: bool
    """Nothing in the annotation's name says that it is MinerU's."""


def assemble(sample_id: str, files: SampleFiles, config: MineruConfig) -> Document | None:
    path, annotation = files.annotation, read_annotation(files.annotation)
    if annotation is None and files.may_be_stray:
        return None
    if annotation is None or not annotation.pages:
        raise SampleError(f"{path} holds no pages in any shape that MinerU writes. Run MinerU on it again.")
    if files.middle and annotation.kind is Kind.PIPELINE_MODEL:
        path, annotation = files.middle, _read_middle(files.middle, annotation)
    elif files.middle and annotation.kind is Kind.VLM_MODEL and (not files.has_origin or _lacks_text(annotation)):
        annotation = _completed_from(_read_middle(files.middle, annotation), annotation, config)
    page_file = describe_pages(_page_path(sample_id, files, config, len(annotation.pages)), checksums=config.checksums)
    document = Document(path, annotation.kind.value)
    is_long_tiff = len(page_file.pages) > 1 and page_file.sizes_in_points is None
    if is_long_tiff and [page.page_index for page in annotation.pages] == [0]:  # MinerU may read no more of one
        page_file = PageFile(page_file.pages[:1], None)
        document.repairs.append("first_tiff_page_only")
    _check_page_count(annotation, page_file, path)
    if not files.page_file.is_exact:
        document.repairs.append("image_matched_by_prefix")
    for page in annotation.pages:
        image = page_file.pages[page.page_index]
        if annotation.kind is Kind.VLM_MODEL:
            page = _in_box_unit(page, page_file, config, path)
        in_stored_frame = image.orientation != 1 and _ignores_exif(document, annotation, page, image, config)
        place_page(document, page, image, in_stored_frame=in_stored_frame)
    if document.rejects and annotation.kind is Kind.VLM_MODEL and not files.middle:
        _blame_the_missing_middle_file(document, annotation)
    return document


def _blame_the_missing_middle_file(document: Document, model: Annotation) -> None:
    """Null content, unlike empty content, is text that the hybrid backend wrote only to the middle file."""
    for at, reject in enumerate(document.rejects):
        assert reject.page_index is not None
        assert reject.position is not None
        if reject.task == "text" and model.pages[reject.page_index].blocks[reject.position].content is None:
            document.rejects[at] = reject._replace(reason="needs_middle_file")


def _read_middle(path: str, model: Annotation) -> Annotation:
    middle = read_annotation(path)
    if middle is None or len(middle.pages) != len(model.pages):
        raise SampleError(f"{path} is not the middle file of the model file beside it. Run MinerU on it again.")
    return middle


def _lacks_text(annotation: Annotation) -> bool:
    return any(_is_wordless_text(block) for page in annotation.pages for block in page.blocks)


def _is_wordless_text(block: Block) -> bool:
    return not block.content and CATEGORIES[block.category] == "text"


def _completed_from(middle: Annotation, model: Annotation, config: MineruConfig) -> Annotation:
    """Take page sizes from the middle file, and the words that the hybrid backend read from a text layer."""
    pages = []
    for page, middle_page in zip(model.pages, middle.pages, strict=True):
        width, height = middle_page.extent or (1, 1)
        scale = {"fraction": (width, height), "thousandth": (width / 1000, height / 1000)}.get(config.box_unit, (1, 1))
        texts = [block for block in middle_page.blocks if CATEGORIES[block.category] == "text"]
        boxes = np.array([text.bbox for text in texts]).reshape(-1, 4)
        blocks = [
            _with_words(block, texts, boxes, scale) if _is_wordless_text(block) else block for block in page.blocks
        ]
        pages.append(page._replace(blocks=blocks, stated_size=middle_page.stated_size))
    return model._replace(pages=pages, version=middle.version)


def _with_words(block: Block, texts: list[Block], boxes: Boxes, scale: Size) -> Block:
    x0, y0, x1, y1 = (value * scale[axis % 2] for axis, value in enumerate(block.bbox))
    box = x0 // 1, y0 // 1, x1 // 1, y1 // 1  # as the middle file has it
    shares = overlaps(box, boxes)
    if not (shares >= _SAME_BLOCK_OVERLAP).any():
        return block
    twin = texts[shares.argmax()]
    return replace(block, content=twin.content, fault=block.fault or twin.fault)


def _page_path(sample_id: str, files: SampleFiles, config: MineruConfig, num_pages: int) -> str:
    paths = files.page_file.paths
    if num_pages > 1 and files.page_file.is_exact:
        paths = tuple(path for path in paths if path.lower().endswith(".pdf")) or paths
    if len(paths) > 1:
        raise SampleError(f"{files.annotation} could belong to any of {', '.join(paths)}. Keep one, or rename them.")
    if not paths:
        root = config.source_image_root or config.source_path
        raise UnreadableImageError(
            f"{files.annotation} has no origin PDF, and there is no {sample_id}{{{','.join(config.image_extensions)},"
            f".pdf}} beside it{f' or in {root}' if root else ''}. "
            "Add the page, or correct source_image_root or image_extensions."
        )
    return paths[0]


def _check_page_count(annotation: Annotation, page_file: PageFile, path: str) -> None:
    indices, available = [page.page_index for page in annotation.pages], len(page_file.pages)
    if len(set(indices)) < len(indices):
        raise SampleError(f"{path} lists one page twice. Run MinerU on it again.")
    # Up to 3.x a page range is numbered from 0, so with fewer pages nothing says which ones they are.
    stated = annotation.source_pages or (None if annotation.is_excerpt else len(indices))
    if max(indices) >= available or stated not in (None, available):
        first = page_file.pages[0]
        raise SampleError(
            f"{path} is of {stated or max(indices) + 1} pages, but {first.path} "
            + (f"has {available}. " if first.is_pdf or available > 1 else "is an image of one page. ")
            + "Give it the PDF that MinerU read, cut to the same page range."
        )


def _in_box_unit(page: AnnotatedPage, page_file: PageFile, config: MineruConfig, path: str) -> AnnotatedPage:
    if config.box_unit == "fraction":
        if page.blocks and max(page.blocks[0].bbox) > 1 + MAX_OVERSHOOT:
            raise SampleError(
                f"{path}, page {page.page_index}, block 0: the box {list(page.blocks[0].bbox)} is not in fractions "
                "of the page, as MinerU writes it. If all are like it, set box_unit to pixel, point or thousandth."
            )
        return page
    if config.box_unit == "point":
        in_points = page.stated_size or (page_file.sizes_in_points and page_file.sizes_in_points[page.page_index])
        if not in_points:
            raise SampleError(f"{path}: box_unit is point, which needs a PDF or a middle file. Add one, or use pixel.")
        return page._replace(extent=in_points)
    return page._replace(extent=(1000, 1000) if config.box_unit == "thousandth" else None)


def _ignores_exif(
    document: Document, annotation: Annotation, page: AnnotatedPage, image: PageImage, config: MineruConfig
) -> bool:
    """Tell whether the boxes lie on the photo as it is stored, as MinerU 2.5 read it, and not as it is shown."""
    if page.stated_size and (is_stored := is_on_stored_frame(page.stated_size, image)) is not None:
        return is_stored
    if config.exif_frame:
        return config.exif_frame == "stored"
    version = tuple(map(int, re.findall(r"\d+", annotation.version or "")[:3]))
    if version and not (2, 5, 4) < version < (2, 7, 6):
        return version <= (2, 5, 4)
    document.repairs.append("exif_frame_assumed")
    return False
