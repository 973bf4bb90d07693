"""The named rewards. Stored views hold these names, so a change of meaning needs a new name."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from ocr_rewards.boxed import ideal_boxed, score_boxed
from ocr_rewards.checks.score import ideal_page, score_checks
from ocr_rewards.formula import score_formula
from ocr_rewards.layout import score_layout
from ocr_rewards.page import score_page
from ocr_rewards.plugins import Registry
from ocr_rewards.result import Result
from ocr_rewards.reward_hacks import (
    boxed_hacks,
    formula_hacks,
    layout_hacks,
    mistype,
    nudge_a_box,
    page_hacks,
    table_hacks,
    text_hacks,
)
from ocr_rewards.tables.teds import score_table
from ocr_rewards.text import score_text

DEFAULT_PROFILE = "normalized_levenshtein_v1"
CHECKS_PROFILE = "unit_tests_v1"
BOXED_PROFILE = "boxed_answer_v1"


@dataclass(frozen=True, slots=True)
class Scorer:
    """One reward profile. A package offers its own under the entry point group `ocr_rewards.rewards`."""

    score: Callable[[str, str], Result]
    """Takes a prediction and a ground truth in canonical form. Raises `RewardError` only if the latter is broken."""
    ideal: Callable[[str], str | None] | None = None
    """Makes the ideal response, for a profile whose ground truth is not that response itself."""
    cheats: Callable[[str], dict[str, str]] = text_hacks
    """Makes, from the ideal response, responses that should earn less than an honest one."""
    misread: Callable[[str, Random], str] = mistype
    """Makes an honest response a little worse."""
    reads_boxes: bool = False
    """Of a format that has both boxes and text, it is given the boxes."""


SCORERS = Registry(
    "reward profile",
    "ocr_rewards.rewards",
    Scorer,
    {
        DEFAULT_PROFILE: Scorer(score_text),
        "table_teds_v1": Scorer(score_table, cheats=table_hacks),
        "formula_match_v1": Scorer(score_formula, cheats=formula_hacks),
        "layout_iou_f1_v1": Scorer(score_layout, cheats=layout_hacks, misread=nudge_a_box, reads_boxes=True),
        "page_markdown_v1": Scorer(score_page, cheats=page_hacks),
        CHECKS_PROFILE: Scorer(score_checks, ideal_page),
        BOXED_PROFILE: Scorer(score_boxed, ideal_boxed, boxed_hacks),
    },
)

PROFILES = tuple(SCORERS.built_in)
