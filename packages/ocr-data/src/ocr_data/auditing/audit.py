"""`audit`: go through a view once, rank its suspicious labels, and write the page for their review."""

import logging
import math
import sqlite3
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ocr_data.auditing.evidence import Case, Finding, examine
from ocr_data.auditing.index import AuditIndex, FlaggedRow, RowLocation
from ocr_data.auditing.review import REASONS, reviewed_records, write_review
from ocr_data.errors import DataError
from ocr_data.predictions import predictions_file, warn_of_other_inputs
from ocr_data.units.workers import Workers, map_units
from ocr_data.views.folders import check_shards_are_whole, locked_view, open_shard, shard_paths
from ocr_data.views.rows.recipe import CHECKS_REWARD
from ocr_rewards import MAX_CHARACTERS
from ocr_rewards.evaluation import canonical_form
from ocr_schema import ConfigError, DataRoots, View

logger = logging.getLogger(__name__)

MAX_SUSPECTS = 10_000

_ROWS_PER_UNIT = 2000
_COLUMNS = ("id", "canonical_record_id", "task", "source_name", "document_id", "label", "image_sizes")
_FORMAT_COLUMNS = ("target_format", "extra_info.reward_profile")

_AnsweredRow = tuple[int, RowLocation, dict[str, Any], dict[str, str]]


@dataclass(frozen=True)
class Suspect:
    id: str
    canonical_record_id: str
    task: str
    source_name: str
    suspicion: float
    """From 0 to 1. It ranks, and is no probability."""
    reason: str
    reasons: tuple[str, ...]
    """All that apply, the most telling first."""
    other_id: str | None
    """The row that its label, or its image, belongs with."""
    label: str
    answers: dict[str, str]
    """By reader. Like the label, they are in canonical form."""


@dataclass(frozen=True)
class Audit:
    view: str
    rows: int
    """Those that were examined."""
    passed_over: dict[str, int]
    answered: dict[str, int]
    """How many of the rows each reader answers."""
    hard_images: int
    """The readers fit neither the label nor each other."""
    doubted: int
    """How many labels look suspicious. `suspects` holds the worst."""
    suspects: tuple[Suspect, ...]
    review_file: Path


def audit(
    view: str | Path,
    predictions: Sequence[Path] = (),
    *,
    split: str | None = None,
    top: int = 500,
    review: Path | None = None,
    roots: DataRoots | None = None,
    workers: Workers | None = None,
) -> Audit:
    """Rank the labels of a view that are most likely wrong, and write a page on which a person decides on each.

    Each of `predictions` is one reader's responses, as `score_predictions` takes them. With none, only the labels' own
    form and length can speak against them. The page goes to `review`, or else to `<name>.review.html`.
    """
    files = _by_reader([predictions] if isinstance(predictions, str | Path) else predictions)
    if not 0 < top <= MAX_SUSPECTS:
        raise ConfigError(f"--top is {top:,}. Give from 1 to {MAX_SUSPECTS:,}, and audit again after the review.")
    if review and (Path(review).is_dir() or Path(review).suffix.lower() not in (".html", ".htm")):
        raise ConfigError(f"--review is {review}. Give a file whose name ends in .html.")
    try:
        with locked_view(view, roots) as opened, closing(AuditIndex()) as index:
            path = Path(review or f"{opened.manifest.name}.review.html").absolute()
            return _audit(opened, split, files, index, top, path, workers or Workers())
    except sqlite3.OperationalError as error:
        raise DataError(f"Cannot index the responses: {error}. Point TMPDIR at a disk with room for them.") from None


def _audit(
    view: View, split: str | None, files: dict[str, Path], index: AuditIndex, top: int, review: Path, workers: Workers
) -> Audit:
    check_shards_are_whole(view)
    shards = view.files(split) if split else shard_paths(view)
    given = {}
    for reader, (name, file) in enumerate(files.items()):
        warn_of_other_inputs(file, view.manifest.fingerprint)
        given[name] = index.add_answers(reader, file)
    passed_over, answered, names = Counter[str](), Counter[str](), list(files)

    def rows(reviewed: Container[str]) -> Iterator[_AnsweredRow]:
        for number, (place, row) in enumerate(_rows_of(shards)):
            answers = {names[reader]: text for reader, text in index.answers(place.id).items()} if files else {}
            answered.update(answers.keys())
            if reason := _why_passed_over(row, reviewed):
                passed_over[reason] += 1
            else:
                yield number, place, row, answers

    total = view.manifest.split_counts[split] if split else sum(view.manifest.split_counts.values())
    waiting = rows(reviewed_records(view))
    units = iter(lambda: list(islice(waiting, _ROWS_PER_UNIT)), [])
    for suspicious in map_units(workers, _examine_unit, units, total=math.ceil(total / _ROWS_PER_UNIT), step="audit"):
        index.add_rows(suspicious)
    for name, file in files.items():
        if not given[name]:
            raise DataError(f"{file} has no whole response: each failed or was cut off. Predict with more tokens.")
        if not answered[name]:
            raise DataError(f"{file} has no whole response to a row of {view.root}. Give the view that was predicted.")
        if not split and given[name] > answered[name]:
            logger.warning("%s answers %s ids that are not in the view.", file, f"{given[name] - answered[name]:,}")
    index.link_misplaced_labels()
    worst = list(index.worst(top))
    write_review(review, view, worst)
    examined = total - passed_over.total()
    counts = index.count_hard_images(), index.count_suspects()
    return Audit(
        view.manifest.name, examined, dict(passed_over), dict(answered), *counts, tuple(map(_suspect, worst)), review
    )


def _by_reader(predictions: Sequence[str | Path]) -> dict[str, Path]:
    files = [predictions_file(Path(path)) for path in predictions]
    if len({file.resolve() for file in files}) < len(files):
        raise ConfigError("--predictions names one file twice, and a reader always agrees with itself. Name it once.")
    names = [Path(path).resolve().name if Path(path).is_dir() else Path(path).stem for path in predictions]
    return dict(zip(names if len(set(names)) == len(names) else map(str, files), files, strict=True))


def _rows_of(shards: Sequence[Path]) -> Iterator[tuple[RowLocation, dict[str, Any]]]:
    for path in shards:
        with open_shard(path) as shard:
            for group in range(shard.num_row_groups):
                for position, row in enumerate(shard.read_row_group(group, [*_COLUMNS, *_FORMAT_COLUMNS]).to_pylist()):
                    yield RowLocation(row["id"], row["canonical_record_id"], str(path), group, position), row


def _why_passed_over(row: dict[str, Any], reviewed: Container[str]) -> str | None:
    if row["canonical_record_id"] in reviewed:
        return "reviewed"
    has_only_checks = not row["label"] and CHECKS_REWARD in row["extra_info"]["reward_profile"]
    return "no_transcript" if row["task"] == "question" or has_only_checks else None


def _examine_unit(rows: list[_AnsweredRow]) -> list[tuple[int, RowLocation, Case, Finding]]:
    cases = [
        Case(
            row["task"],
            row["source_name"],
            row["document_id"],
            next(((size["width"], size["height"]) for size in row["image_sizes"]), None),
            canonical_form(row, row["label"]).text,
            {name: canonical_form(row, answer[:MAX_CHARACTERS]).text for name, answer in answers.items()},
        )
        for _, _, row, answers in rows
    ]
    return [
        (number, place, case, finding)
        for (number, place, _, _), case, finding in zip(rows, cases, examine(cases), strict=True)
        if finding.reasons or finding.is_misfit
    ]


def _suspect(row: FlaggedRow) -> Suspect:
    place, case, strengths, other_id = row
    about = place.id, place.record_id, case.task, case.source_name, round(max(strengths.values()), 4)
    reasons = tuple(name for name in REASONS if name in strengths)
    return Suspect(*about, reasons[0], reasons, other_id, case.label, case.answers)
