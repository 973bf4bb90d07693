"""Find what another reader made of a region."""

import re
from bisect import bisect_right
from functools import partial
from itertools import accumulate

import numpy as np
from rapidfuzz.fuzz import partial_ratio, partial_ratio_alignment

from ocr_data.page_markdown import HTML_TABLE, without_delimiters
from ocr_data.sources.placement import Block, overlaps
from ocr_data.sources.teachers.readings import Reading
from ocr_data.sources.teachers.vote import Opinion
from ocr_rewards import levenshtein_similarity
from ocr_rewards.formats import HEADERS_AND_FOOTERS, find_formulas
from ocr_schema import CATEGORIES

_SAME_REGION = 0.5
_SAME_EXTENT = 0.8
"""With less overlap, one box may hold a line that the other leaves out."""
_SHORTEST_TO_LOCATE = 12
_SAME_TEXT_PERCENT = 85
_HEADING_MARK = re.compile(r"^#+ ")


def opinion_of(reading: Reading, block: Block, its_reading: Reading) -> Opinion[str] | None:
    """`block` is one of `its_reading`. Return None if `reading` was not asked to read such a region."""
    if reading is its_reading:
        return _own_opinion(block)
    task = CATEGORIES[block.category]
    if peers := [one for one in reading.blocks if CATEGORIES[one.category] == task]:
        shares = overlaps(block.bbox, np.array([one.bbox for one in peers]))
        peer, share = peers[int(shares.argmax())], shares.max()
        if share >= _SAME_EXTENT or (share >= _SAME_REGION and (not peer.content or _as_long(peer, block))):
            return _own_opinion(peer)
    if block.category in HEADERS_AND_FOOTERS or task in (None, "diagram", "seal"):
        return None  # Markdown leaves these out
    label = " ".join((block.content or "").split())
    if task == "text":
        others = " ".join(" ".join((one.content or "").split()) for one in its_reading.blocks if one is not block)
        return Opinion(_text_in(reading.markdown, label, others), may_be_label=False)
    formulas = [without_delimiters(formula).latex for formula in find_formulas(reading.markdown)]
    candidates = HTML_TABLE.findall(reading.markdown) if task == "table" else formulas
    return Opinion(max(candidates, key=partial(levenshtein_similarity, label), default=""), may_be_label=False)


def _own_opinion(block: Block) -> Opinion[str] | None:
    """A region with no content was not read, and one with an empty text was."""
    return None if block.content is None else Opinion(block.content, bool(block.content))


def _as_long(first: Block, second: Block) -> bool:
    short, long = sorted(len(one.content or "") for one in (first, second))
    return short >= _SAME_EXTENT * long


def _text_in(markdown: str, label: str, other_regions: str) -> str:
    """Return whole paragraphs, or a label that stops early would agree. Only other regions' text is cut off."""
    paragraphs = [_HEADING_MARK.sub("", " ".join(one.split())) for one in re.split(r"\n\s*\n", markdown)]
    text = " ".join(paragraphs)
    if len(label) < _SHORTEST_TO_LOCATE:
        return max(paragraphs, key=partial(levenshtein_similarity, label))
    if len(text) <= len(label) or not (match := partial_ratio_alignment(label, text)):
        return text
    starts = [0, *accumulate(len(one) + 1 for one in paragraphs)]
    # A match may reach a few characters into the paragraphs beside it.
    slack = (match.dest_end - match.dest_start) // 10
    first, last = (bisect_right(starts, at) - 1 for at in (match.dest_start + slack, match.dest_end - 1 - slack))
    start, end = starts[first], starts[last + 1] - 1

    def is_elsewhere(overhang: str) -> bool:
        return len(overhang.strip()) > 3 and partial_ratio(overhang.strip(), other_regions) >= _SAME_TEXT_PERCENT

    start = match.dest_start if is_elsewhere(text[start : match.dest_start]) else start
    end = match.dest_end if is_elsewhere(text[match.dest_end : end]) else end
    return text[start:end]
