"""Label one page from its readings: choose a layout, match the others' regions to it, and vote on each."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace
from rapidfuzz.fuzz import partial_ratio_alignment

from ocr_data.likeness import likeness
from ocr_data.page_markdown import HTML_TABLE, without_delimiters
from ocr_data.sources.document import Document, Page, Record, Verdict
from ocr_data.sources.placement import AnnotatedPage, Block, Box, overlaps, place_page
from ocr_data.sources.teachers.readings import Reading
from ocr_data.sources.teachers.vote import Opinion, vote
from ocr_rewards import levenshtein_similarity
from ocr_rewards.formats.latex import find_formulas
from ocr_rewards.formats.layout import PAGE_SIDE, LayoutBox, write_layout
from ocr_rewards.formats.page import HEADERS_AND_FOOTERS
from ocr_schema import CATEGORIES
from ocr_schema.configs.source import ParseConfig
from ocr_schema.images.headers import PageImage
from ocr_schema.images.text_layer import TextLayer

_SAME_REGION = 0.5
_SAME_EXTENT = 0.8
"""With less overlap, one box may hold a line that the other leaves out."""
_FEWEST_SHARED_WORDS = 0.2
_MARKUP = re.compile(r"</?[a-z][^<>]*>|\\[a-zA-Z]+")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")


@dataclass(frozen=True)
class PageReadings:
    index: int
    image: PageImage
    teachers: Sequence[Reading]
    student: Reading | None
    text_layer: TextLayer | None
    config: ParseConfig

    def add_to(self, document: Document) -> None:
        """Add the page with its labels, and the verdict on each."""
        whole = self.text_layer.within((0, 0, self.image.width, self.image.height)) if self.text_layer else ""
        is_related = not whole or any(_shares_words(one.markdown, whole) for one in self.teachers)
        flags = ("text_layer_unrelated",) * (not is_related)
        if any(one.blocks for one in self.teachers):
            self._add_regions(document, self.text_layer if is_related else None, flags)
        else:
            self._add_markdown(document, whole if is_related else "", flags)

    def _add_markdown(self, document: Document, pdf_text: str, flags: tuple[str, ...]) -> None:
        opinions = [Opinion(one.markdown, bool(one.markdown.strip())) for one in self.teachers]
        witness = partial(_like_page_text, pdf_text) if pdf_text else None
        answer = self.student.markdown if self.student else None
        best, verdict = vote(opinions, answer, partial(likeness, "page"), self.config.same_at, witness)
        chosen = self.teachers[best]
        target = {"text": chosen.markdown.strip(), "page_facts": {"rotation_correction": chosen.rotation}}
        document.pages.append(Page(self.index, self.image, [], None))
        document.records.append(Record("page", self.index, target, None, None, None, flags, None, None, None))
        document.verdicts[self.index, "page"] = verdict
        document.repairs += flags

    def _add_regions(self, document: Document, text_layer: TextLayer | None, flags: tuple[str, ...]) -> None:
        student, with_regions = self.student, [one for one in self.teachers if one.blocks]
        # A student that gives no regions has no opinion of the layout, unless it gave nothing at all.
        answer = _layout(student) if student and (student.blocks or not student.markdown) else None
        layouts = [Opinion(_layout(one)) for one in with_regions]
        best, verdict = vote(layouts, answer, partial(likeness, "layout"), self.config.same_layout_at)
        document.verdicts[self.index, "layout"], blocks = verdict, []
        for position, block in enumerate(with_regions[best].blocks):
            label, document.verdicts[self.index, position] = self._label(block, with_regions[best], text_layer)
            blocks.append(replace(block, content=label))
        place_page(document, AnnotatedPage(self.index, blocks, (1, 1), None, flags), self.image)
        regions = document.pages[-1].regions
        regions[:] = [region._replace(quality_flags=region.quality_flags + flags) for region in regions]

    def _label(self, block: Block, its_reading: Reading, text_layer: TextLayer | None) -> tuple[str | None, Verdict]:
        given = (_own_opinion(block) if one is its_reading else _opinion_of(one, block) for one in self.teachers)
        opinions = [one for one in given if one is not None]
        if not any(one.may_be_label for one in opinions):
            return None, Verdict()
        answer = _opinion_of(self.student, block) if self.student else None
        witness = _witness(text_layer, block, self.image) if text_layer else None
        alike = partial(likeness, CATEGORIES[block.category] or "text")
        best, verdict = vote(opinions, answer.text if answer else None, alike, self.config.same_at, witness)
        return opinions[best].text, verdict


def _own_opinion(block: Block) -> Opinion | None:
    """A region with no content was not read, and one with an empty text was."""
    return None if block.content is None else Opinion(block.content, bool(block.content))


def _layout(reading: Reading) -> str:
    """Models name the kinds of text differently, so a block's type is its task."""
    boxes = [LayoutBox(*_on_grid(one.bbox), CATEGORIES[one.category] or "", one.angle or 0) for one in reading.blocks]
    return write_layout(box for box in boxes if box.type and box.x0 < box.x1 and box.y0 < box.y1)


def _on_grid(box: Box) -> tuple[int, int, int, int]:
    x0, y0, x1, y1 = (round(min(max(0, value), 1) * PAGE_SIDE) for value in box)
    return x0, y0, x1, y1


def _opinion_of(reading: Reading, block: Block) -> Opinion | None:
    """Return what a reader made of this region, or None if it was not asked to read such a one."""
    task = CATEGORIES[block.category]
    if peers := [one for one in reading.blocks if CATEGORIES[one.category] == task]:
        shares = overlaps(block.bbox, np.array([one.bbox for one in peers]))
        peer, share = peers[int(shares.argmax())], shares.max()
        if share >= _SAME_REGION and not peer.content:
            return _own_opinion(peer)
        if peer.content and (share >= _SAME_EXTENT or (share >= _SAME_REGION and _as_long(peer, block))):
            return Opinion(peer.content)
    if block.category in HEADERS_AND_FOOTERS or task in (None, "diagram", "seal"):
        return None  # Markdown leaves these out
    return Opinion(_found_in(reading.markdown, str(task), block.content or ""), may_be_label=False)


def _as_long(first: Block, second: Block) -> bool:
    short, long = sorted(len(one.content or "") for one in (first, second))
    return short >= _SAME_EXTENT * long


def _found_in(markdown: str, task: str, label: str) -> str:
    """Find a region's counterpart in the page of a reader that cut it differently, or gave no regions."""
    if task == "text":
        text = " ".join(markdown.split())
        match = partial_ratio_alignment(" ".join(label.split()), text) if len(text) > len(label) else None
        return text[match.dest_start : match.dest_end] if match else text
    formulas = (without_delimiters(formula).latex for formula in find_formulas(markdown))
    candidates = HTML_TABLE.findall(markdown) if task == "table" else list(formulas)
    return max(candidates, key=partial(levenshtein_similarity, label), default="")


def _witness(text_layer: TextLayer, block: Block, image: PageImage) -> Callable[[str], float] | None:
    """A PDF's text holds no structure and no LaTeX, so it speaks only of plain text."""
    x0, y0, x1, y1 = block.bbox
    text = _letters(text_layer.within((x0 * image.width, y0 * image.height, x1 * image.width, y1 * image.height)))
    if CATEGORIES[block.category] != "text" or find_formulas(block.content or "", dollars=False) or not text:
        return None
    return lambda answer: levenshtein_similarity(_letters(answer), text)


def _like_page_text(page_text: str, answer: str) -> float:
    """By words in any order, since a PDF's order need not be a reader's."""
    found, held = (sorted(_words(text)) for text in (answer, page_text))
    return levenshtein_similarity(" ".join(found), " ".join(held))


def _shares_words(answer: str, page_text: str) -> bool:
    held = set(_words(page_text))
    return len(held.intersection(_words(answer))) >= _FEWEST_SHARED_WORDS * len(held)


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", _MARKUP.sub(" ", text)))


def _letters(text: str) -> str:
    """Without spaces and punctuation, since a PDF breaks words at the ends of lines."""
    return "".join(_words(text))
