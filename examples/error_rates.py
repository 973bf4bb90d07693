"""Character error rates of lines, with intervals from resampling whole books."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

RESAMPLES = 10_000
MODERN_LETTERS = {"ſ": "s", "ꝛ": "r", "⸗": "-", "aͤ": "ä", "oͤ": "ö", "uͤ": "ü", "Aͤ": "Ä", "Oͤ": "Ö", "Uͤ": "Ü"}


class Line(NamedTuple):
    book: str
    text: str


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def as_labelled(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def in_modern_spelling(text: str) -> str:
    """A reader that writes s for ſ has read the line. This spelling gives no credit for learning the labels' own."""
    text = as_labelled(text)
    for old, new in MODERN_LETTERS.items():
        text = text.replace(old, new)
    return text


def error_rate(
    lines: Mapping[str, Line],
    answers: Mapping[str, str],
    spell: Callable[[str], str],
    less: Mapping[str, str] | None = None,
) -> Estimate:
    """Return all edits over all characters, with its 95% interval. With `less`, the change from those answers."""
    books: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for key, (book, text) in sorted(lines.items()):
        edits = Levenshtein.distance(spell(answers[key]), spell(text))
        if less is not None:
            edits -= Levenshtein.distance(spell(less[key]), spell(text))
        books[book].append((edits, len(spell(text))))
    edits, characters = np.array([np.sum(own, axis=0) for own in books.values()]).T
    drawn = np.random.default_rng(0).integers(len(books), size=(RESAMPLES, len(books)))
    low, high = np.quantile(edits[drawn].sum(axis=1) / characters[drawn].sum(axis=1), [0.025, 0.975])
    return Estimate(float(edits.sum() / characters.sum()), float(low), float(high))
