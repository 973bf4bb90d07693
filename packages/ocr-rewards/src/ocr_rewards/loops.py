"""The one loop detector, for labels, predictions and rewards."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz.distance import Postfix, Prefix

from ocr_rewards.limits import CACHED_TRUTHS

MIN_COPIES = 3
MIN_LOOP_LENGTH = 64

_TAG = re.compile(r"<[^<>]*>")


class Loop(NamedTuple):
    """`text[start:end]` is `unit` over and over; the last copy may be cut off."""

    start: int
    end: int
    unit: str

    @property
    def copies(self) -> int:
        return (self.end - self.start) // len(self.unit)

    @property
    def has_words(self) -> bool:
        """Dot leaders and blank table rows, which repeat on the page too, have none."""
        turn = max(0, self.unit.find("<"))  # the unit may start inside a tag
        return any(map(str.isalnum, _TAG.sub("", self.unit[turn:] + self.unit[:turn])))


def find_loops(text: str) -> list[Loop]:
    """Find each stretch of 64 characters or more that is at least three copies of a unit of any length."""
    return _find_loops(text, MIN_LOOP_LENGTH)


def runaway_loops(text: str, max_copies: int = 30) -> list[Loop]:
    """Without a ground truth, find the loops that do two of these: come often, fill most of the text, and end it."""
    return [
        loop
        for loop in find_loops(text)
        if (loop.copies > max_copies) + (loop.end - loop.start > len(text) / 2) + (loop.end == len(text)) >= 2
    ]


def repetition(text: str, *, truth: str = "") -> float:
    """Return the share of `text` that is loops. As much as loops in `truth` (dot leaders, equal rows) is free."""
    looped = _count_looped(find_loops(text))
    return max(0, looped - _allowance(truth)) / len(text) if looped else 0.0


@lru_cache(maxsize=CACHED_TRUTHS)
def _allowance(truth: str) -> int:
    # Shorter runs count here, so that 70 dots for the ground truth's 60 cost 10 and not 70.
    return _count_looped(_find_loops(truth, MIN_LOOP_LENGTH // 2))


def _count_looped(loops: Iterable[Loop]) -> int:
    """Count the characters that lie after the first copy of some loop."""
    count = reached = 0
    for start, end in sorted((loop.start + len(loop.unit), loop.end) for loop in loops):
        count += max(0, end - max(start, reached))
        reached = max(reached, end)
    return count


def _find_loops(text: str, min_length: int) -> list[Loop]:
    """Probe with blocks of growing size, each spaced so that no loop with a unit of about that size slips between."""
    loops: set[Loop] = set()
    block, step = min_length * 3 // 8, min_length // 4
    while 2 * block < len(text):
        loops.update(
            Loop(start, end, text[start : start + period])
            for start, end, period in _runs(text, block, step)
            if end - start >= max(min_length, MIN_COPIES * period)
        )
        block += block // 2
        step = block // 3
    return sorted(loops)


def _runs(text: str, block: int, step: int) -> Iterator[tuple[int, int, int]]:
    """Yield (start, end, period) wherever a probed block occurs again within its own length."""
    position, last = 0, len(text) - block
    while position < last:
        again = text.find(text[position : position + block], position + 1, position + 2 * block)
        if again < 0:
            position += step
            continue
        period = again - position
        start = position - Postfix.similarity(
            text[max(0, position - 2 * block) : position], text[max(0, again - 2 * block) : again]
        )
        end = again + block
        while more := Prefix.similarity(text[end : end + 8 * block], text[end - period : end - period + 8 * block]):
            end += more
        yield start, end, period
        position = max(position + step, end - block - period + 1)
