"""What speaks against a label: the readers' responses to its own image, and its length."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from statistics import median
from typing import NamedTuple

from ocr_data.inspect.label_warnings import drawn_length, faults_of
from ocr_data.likeness import likeness
from ocr_rewards import levenshtein_similarity
from ocr_schema import Task
from ocr_schema.tasks import TASK_KINDS

MISFIT = 0.7
"""A label that is less like every response than this may belong to another row."""

_LEAST_DIFFERENCE = 0.02
_LEAST_MISSING_SHARE, _LEAST_MISSING_CHARACTERS = 0.2, 4
_SAME_START = 0.6
_ROWS_FOR_A_NORM = 10
_LEAST_DEVIATIONS, _LEAST_RATIO = 3, 1.4
_ACCENTS = re.compile("[\u0300-\u036f]")
_TAG = re.compile(r"</?[a-z][^<>]*>")


class Case(NamedTuple):
    """A row, with its label and its responses in canonical form."""

    task: Task
    source_name: str
    document_id: str
    size: tuple[int, int] | None
    label: str
    answers: dict[str, str]


class Finding(NamedTuple):
    reasons: dict[str, float]
    """Each with how strongly it speaks against the label, from 0 to 1."""
    fit: float | None
    """How like the label the closest response is."""

    @property
    def is_misfit(self) -> bool:
        return self.fit is not None and self.fit < MISFIT


def folded(text: str) -> str:
    """Leave out what readers and labellers write differently by habit: case, accents, old forms and spacing."""
    return " ".join(_TAG.sub(" ", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).lower()).split())


def examine(cases: Sequence[Case]) -> list[Finding]:
    findings = []
    for case, size_reasons in zip(cases, _size_reasons(cases), strict=True):
        reasons, fit = _reader_reasons(case)
        if fit is None or fit < MISFIT:  # a label that a reader confirms is right, however odd it looks
            reasons |= size_reasons | dict.fromkeys(faults_of(case.task, case.label), 0.4)
        findings.append(Finding({name: value for name, value in reasons.items() if value > 0}, fit))
    return findings


def _reader_reasons(case: Case) -> tuple[dict[str, float], float | None]:
    if not (answers := [answer for answer in case.answers.values() if answer.strip()]):
        return ({"readers_find_nothing": 0.2}, 0) if len(case.answers) > 1 and case.label.strip() else ({}, None)
    plain_label, plain = folded(case.label), list(map(folded, answers))
    label, texts = (plain_label, plain) if case.task == "text" else (case.label, answers)

    def distance(first: str, second: str) -> float:
        return 1 - (
            levenshtein_similarity(first, second) if case.task == "text" else likeness(case.task, first, second)
        )

    from_label = [distance(text, label) for text in texts]
    if not (nearest := min(from_label)):
        return {}, 1
    # One reader cannot tell a wrong label from a hard image.
    reasons = {"reader_differs": nearest / 2} if len(texts) == 1 and nearest >= _LEAST_DIFFERENCE else {}
    for first, second in combinations(range(len(texts)), 2):
        if (apart := distance(texts[first], texts[second])) < nearest:
            # What both have against the label, without the errors that each makes alone.
            shared = min((from_label[first] + from_label[second] - apart) / 2, nearest)
            reasons["readers_agree"] = max(shared * (1 - apart), reasons.get("readers_agree", 0))
    if case.task != "layout" and (same_start := _start_fit(plain_label, plain)) > max(_SAME_START, 1 - nearest):
        reasons["stops_early"] = same_start * 0.9
    return reasons, 1 - nearest


def _start_fit(label: str, answers: Sequence[str]) -> float:
    """If every response goes on past the label, return how like the label the closest one starts."""
    shortest = min(map(len, answers))
    if shortest - len(label) < max(_LEAST_MISSING_SHARE * shortest, _LEAST_MISSING_CHARACTERS):
        return 0
    return max(levenshtein_similarity(answer[: len(label)], label) for answer in answers)


def _size_reasons(cases: Sequence[Case]) -> list[dict[str, float]]:
    """Hold the room for each character against that of the same document's rows, or else the same source's."""
    peers: dict[tuple[str, str], dict[int, tuple[float, float]]] = defaultdict(dict)
    for at, case in enumerate(cases):
        if case.size and TASK_KINDS[case.task].is_transcript and (length := drawn_length(case.label)):
            width, height = case.size
            peers[case.task, case.source_name][at] = (
                math.log(width * height / length),
                math.log(width / height / length),
            )
    reasons: list[dict[str, float]] = [{} for _ in cases]
    for rooms in (own for own in peers.values() if len(own) >= _ROWS_FOR_A_NORM):
        # The area fits blocks of text, and the aspect ratio fits single lines at any resolution.
        measures = (_from_norm({at: room[kind] for at, room in rooms.items()}, cases) for kind in (0, 1))
        excess = min(measures, key=_spread)
        spread = _spread(excess)
        for at, value in excess.items():
            if abs(value) > max(_LEAST_DEVIATIONS * spread, math.log(_LEAST_RATIO)):
                reasons[at] = {"too_short" if value > 0 else "too_long": 0.5 * (1 - math.exp(-abs(value)))}
    return reasons


def _from_norm(values: dict[int, float], cases: Sequence[Case]) -> dict[int, float]:
    by_document = defaultdict[str, list[float]](list)
    for at, value in values.items():
        by_document[cases[at].document_id].append(value)
    norms = {name: median(own) for name, own in by_document.items() if len(own) >= _ROWS_FOR_A_NORM}
    usual = median(values.values())
    return {at: value - norms.get(cases[at].document_id, usual) for at, value in values.items()}


def _spread(excess: dict[int, float]) -> float:
    return 1.48 * median(map(abs, excess.values()))  # the standard deviation, if there were no wrong labels
