"""The rows that a report shows, with each response's errors marked."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import polars as pl

from ocr_data.html.difference import MAX_COMPARED_CHARACTERS, differences, mark_differences
from ocr_data.html.markup import draw_label
from ocr_data.html.page import take_in_turns
from ocr_data.html.pictures import Picture, embed
from ocr_data.views.folders import rows_by_id
from ocr_rewards import MAX_CHARACTERS, Reward
from ocr_rewards.evaluation import ScoredAnswer, box_errors, canonical_form, run_checks, truth_of
from ocr_rewards.formats import Parsed
from ocr_schema.images import ImageFinder

_TIE = 1e-9  # as in the count of wins and losses

_Choice = Literal["lowest", "highest"]
# Of several samples, a section shows the two that differ most in its own direction.
_CHOICES: dict[str, dict[str, _Choice]] = {
    "losses": {"Baseline": "highest", "Prediction": "lowest"},
    "wins": {"Baseline": "lowest", "Prediction": "highest"},
    "worst": {"Prediction": "lowest"},
}


class Section(NamedTuple):
    rows: Counter[tuple[str, str]]
    """All that belong in the section, by task and source."""
    shown: Counter[tuple[str, str]]
    cases: list[dict[str, Any]]


def choose_cases(
    answers: Iterable[ScoredAnswer],
    baseline: Iterable[ScoredAnswer],
    shard_of: Mapping[str, Path],
    images: ImageFinder,
    count: int,
) -> dict[str, Section]:
    """Return the `count` worst rows. With a baseline, half as many losses and a quarter as many wins come first."""
    ours, theirs = _by_row(answers), _by_row(baseline)
    scores = {row_id: _mean(samples) for row_id, samples in ours.items()}
    gains = {row_id: scores[row_id] - _mean(theirs[row_id]) for row_id in ours if row_id in theirs}
    ranks = {
        "losses": {row_id: gain for row_id, gain in gains.items() if gain < -_TIE},
        "wins": {row_id: -gain for row_id, gain in gains.items() if gain > _TIE},
        "worst": {row_id: score for row_id, score in scores.items() if score < 1},
    }
    limits = {"losses": count // 2, "wins": count // 4, "worst": count} if theirs else {"worst": count}

    def kind(row_id: str) -> tuple[str, str]:
        return ours[row_id][0].task, ours[row_id][0].source_name

    chosen = {}
    for name, limit in limits.items():
        rank = ranks[name].__getitem__
        chosen[name] = sorted(take_in_turns(sorted(ranks[name], key=rank), kind, limit), key=rank)

    wanted = {row_id for ids in chosen.values() for row_id in ids}
    cases = {}
    for row in rows_by_id(wanted, shard_of, pl.all()):
        picture = _picture(row, images, len(wanted))
        samples = {"Prediction": ours[row["id"]], "Baseline": theirs.get(row["id"], [])}
        for name in (name for name, ids in chosen.items() if row["id"] in ids):
            cases[name, row["id"]] = _case(row, picture, samples, _CHOICES[name])
    return {
        name: Section(Counter(map(kind, ranks[name])), Counter(map(kind, ids)), [cases[name, row_id] for row_id in ids])
        for name, ids in chosen.items()
    }


def _by_row(answers: Iterable[ScoredAnswer]) -> dict[str, list[ScoredAnswer]]:
    rows = defaultdict(list)
    for answer in answers:
        if answer.score is not None:
            rows[answer.id].append(answer)
    return rows


def _mean(samples: Sequence[ScoredAnswer]) -> float:
    return fmean(answer.score or 0 for answer in samples)


def _picture(row: dict[str, Any], images: ImageFinder, num_pictures: int) -> Picture:
    return embed(lambda: images.find(row["images"][0]).open(), one_of=num_pictures) if row["images"] else Picture()


def _case(
    row: dict[str, Any], picture: Picture, samples: Mapping[str, list[ScoredAnswer]], choices: Mapping[str, _Choice]
) -> dict[str, Any]:
    """Return what a card of the report shows. A row that has only checks has no `truth`."""
    reward = Reward.parse(row["extra_info"]["reward_profile"])
    label = row["label"] or reward.ideal(truth_of(row))
    truth = None if label is None else canonical_form(row, label)
    return {
        "scores": _told_apart([_mean(samples[name]) for name in choices]),
        "picture": picture,
        "question": row["prompt"][-1]["content"] if row["task"] == "question" else None,
        "truth": truth,
        "compares_boxes": truth is not None and _scores_boxes(row, reward),
        "sides": {name: _side(row, reward, label, truth, samples[name], choice) for name, choice in choices.items()},
    }


def _scores_boxes(row: dict[str, Any], reward: Reward) -> bool:
    return row["task"] == "layout" or "layout_iou_f1_v1" in reward.weights


def _told_apart(scores: list[float]) -> list[str]:
    """Use as many decimals as tell two scores apart, or one score from 1."""
    first, second = [*scores, 1.0][:2]
    decimals = next((count for count in range(3, 9) if round(first, count) != round(second, count)), 9)
    return [f"{score:.{decimals}f}" for score in scores]


def _side(
    row: dict[str, Any],
    reward: Reward,
    label: str | None,
    truth: Parsed | None,
    samples: list[ScoredAnswer],
    choice: _Choice,
) -> dict[str, Any]:
    """Set one model's response to a row against the ground truth."""
    pick = min if choice == "lowest" else max
    answer = pick(samples, key=lambda sample: sample.score or 0)
    written = (answer.prediction or "")[:MAX_CHARACTERS]
    content = canonical_form(row, written)
    plain = marked = draw_label(truth.text if truth else "", row["task"]), draw_label(content.text, row["task"])
    # Only the box of a boxed answer is scored, so the rest is not extra.
    is_compared = truth is not None and "boxed_answer_v1" not in reward.weights
    # Between a drawn formula and the source of one that cannot be drawn, everything would differ.
    is_half_drawn = row["task"] == "formula" and plain[0].startswith("<math") != plain[1].startswith("<math")
    if is_compared and row["task"] != "layout" and not is_half_drawn:
        marked = mark_differences(*plain)
    true_boxes = truth.boxes if truth and truth.boxes else ()
    missing, extra = box_errors(true_boxes, content.boxes or ()) if _scores_boxes(row, reward) else ({}, {})
    is_marked = marked != plain or bool(missing or extra)
    return {
        "answer": answer,
        "choice": choice,
        "samples": len(samples),
        "content": content,
        "parts": reward.score(answer.prediction, truth_of(row), forgive_format=True).parts,
        "true_drawing": marked[0],
        "drawing": marked[1],
        "true_box_errors": missing,
        "box_errors": extra,
        "lacking_boxes": [true_boxes[at] for at, error in missing.items() if error.kind == "missing"],
        "checks": run_checks(row, answer.prediction or ""),
        "differences": differences(label or "", written) if is_compared else [],
        "is_too_long_to_compare": max(len(label or ""), len(written)) > MAX_COMPARED_CHARACTERS,
        "has_unmarked_errors": is_compared and answer.score != 1 and not is_marked,
    }
