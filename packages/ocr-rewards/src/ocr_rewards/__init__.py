"""Exact, fast rewards for OCR models: pure functions from strings to scores."""

from ocr_rewards.boxed import extract_boxed, majority_vote, score_boxed
from ocr_rewards.checks.schema import read_check
from ocr_rewards.checks.score import check_page
from ocr_rewards.errors import RewardError
from ocr_rewards.formula import formula_similarity
from ocr_rewards.layout import layout_f1
from ocr_rewards.limits import MAX_CHARACTERS
from ocr_rewards.loops import Loop, find_loops, repetition, runaway_loops
from ocr_rewards.page import page_similarity
from ocr_rewards.profiles import PROFILES, Scorer
from ocr_rewards.result import Result
from ocr_rewards.reward import Reward, score
from ocr_rewards.tables.teds import teds
from ocr_rewards.text import levenshtein_similarity

__all__ = [
    "MAX_CHARACTERS",
    "PROFILES",
    "Loop",
    "Result",
    "Reward",
    "RewardError",
    "Scorer",
    "check_page",
    "extract_boxed",
    "find_loops",
    "formula_similarity",
    "layout_f1",
    "levenshtein_similarity",
    "majority_vote",
    "page_similarity",
    "read_check",
    "repetition",
    "runaway_loops",
    "score",
    "score_boxed",
    "teds",
]
