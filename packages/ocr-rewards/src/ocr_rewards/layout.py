"""F1 of layout blocks, with overlap, rotation and reading order counted."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ocr_rewards.errors import RewardError
from ocr_rewards.formats import FormatError
from ocr_rewards.formats.layout import LayoutBox, read_layout, scan_layout
from ocr_rewards.limits import CACHED_TRUTHS, MAX_BOXES, MAX_CHARACTERS, check_truth, check_truth_size
from ocr_rewards.reasoning import score_reply
from ocr_rewards.result import Result

_MIN_IOU = 0.5
_WRONG_ROTATION_CREDIT = 0.5
_ORDER_WEIGHT = 0.5
_BLOCK_LENGTH = 100
"""Text that is no block counts as one false block for each of this many characters."""

_PARTS = ("precision", "recall", "iou", "rotation", "order")


def layout_f1(prediction: str, truth: str) -> float:
    """Match blocks of one type at an IoU of 0.5 or more; return their IoU-weighted F1, less for rotation and order."""
    return score_reply(lambda *pair: score_layout(*pair).score, prediction, truth)


def score_layout(prediction: str, truth: str) -> Result:
    check_truth(truth)
    expected = _read_truth(truth)
    if not expected and not prediction.strip():
        return Result(1.0, dict.fromkeys(_PARTS, 1.0))
    found, unreadable = scan_layout(prediction) if len(prediction) <= MAX_CHARACTERS else ([], [])
    matches = match_boxes(found, expected)
    if not matches:
        return Result(0.0, dict.fromkeys(_PARTS, 0.0))

    num_predicted = len(found) + sum(math.ceil(len(stretch) / _BLOCK_LENGTH) for stretch in unreadable)
    overlaps = [iou for _, _, iou in matches]
    upright = [found[i].angle == expected[j].angle for i, j, _ in matches]
    credit = sum(iou if same else iou * _WRONG_ROTATION_CREDIT for iou, same in zip(overlaps, upright, strict=True))
    count = len(matches)
    order = (_longest_rise(j for _, j, _ in matches) - 1) / (count - 1) if count > 1 else 1.0
    f1 = 2 * credit / (num_predicted + len(expected))
    parts = count / num_predicted, count / len(expected), sum(overlaps) / count, sum(upright) / count, order
    return Result(f1 * (1 - _ORDER_WEIGHT * (1 - order)), dict(zip(_PARTS, parts, strict=True)))


@lru_cache(maxsize=CACHED_TRUTHS)
def _read_truth(truth: str) -> tuple[LayoutBox, ...]:
    try:
        boxes = read_layout(truth)
    except FormatError as error:
        raise RewardError(f"The ground truth is no layout. {error}") from None
    check_truth_size(len(boxes), MAX_BOXES, "blocks")
    return tuple(boxes)


def match_boxes(found: Sequence[LayoutBox], expected: Sequence[LayoutBox]) -> list[tuple[int, int, float]]:
    """Pair blocks one to one, best overlap first. Return (found index, expected index, IoU) in the order found."""
    if not found or not expected:
        return []
    import numpy as np  # here, so that text rewards never pay for its import

    kinds: dict[str, int] = {}
    ours, theirs = (
        np.array([(*box[:4], kinds.setdefault(box.type, len(kinds))) for box in boxes], dtype=np.int32).T
        for boxes in (found, expected)
    )
    a, b = ours[:, :, None], theirs[:, None, :]
    width, height = (np.maximum(np.minimum(a[k + 2], b[k + 2]) - np.maximum(a[k], b[k]), 0) for k in (0, 1))
    shared = np.where(a[4] == b[4], width * height, 0)
    iou = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
    rows, columns = np.nonzero(iou >= _MIN_IOU)
    best_first = np.argsort(-iou[rows, columns], kind="stable")

    partner: dict[int, int] = {}
    taken = set()
    for i, j in zip(rows[best_first].tolist(), columns[best_first].tolist(), strict=True):
        if i not in partner and j not in taken:
            partner[i] = j
            taken.add(j)
    return [(i, j, float(iou[i, j])) for i, j in sorted(partner.items())]


def _longest_rise(values: Iterable[int]) -> int:
    """Return the length of the longest increasing subsequence."""
    tails: list[int] = []
    for value in values:
        position = bisect_left(tails, value)
        tails[position : position + 1] = [value]
    return len(tails)
