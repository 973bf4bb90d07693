"""How alike two readings of one image are, by their task's own reward."""

from ocr_rewards import RewardError, formula_similarity, layout_f1, levenshtein_similarity, page_similarity, teds
from ocr_rewards.formats import read_prose

_REWARDS = {"table": teds, "formula": formula_similarity, "layout": layout_f1, "page": page_similarity}


def likeness(task: str, first: str, second: str) -> float:
    """Compare two texts in canonical form. Neither is the ground truth, so one that cannot be scored is only unlike."""
    if first == second:
        return 1
    if task not in _REWARDS:
        return levenshtein_similarity(_prose(first), _prose(second))
    try:
        return _REWARDS[task](first, second)
    except RewardError:
        return 0


def _prose(text: str) -> str:
    """Readers differ in where they break lines, and in how they spell a formula."""
    return "".join(read_prose(" ".join(text.split())))
