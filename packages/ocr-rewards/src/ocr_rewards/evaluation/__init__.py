"""Score a model's answers to the rows of a view, summarise the scores, and compare two models."""

from ocr_rewards.evaluation.answers import ScoredAnswer, failure_of, score_answer, truth_of
from ocr_rewards.evaluation.markup import MarkupSurvey, lacks_markup
from ocr_rewards.evaluation.summary import Breakdown, Difference, Score, ScoreSheet, Versions
from ocr_rewards.evaluation.tables import difference_table, score_table

__all__ = [
    "Breakdown",
    "Difference",
    "MarkupSurvey",
    "Score",
    "ScoreSheet",
    "ScoredAnswer",
    "Versions",
    "difference_table",
    "failure_of",
    "lacks_markup",
    "score_answer",
    "score_table",
    "truth_of",
]
