"""Similarity of formulas as they read on paper."""

from functools import lru_cache

from rapidfuzz.distance import Levenshtein

from ocr_rewards.brevity import brevity
from ocr_rewards.errors import RewardError
from ocr_rewards.formats import FormatError
from ocr_rewards.formats.latex import read_latex
from ocr_rewards.limits import CACHED_TRUTHS, MAX_CHARACTERS, check_truth
from ocr_rewards.reasoning import score_reply
from ocr_rewards.result import Result


def formula_similarity(prediction: str, truth: str) -> float:
    """Return the edit similarity of what two LaTeX formulas draw: 1.0 exactly when they read the same."""
    return score_reply(_similarity, prediction, truth)


def _similarity(prediction: str, truth: str) -> float:
    check_truth(truth)
    expected = read_true_formula(truth)
    if len(prediction) > MAX_CHARACTERS:
        return 0.0
    try:
        return Levenshtein.normalized_similarity(read_latex(prediction), expected)
    except FormatError:
        return 0.0


def score_formula(prediction: str, truth: str) -> Result:
    similarity = _similarity(prediction, truth)
    brief = brevity(prediction, truth, formula_tokens=len(read_true_formula(truth)))
    return Result(similarity * brief, {"similarity": similarity, "same": float(similarity == 1), "brevity": brief})


@lru_cache(maxsize=CACHED_TRUTHS)
def read_true_formula(truth: str) -> tuple[str, ...]:
    try:
        return read_latex(truth)
    except FormatError as error:
        raise RewardError(f"The ground truth {truth[:60]!r} cannot be scored. {error}") from None
