"""What a reward sees in a response, for a page that explains its score."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rapidfuzz.distance import Indel

from ocr_rewards.checks.score import read_checks_truth, verdicts_of
from ocr_rewards.evaluation.answers import truth_of
from ocr_rewards.formats import Parsed, label_format
from ocr_rewards.formats.layout import LayoutBox
from ocr_rewards.layout import match_boxes
from ocr_rewards.page import page_body
from ocr_rewards.profiles import CHECKS_PROFILE
from ocr_rewards.reasoning import read_reply, without_reasoning
from ocr_rewards.reward import Reward

_TIGHT_IOU = 0.9


class BoxError(NamedTuple):
    kind: str
    """`missing`, `extra` or `changed`."""
    description: str


def canonical_form(row: Mapping[str, Any], text: str) -> Parsed:
    """Parse a label or a response by the format of its row in a view. Reasoning is no part of it."""
    reward = Reward.parse(row["extra_info"]["reward_profile"])
    answer = read_reply(text, without_reasoning(row["label"], reward.template)).answer
    parsed = (reward.label_format or label_format(row["target_format"])).parse(answer)
    return parsed._replace(text=page_body(parsed.text)) if row["task"] == "page" else parsed


def checks_in(truth: str) -> list[dict[str, Any]]:
    """Read the JSON that holds a page's checks."""
    stored = json.loads(truth.removeprefix("\ufeff"))
    return list(stored["tests"] if isinstance(stored, dict) else stored)


def checks_of(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the checks that score a row of a view, if any do."""
    has_checks = "reward_model" in row and CHECKS_PROFILE in Reward.parse(row["extra_info"]["reward_profile"]).weights
    return checks_in(truth_of(row)) if has_checks else []


def run_checks(row: Mapping[str, Any], answer: str) -> list[tuple[dict[str, Any], bool]]:
    """Return each check of a row, with whether the response passes it."""
    checks = checks_of(row)
    if not checks:
        return []
    truth, page = read_checks_truth(truth_of(row)), canonical_form(row, answer).text
    verdicts = list(zip(checks, verdicts_of(page, truth.checks, compat=False), strict=True))
    if not all(verdicts_of(page, truth.implied, compat=False)):
        verdicts.append(({"type": "baseline"}, False))
    return verdicts


def box_errors(
    expected: Sequence[LayoutBox], found: Sequence[LayoutBox]
) -> tuple[dict[int, BoxError], dict[int, BoxError]]:
    """Return the errors of the expected and of the found boxes, by position. Boxes pair as in the layout reward."""
    pairs = match_boxes(found, expected)
    order = [true for _, true, _ in pairs]
    moved = {order[step.src_pos] for step in Indel.editops(order, sorted(order)) if step.tag == "delete"}
    missing = dict.fromkeys(sorted({*range(len(expected))} - {*order}), BoxError("missing", "missing"))
    extra = dict.fromkeys(sorted({*range(len(found))} - {own for own, _, _ in pairs}), BoxError("extra", "extra"))

    # What is left may overlap, and differ only in its type.
    left_found, left_expected = list(extra), list(missing)
    retyped = match_boxes(
        [found[at]._replace(type="") for at in left_found], [expected[at]._replace(type="") for at in left_expected]
    )
    pairs += [(left_found[own], left_expected[true], iou) for own, true, iou in retyped]
    for own, true, iou in pairs:
        changes = {
            f"{expected[true].type} read as {found[own].type}": expected[true].type != found[own].type,
            f"{expected[true].angle}° read as {found[own].angle}°": expected[true].angle != found[own].angle,
            f"overlap {iou:.0%}": iou < _TIGHT_IOU,
            "out of order": true in moved,
        }
        if description := ", ".join(change for change, applies in changes.items() if applies):
            missing[true] = extra[own] = BoxError("changed", description)
    return missing, extra
