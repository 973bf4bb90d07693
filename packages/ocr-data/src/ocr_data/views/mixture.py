"""Mix a view's training rows by weight, as an order of positions. No row is copied."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ocr_data.units.staging import Staging
from ocr_data.views.folders import read_shard
from ocr_data.views.selection.records import Selection
from ocr_schema import ConfigError
from ocr_schema.configs import TaskMixture, did_you_mean
from ocr_schema.manifests import Mixture, MixturePart, StoredFile

logger = logging.getLogger(__name__)

MAX_PLACES = 200_000_000
_SHARE_TOLERANCE = 0.01

Positions = NDArray[np.int64]
Kind = tuple[str, str]
"""The name that the weights know a row by, and its task."""


def check_patterns_match(mixture: TaskMixture, names: Collection[str]) -> None:
    taken = {_part_of(mixture, name) for name in names}
    for pattern, weight in mixture.weights.items():
        if weight and pattern not in taken:
            hint = "" if mixture.groups else " `by` chooses between task and source."
            raise ConfigError(
                f"task_mixture: {pattern!r} is left with no {mixture.kind} that has training rows. "
                f"{did_you_mean(pattern, names)}{hint}"
            )


def positions_by_kind(mixture: TaskMixture, rows: pl.DataFrame, selection: Selection) -> dict[Kind, Positions]:
    """Return the positions of some training rows of one unit, which have a `task` and a `record_id`."""
    named = rows.lazy().with_row_index()
    if mixture.groups:
        named = named.join(selection.groups(mixture.groups), on="record_id", how="left").sort("index")
    else:
        named = named.with_columns(group=pl.col("task") if mixture.by == "task" else pl.lit(selection.source_name))
    kinds = named.group_by("group", "task", maintain_order=True).agg(pl.col("index").cast(pl.Int64)).collect()
    return {kind: index.to_numpy() for kind, index in zip(kinds.drop("index").rows(), kinds["index"], strict=True)}


def mixture_parts(mixture: TaskMixture, counts: Mapping[Kind, int]) -> tuple[MixturePart, ...]:
    """Work out how many places of an epoch each part fills."""
    if not counts:
        raise ConfigError("task_mixture orders the train split, which has no rows. Remove it, or change split_policy.")
    check_patterns_match(mixture, {name for name, _ in counts})
    sizes: dict[str, Counter[str]] = {pattern: Counter() for pattern in mixture.weights}
    for (name, task), rows in counts.items():
        if (pattern := _part_of(mixture, name)) is None:
            raise ConfigError(f"task_mixture gives {name} no weight. Add one; 0 leaves it out of training.")
        sizes[pattern][task] += rows
    run, total_weight = mixture.contiguous or 1, sum(mixture.weights.values())
    shares = {pattern: weight / total_weight for pattern, weight in mixture.weights.items()}
    epochs = [
        sum(_num_runs(rows, mixture) for rows in sizes[pattern].values()) / share
        for pattern, share in shares.items()
        if share
    ]
    num_runs = min(epochs) if mixture.stop == "first_exhausted" else max(epochs)
    if num_runs * run > MAX_PLACES:
        raise ConfigError(
            f"task_mixture would make an epoch of {num_runs * run:,.0f} rows, over the limit of {MAX_PLACES:,}. "
            "Raise the smallest weight, or set `stop: first_exhausted`."
        )
    parts = tuple(
        MixturePart(name=pattern, weight=share, rows=sizes[pattern].total(), drawn=run * round(num_runs * share))
        for pattern, share in shares.items()
    )
    if not (places := sum(part.drawn for part in parts)):
        raise ConfigError(f"task_mixture: a part has too few rows for a run of {run}. Lower `contiguous`.")
    if off := [part.name for part in parts if abs(part.drawn / places - part.weight) > _SHARE_TOLERANCE]:
        logger.warning("An epoch is too short to give %s its share within 1%%.", ", ".join(off))
    return parts


def write_order(mixture: TaskMixture, shards: Iterable[tuple[StoredFile, Selection]], staging: Staging) -> Mixture:
    """Stage the order of one epoch. Every stretch of it has about the right shares."""
    counts, start = Counter[Kind](), 0
    by_part_and_task: dict[str | None, dict[str, list[Positions]]] = defaultdict(dict)
    for shard, selection in shards:
        rows = read_shard(staging.current_path(shard), "task", pl.col("canonical_record_id").alias("record_id"))
        for (name, task), positions in positions_by_kind(mixture, rows, selection).items():
            counts[name, task] += len(positions)
            by_part_and_task[_part_of(mixture, name)].setdefault(task, []).append(start + positions)
        start += shard.rows
    parts, random = mixture_parts(mixture, counts), np.random.default_rng(mixture.seed)
    runs = []
    for part in parts:
        if part.drawn:
            by_task = [np.concatenate(pieces) for pieces in by_part_and_task[part.name].values()]
            runs.append(_draw(by_task, part.drawn, mixture, random))
    moments = np.concatenate([(np.arange(len(own)) + random.random(len(own))) / len(own) for own in runs])
    order = np.concatenate(runs)[np.argsort(moments, kind="stable")].ravel()
    written = staging.new_file()
    with written.open("wb") as file:
        np.save(file, order.astype("<i8", copy=False))
    stored = staging.keep(written, stem="order/part-train", suffix=".npy", rows=len(order))
    return Mixture(order=stored, contiguous=mixture.contiguous, parts=parts)


def _part_of(mixture: TaskMixture, name: str) -> str | None:
    """A name's own weight comes first, and then that of the first pattern which matches it."""
    if name in mixture.weights:
        return name
    return next((pattern for pattern in mixture.weights if fnmatchcase(name, pattern)), None)


def _num_runs(rows: int, mixture: TaskMixture) -> int:
    """A last short run is left out where no row may repeat, and filled up where every row must be seen."""
    run = mixture.contiguous or 1
    return rows // run if mixture.stop == "first_exhausted" else math.ceil(rows / run)


def _draw(by_task: list[Positions], places: int, mixture: TaskMixture, random: np.random.Generator) -> Positions:
    """Return a part's runs, one to a line, going through all of its rows before any comes again."""
    run = mixture.contiguous or 1
    num_passes = math.ceil(places / (run * sum(_num_runs(len(rows), mixture) for rows in by_task)))
    passes = []
    for rows in by_task:
        shuffled = random.permuted(np.tile(rows, (num_passes, 1)), axis=1)
        filled = shuffled.take(np.arange(run * _num_runs(len(rows), mixture)), axis=1, mode="wrap")
        passes.append(filled.reshape(num_passes, -1, run))
    runs = np.concatenate(passes, axis=1)
    mixed = random.permuted(np.tile(np.arange(runs.shape[1]), (num_passes, 1)), axis=1)
    return np.take_along_axis(runs, mixed[..., None], axis=1).reshape(-1, run)[: places // run]
