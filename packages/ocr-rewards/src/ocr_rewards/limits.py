"""Size limits that bound the time of a score. Past one, a prediction scores 0, and a ground truth is an error."""

from ocr_rewards.errors import RewardError

MAX_CHARACTERS = 250_000
MAX_TABLE_NODES = 5_000
"""Rows plus cells of a true table."""
MAX_NODE_PAIRS = 30_000_000
"""Nodes of the predicted table times those of the true one."""
MAX_TABLE_DEPTH = 16
MAX_BOXES = 1_000
MAX_TABLES = 1_000
MAX_FUZZY_SEEDS = 50_000
"""Places where a near match for an `order` check could lie. Past this, only exact matches count."""

CACHED_TRUTHS = 64
"""A GRPO group shares its ground truth, so each reward keeps this many parsed."""


def check_truth(truth: object) -> None:
    if not isinstance(truth, str):
        raise RewardError(f"The ground truth is {truth!r:.80}, not a string. Store every label as text.")
    check_truth_size(len(truth), MAX_CHARACTERS, "characters")


def check_truth_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise RewardError(f"The ground truth has {size:,} {unit}, over the limit of {limit:,}. Split or drop this row.")
