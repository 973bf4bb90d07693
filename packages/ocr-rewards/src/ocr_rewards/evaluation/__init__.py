"""Score a model's responses to the rows of a view, summarise the scores, and compare two models."""

from ocr_rewards.evaluation.answers import ScoredAnswer, failure_of, score_answer, truth_of
from ocr_rewards.evaluation.edits import Edits, Folding, count_edits, edits_of_answer
from ocr_rewards.evaluation.error_rates import Confusion, ErrorRates, ErrorSheet
from ocr_rewards.evaluation.explanation import BoxError, box_errors, canonical_form, checks_in, checks_of, run_checks
from ocr_rewards.evaluation.markup import MarkupSurvey, lacks_markup
from ocr_rewards.evaluation.summary import Breakdown, Difference, Score, ScoreSheet, Versions
from ocr_rewards.evaluation.tables import confusion_table, difference_table, error_table, score_table
from ocr_rewards.formats.table.detect import split_tables
from ocr_rewards.formats.table.grid import Scan

__all__ = [
    "BoxError",
    "Breakdown",
    "Confusion",
    "Difference",
    "Edits",
    "ErrorRates",
    "ErrorSheet",
    "Folding",
    "MarkupSurvey",
    "Scan",
    "Score",
    "ScoreSheet",
    "ScoredAnswer",
    "Versions",
    "box_errors",
    "canonical_form",
    "checks_in",
    "checks_of",
    "confusion_table",
    "count_edits",
    "difference_table",
    "edits_of_answer",
    "error_table",
    "failure_of",
    "lacks_markup",
    "run_checks",
    "score_answer",
    "score_table",
    "split_tables",
    "truth_of",
]
