"""Label one page from its readings: choose a layout, and vote on each of its regions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from ocr_data.likeness import likeness
from ocr_data.sources.document import Box, Document, Page, Record, Reject, Verdict, flags_for
from ocr_data.sources.placement import AnnotatedPage, Block, place_page
from ocr_data.sources.teachers.matching import opinion_of
from ocr_data.sources.teachers.readings import Reading
from ocr_data.sources.teachers.vote import Opinion, vote
from ocr_data.sources.teachers.words import letters, same_words, shares_words
from ocr_rewards import levenshtein_similarity
from ocr_rewards.formats import find_formulas
from ocr_rewards.formats.layout import PAGE_SIDE, LayoutBox, write_layout
from ocr_schema import CATEGORIES
from ocr_schema.configs import ParseConfig
from ocr_schema.images import PageImage, TextLayer

_SAME_AMOUNT = 0.9
"""A layout with a smaller share of another's letters has left something out."""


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
        pdf_text = self._pdf_text((0, 0, 1, 1))
        is_related = not pdf_text or any(shares_words(one.markdown, pdf_text) for one in self.teachers)
        add = self._add_regions if any(one.has_read_regions for one in self.teachers) else self._add_markdown
        add(document, pdf_text if is_related else "", flags_for(text_layer_unrelated=not is_related))

    def _add_markdown(self, document: Document, pdf_text: str, flags: tuple[str, ...]) -> None:
        opinions = [Opinion(one, bool(one.markdown.strip())) for one in self.teachers]
        chosen, document.verdicts[self.index, "page"] = vote(
            opinions,
            self.student,
            lambda first, second: likeness("page", first.markdown, second.markdown),
            self.config.same_at,
            (lambda one: same_words(one.markdown, pdf_text)) if pdf_text else None,
        )
        if chosen is None:
            document.rejects.append(Reject("outvoted", None, self.index, None, "Most teachers found no text."))
            return
        target = {"text": chosen.markdown.strip(), "page_facts": {"rotation_correction": chosen.rotation}}
        document.pages.append(Page(self.index, self.image, [], None))
        document.records.append(Record("page", self.index, target, None, None, None, flags, None, None, None))
        document.repairs += flags

    def _add_regions(self, document: Document, pdf_text: str, flags: tuple[str, ...]) -> None:
        fullest_first = sorted(self.teachers, key=lambda one: -len(letters(one.markdown)))
        opinions = [Opinion(one, one.has_read_regions) for one in fullest_first]
        witness = partial(self._covers, pdf_text) if pdf_text else None
        layout, document.verdicts[self.index, "layout"] = vote(opinions, self.student, self._same_layout, 1, witness)
        if layout is None:
            detail = "Most teachers found more or less text than its regions hold."
            document.rejects.append(Reject("outvoted", "layout", self.index, None, detail))
        chosen, blocks = layout or next(one for one in fullest_first if one.has_read_regions), []
        for position, block in enumerate(chosen.blocks):
            labelled, document.verdicts[self.index, position] = self._labelled(block, chosen, bool(pdf_text))
            blocks.append(labelled)
        place_page(document, AnnotatedPage(self.index, blocks, (1, 1), None, flags if layout else None), self.image)
        regions = document.pages[-1].regions
        regions[:] = [region._replace(quality_flags=region.quality_flags + flags) for region in regions]

    def _same_layout(self, first: Reading, second: Reading) -> float:
        """Return 1 or more if they agree. A reader with no regions still says how much text there is."""
        less, more = sorted(len(letters(one.markdown)) for one in (first, second))
        amount = (less / more if more else 1) / _SAME_AMOUNT
        if not (first.blocks and second.blocks):
            return amount
        return min(amount, likeness("layout", _layout(first), _layout(second)) / self.config.same_layout_at)

    def _covers(self, pdf_text: str, reading: Reading) -> float:
        """On the same scale. Text within a picture need not be read."""
        parts = (
            self._pdf_text(one.bbox) if CATEGORIES[one.category] == "diagram" else one.content for one in reading.blocks
        )
        found = letters(" ".join(filter(None, parts)) or reading.markdown)
        return min(1, len(found) / max(1, len(letters(pdf_text)))) / _SAME_AMOUNT

    def _labelled(self, block: Block, its_reading: Reading, asks_pdf: bool) -> tuple[Block, Verdict]:
        opinions = [one for teacher in self.teachers if (one := opinion_of(teacher, block, its_reading)) is not None]
        if not any(one.may_be_label for one in opinions):
            return block, Verdict()
        student = opinion_of(self.student, block, its_reading) if self.student else None
        alike = partial(likeness, CATEGORIES[block.category] or "text")
        witness = self._witness(block) if asks_pdf else None
        label, verdict = vote(opinions, student.answer if student else None, alike, self.config.same_at, witness)
        return replace(block, content=label, fault=None if label else "outvoted"), verdict

    def _witness(self, block: Block) -> Callable[[str], float] | None:
        """A PDF's text holds no structure and no LaTeX, so it speaks only of plain text."""
        if CATEGORIES[block.category] != "text" or find_formulas(block.content or "", dollars=False):
            return None
        text = letters(self._pdf_text(block.bbox))
        return (lambda answer: levenshtein_similarity(letters(answer), text)) if text else None

    def _pdf_text(self, box: Box) -> str:
        width, height = self.image.width, self.image.height
        in_pixels = box[0] * width, box[1] * height, box[2] * width, box[3] * height
        return self.text_layer.within(in_pixels) if self.text_layer else ""


def _layout(reading: Reading) -> str:
    """Models name the kinds of text differently, so a block's type is its task."""
    boxes = [LayoutBox(*_on_grid(one.bbox), CATEGORIES[one.category] or "", one.angle or 0) for one in reading.blocks]
    return write_layout(box for box in boxes if box.type and box.x0 < box.x1 and box.y0 < box.y1)


def _on_grid(box: Box) -> tuple[int, int, int, int]:
    x0, y0, x1, y1 = (round(min(max(0, value), 1) * PAGE_SIDE) for value in box)
    return x0, y0, x1, y1
