r"""Short answers in `\boxed{}`, and a vote among them."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ocr_rewards.errors import RewardError
from ocr_rewards.formats import FormatError
from ocr_rewards.formats.latex import read_latex
from ocr_rewards.reasoning import read_reply
from ocr_rewards.result import Result

_WRONG_BUT_BOXED = 0.1

_BOX = re.compile(r"\\boxed\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
# Between digits only a thousands separator goes, or the point (1,2) would be the number 12.
_IDLE_COMMA = re.compile(r"(?<![0-9]),|,(?![0-9])|,(?=(?:[0-9]{2},){0,8}(?:[0-9]{3})++(?![0-9]))")
_DECIMAL = re.compile(r"(?<![0-9.])(?!(?<=[a-zA-Z])\.)(?=\.?[0-9])([0-9]*+)(\.[0-9]*+)(?!\.)")
_BARE_AMPERSAND = re.compile(r"(?<!\\)&")


def extract_boxed(text: str) -> str | None:
    r"""Return what the last `\boxed{}` holds, or None if there is none or it is never closed. Reasoning has none."""
    text = read_reply(text).answer
    start = max((box.end() for box in _BOX.finditer(text)), default=None)
    if start is None:
        return None
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return text[start : brace.start()].strip()
    return None


def majority_vote(answers: Iterable[str | None]) -> str | None:
    """Return the commonest answer, with its spellings counted together, or None if all are missing.

    Answers may be bare or boxed. A tie goes to the one that sorts first, so their order never matters.
    """
    spellings = defaultdict(list)
    for answer in map(_unbox, filter(None, answers)):
        if answer and (key := _normalize(answer)):
            spellings[key].append(answer)
    winner = min(spellings, key=lambda key: (-len(spellings[key]), key), default=None)
    return None if winner is None else min(spellings[winner], key=lambda spelling: (len(spelling), spelling))


def score_boxed(prediction: str, truth: str) -> Result:
    expected, answer = _true_answer(truth), extract_boxed(prediction)
    if answer is None:
        return Result(0.0, {"boxed": 0.0, "right": 0.0})
    right = _normalize(answer) == _normalize(expected)
    return Result(1.0 if right else _WRONG_BUT_BOXED, {"boxed": 1.0, "right": float(right)})


def ideal_boxed(truth: str) -> str:
    return rf"\boxed{{{_true_answer(truth)}}}"


def _true_answer(truth: str) -> str:
    answer = _unbox(truth)
    if not answer or not _normalize(answer) or extract_boxed(rf"\boxed{{{answer}}}") != answer:
        raise RewardError(
            f"The ground truth {truth[:60]!r} is no answer that fits in a box. Fill it in, and pair its braces."
        )
    return answer


def _unbox(answer: str) -> str | None:
    answer = read_reply(answer).answer
    return extract_boxed(answer) if _BOX.search(answer) else answer.strip()


def _normalize(answer: str) -> str:
    if r"\begin" not in answer:  # no rows to align, so R&D means its ampersand
        answer = _BARE_AMPERSAND.sub(r"\\&", answer)
    try:
        tokens = read_latex(answer)
    except FormatError:
        return answer
    # Bold only stresses an answer. A bare $ is read as a delimiter, so an escaped one must not count either.
    plain = "".join(token.removeprefix("bold ") for token in tokens if token != "$")
    return _DECIMAL.sub(_shortest_decimal, _IDLE_COMMA.sub("", plain))


def _shortest_decimal(number: re.Match[str]) -> str:
    return (number[1] or "0") + number[2].rstrip("0").rstrip(".")
