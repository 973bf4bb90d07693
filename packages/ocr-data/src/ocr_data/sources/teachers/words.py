"""Compare a model's response with a PDF's own text, which has no markup and need not be in reading order."""

import re
import unicodedata

from ocr_rewards import levenshtein_similarity

_FEWEST_SHARED_WORDS = 0.2
_MARKUP = re.compile(r"</?[a-z][^<>]*>|\\[a-zA-Z]+")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")


def same_words(answer: str, pdf_text: str) -> float:
    return levenshtein_similarity(*(" ".join(sorted(_words(text))) for text in (answer, pdf_text)))


def shares_words(answer: str, pdf_text: str) -> bool:
    held = set(_words(pdf_text))
    return len(held.intersection(_words(answer))) >= _FEWEST_SHARED_WORDS * len(held)


def letters(text: str) -> str:
    """Without spaces and punctuation, since a PDF breaks words at the ends of lines."""
    return "".join(_words(text))


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", _MARKUP.sub(" ", text)))
