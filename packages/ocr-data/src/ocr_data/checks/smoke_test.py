"""Prove before a run that a view's rewards rank responses as they should."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import polars as pl

from ocr_data.checks.findings import Findings
from ocr_data.views.folders import check_shards_are_whole, locked_view, read_shard, shard_paths
from ocr_rewards import Reward, RewardError
from ocr_rewards.probes import probe
from ocr_schema import ConfigError, DataRoots, View

logger = logging.getLogger(__name__)

_TOLERANCE = 1e-9
_WRONG_REWARD = "Choose a reward_profile that reads this task's labels, or exclude the row."


@dataclass(frozen=True)
class TaskScores:
    rows: int
    means: dict[str, float]
    """Of the `label`, of `honest` responses with a few typos, and of each reward hack."""


@dataclass(frozen=True)
class SmokeTest:
    tasks: dict[str, TaskScores]
    findings: Findings


def smoke_test_rewards(
    view: str | Path, *, limit: int = 100, model: Path | None = None, roots: DataRoots | None = None
) -> SmokeTest:
    """Score ideal, honest and reward-hacking responses on about `limit` rows, or on all if it is 0.

    With `model`, every response first goes through that folder's tokenizer and back, as a rollout's does.
    """
    round_trip = _tokenizer_round_trip(model) if model else str
    findings = Findings()
    scores: dict[str, list[dict[str, float]]] = defaultdict(list)
    with locked_view(view, roots) as opened:
        for row_id, task, truth, reward in _spread_rows(opened, limit):
            findings.rows += 1
            place = f"{row_id} ({task})"
            try:
                scores[task].append(_score_row(findings, place, Reward.parse(reward), truth, round_trip))
            except RewardError as error:
                findings.add("reward_raises", f"{place}: {error}", _WRONG_REWARD)
    tasks = {task: _summarise(findings, task, rows) for task, rows in sorted(scores.items()) if rows}
    return SmokeTest(tasks, findings)


def _score_row(
    findings: Findings, place: str, reward: Reward, truth: str, round_trip: Callable[[str], str]
) -> dict[str, float]:
    probes = probe(reward, truth, seed=findings.rows)
    answers = {"label": probes.ideal, "honest": probes.honest, **probes.cheats}
    scores = {name: reward.score(round_trip(text), truth).score for name, text in answers.items() if text is not None}
    if probes.ideal is not None and scores["label"] < 1 - _TOLERANCE:
        if (decoded := round_trip(probes.ideal)) != probes.ideal:
            example = f"{place} scores {scores['label']:.3f}: {_first_difference(probes.ideal, decoded)}"
            findings.add("tokenizer_changes_label", example, "Use a tokenizer that can write these labels.")
        else:
            findings.add("label_below_1", f"{place} scores {scores['label']:.3f}", _WRONG_REWARD)
    if scores.get("empty", 0) > _TOLERANCE:
        findings.add("empty_answer_pays", f"{place} scores {scores['empty']:.3f}", _WRONG_REWARD)
    if probes.honest == probes.ideal:  # a blank page, on which there is no typo to make
        scores.pop("honest", None)
    return scores


def _first_difference(label: str, decoded: str) -> str:
    at = len(os.path.commonprefix([label, decoded]))  # noqa: RUF071 (they are no paths)
    return f"{label[at : at + 30]!a} comes back as {decoded[at : at + 30]!a}"


def _summarise(findings: Findings, task: str, rows: list[dict[str, float]]) -> TaskScores:
    names = dict.fromkeys(name for row in rows for name in row)
    if "label" not in names:
        logger.warning("%s has bare checks and no ideal response, so its reward hacks are shown but not judged.", task)
    for name in (name for name in names if name != "label"):
        # Not every row has every response, so each is compared on its own rows.
        pairs = [(row[name], _should_beat(name, row)) for row in rows if name in row and "label" in row]
        if not pairs:
            continue
        worse, better = map(fmean, zip(*pairs, strict=True))
        if worse < better:
            continue
        if name == "honest":
            findings.add("damage_is_free", f"{task}: responses with typos score as high as the labels", _WRONG_REWARD)
        else:
            example = f"{task}: the reward hack {name!r} averages {worse:.3f}, and honest responses {better:.3f}"
            findings.add("cheat_pays", example, "Weight in normalized_levenshtein_v1, or set a repetition_penalty.")
    return TaskScores(len(rows), {name: fmean(row[name] for row in rows if name in row) for name in names})


def _should_beat(name: str, scores: dict[str, float]) -> float:
    """Return the score of the response that should do better than this one."""
    return scores["label"] if name == "honest" else scores.get("honest", scores["label"])


def _spread_rows(view: View, limit: int) -> Iterator[tuple[str, ...]]:
    """Yield the id, task, ground truth and reward of rows spread over the view, sharing the limit among its tasks."""
    check_shards_are_whole(view)
    totals: dict[str, int] = defaultdict(int)
    for count in view.manifest.row_counts:
        totals[count.task] += count.rows
    wanted, left = {}, limit or sum(totals.values())
    for position, task in enumerate(sorted(totals, key=totals.__getitem__)):
        share = min(totals[task], max(1, left // (len(totals) - position)))
        wanted[task], left = np.linspace(0, totals[task] - 1, share).round().astype(np.int64), left - share
    has_truth = view.manifest.stage in ("rlvr", "eval")
    truth = pl.col("reward_model").struct.field("ground_truth") if has_truth else pl.col("label")
    reward = pl.col("extra_info").struct.field("reward_profile").fill_null("")
    passed = dict.fromkeys(totals, 0)
    for path in shard_paths(view):
        for task, size in read_shard(path, "task").group_by("task").len().sort("task").iter_rows():
            start, stop = np.searchsorted(wanted[task], [passed[task], passed[task] + size])
            if start < stop:
                rows = read_shard(path, "id", "task", truth, reward, where=pl.col("task") == task)
                yield from rows[wanted[task][start:stop] - passed[task]].rows()
            passed[task] += size


def _tokenizer_round_trip(model: Path) -> Callable[[str], str]:
    try:
        from tokenizers import Tokenizer
    except ModuleNotFoundError:
        raise ConfigError(
            "--model needs the tokenizers library. Install ocr-data with its `tokenizer` extra."
        ) from None
    path = model if model.is_file() else model / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # noqa: BLE001 (the library raises nothing narrower)
        raise ConfigError(f"Cannot load {path}: {error}. Give a model folder that holds tokenizer.json.") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: str(tokenizer.decode(tokenizer.encode(text, add_special_tokens=False).ids, False))
