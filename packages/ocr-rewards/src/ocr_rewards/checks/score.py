"""Running a page's checks, and the reward made of them."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ocr_rewards.checks.output import Output
from ocr_rewards.checks.reading import as_read
from ocr_rewards.checks.rules import AS_GIVEN, MAY_REPEAT, RULES, Check
from ocr_rewards.checks.schema import read_check
from ocr_rewards.errors import RewardError
from ocr_rewards.limits import CACHED_TRUTHS, MAX_CHARACTERS
from ocr_rewards.page import page_body, page_similarity
from ocr_rewards.reasoning import read_reply
from ocr_rewards.result import Result

_SANE_PAGE: Check = {"type": "baseline", "check_disallowed_characters": False}
_SHAPE = 'Give a JSON list of checks, or {"tests": [...], "text": "the true page"}.'


class _Truth(NamedTuple):
    checks: list[Check]
    text: str | None

    @property
    def implied(self) -> list[Check]:
        """Where no baseline is given, one is added. With a text, its similarity makes silence and loops lose."""
        return [_SANE_PAGE] if self.text is None and all(one["type"] != "baseline" for one in self.checks) else []


def check_page(output: str, tests: Iterable[Mapping[str, Any]], *, compat: bool = False) -> list[bool]:
    """Run olmOCR-bench tests, given as their JSON objects, on one page. An invalid test raises `RewardError`.

    Args:
        compat: Give olmOCR's verdict, and on math one that is near it. The default closes its loopholes.
    """
    checks = _read_checks(tests, compat=compat)
    if not compat:
        sought = " ".join(check["text"] for check in checks if check["type"] == "present")
        output = read_reply(output, sought).answer
    return verdicts_of(output, checks, compat=compat)


def score_checks(prediction: str, truth: str) -> Result:
    """Return the share of checks passed, times the similarity to the page's text if known; 0 if a baseline fails."""
    expected = read_checks_truth(truth)
    checks, num_given = expected.checks + expected.implied, len(expected.checks)
    verdicts = verdicts_of(page_body(prediction), checks, compat=False)
    baselines = [passed for check, passed in zip(checks, verdicts, strict=True) if check["type"] == "baseline"]
    parts = {"passed": sum(verdicts[:num_given]) / num_given, "baseline": float(all(baselines))}
    if expected.text is not None:
        parts["similarity"] = page_similarity(prediction, expected.text)
    return Result(parts["passed"] * parts["baseline"] * parts.get("similarity", 1.0), parts)


def ideal_page(truth: str) -> str | None:
    return read_checks_truth(truth).text


def verdicts_of(page: str, checks: list[Check], *, compat: bool) -> list[bool]:
    if len(page) > MAX_CHARACTERS:
        return [False] * len(checks)
    written, drawn = Output(page, compat=compat), Output(page, compat=compat, is_drawn=True)
    return [_passes(check, written, drawn) for check in checks]


def _passes(check: Check, written: Output, drawn: Output) -> bool:
    """Text is on the page if it is there as olmOCR reads both, or as they are drawn."""
    rule = RULES[check["type"]]
    passes = rule(check, written)
    is_found = passes != (check["type"] == "absent")
    if is_found or AS_GIVEN not in check:
        return passes
    strings = {key: as_read(text) for key, text in check[AS_GIVEN].items()}
    return rule({**check, **strings}, drawn) if all(strings.values()) else passes


@lru_cache(maxsize=CACHED_TRUTHS)
def read_checks_truth(truth: str) -> _Truth:
    try:
        tests = json.loads(truth.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise RewardError(f"The ground truth {truth[:60]!r} is not JSON: {error}. {_SHAPE}") from None
    text = None
    if isinstance(tests, dict) and tests.keys() <= {"tests", "text"}:
        text = tests.get("text")
        tests = tests.get("tests")
    if not isinstance(tests, list) or not tests or not isinstance(text, str | None):
        raise RewardError(f"The ground truth {truth[:60]!r} holds no list of checks. {_SHAPE}")
    return _Truth([{**check, MAY_REPEAT: text is not None} for check in _read_checks(tests, compat=False)], text)


def _read_checks(tests: Iterable[object], *, compat: bool) -> list[Check]:
    return [read_check(test, number, compat=compat) for number, test in enumerate(tests, 1)]
