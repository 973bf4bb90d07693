"""A reviewer's decisions on labels, applied as a source is exported. The source's own files never change."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from ocr_data.sources.labels import NORMALISERS, canonical_label
from ocr_data.units.staging import RejectsTable
from ocr_rewards.formats import FormatError
from ocr_schema import TASKS, ConfigError, StoreError, ids, tables
from ocr_schema.stored import Stored, parse_stored

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_REMEDY = "Correct or remove that line, or save the file again from the page of `ocr-data audit`."
_RECORD_ID = re.compile(rf"({'|'.join(TASKS)}):([^:]+):(?:doc|page|region)_\2_([0-9a-f]{{16}})[0-9_]*")


class _Line(Stored):
    format_version: int = FORMAT_VERSION
    record_id: str
    image: str | None = None
    decision: Literal["keep", "correct", "drop"]
    label_before: str
    label: str | None = None


class Correction(NamedTuple):
    record_id: str
    decision: str
    label_before: str
    label: str | None
    place: str
    image: str | None
    """The name of the page's file. With `label_before`, it tells that the id still means what was reviewed."""


class Corrections:
    """Those of one source. A file may hold other sources' too, since a view has several."""

    def __init__(self, files: Sequence[Path], source_name: str) -> None:
        self._by_document: dict[str, dict[tuple[str, str], Correction]] = {}
        for file in files:
            sources = set()
            for place, line in _lines(file):
                if not (match := _RECORD_ID.fullmatch(line.record_id)):
                    raise ConfigError(f"{file.parent}/{place}: {line.record_id!r} is no record's id. {_REMEDY}")
                sources.add(match[2])
                if match[2] == source_name:
                    label = _new_label(line, match[1], f"{file.parent}/{place}")
                    correction = Correction(line.record_id, line.decision, line.label_before, label, place, line.image)
                    # The last decision on a label wins.
                    self._by_document.setdefault(match[3], {})[line.record_id, line.label_before] = correction
            if source_name not in sources:
                held = ", ".join(sorted(sources)) or "no source"
                logger.warning("%s changes nothing in %s: its decisions are for %s.", file, source_name, held)

    def of(self, sample_ids: Iterable[str]) -> tuple[Correction, ...]:
        return tuple(one for key in self._keys(sample_ids) for one in self._by_document[key].values())

    def not_of(self, sample_ids: Iterable[str]) -> list[str]:
        strays = self._by_document.keys() - set(self._keys(sample_ids))
        return [
            _not_applied(one, "is no longer in the source")
            for key in sorted(strays)
            for one in self._by_document[key].values()
        ]

    def _keys(self, sample_ids: Iterable[str]) -> Iterator[str]:
        keys = (ids.short_hash(id_.encode(errors="replace").decode()) for id_ in sample_ids if self._by_document)
        return (key for key in keys if key in self._by_document)


def reviewed_label(record: Mapping[str, Any]) -> str:
    """Return the text that a decision on this record is about."""
    label = record["target"][tables.TARGET_FIELDS[record["task"]]]
    return json.dumps(label) if isinstance(label, list) else label or ""


def apply_corrections(
    part: dict[str, pa.Table], corrections: Sequence[Correction], rejects: RejectsTable, repairs: Counter[str]
) -> list[str]:
    """Change the part's tables, add the table `corrections`, and return why each of the others was not applied."""
    if not corrections:
        return []
    assets = part.get("assets", tables.canonical_schema("assets").empty_table())
    images = {
        asset["asset_id"]: PurePath(asset["path"]).name for asset in assets.select(["asset_id", "path"]).to_pylist()
    }
    tasks = {one.record_id.partition(":")[0] for one in corrections} & part.keys()
    records = {record["record_id"]: record for task in sorted(tasks) for record in part[task].to_pylist()}
    applied, unapplied = [], []
    for one in corrections:
        if (record := records.get(one.record_id)) is None:
            unapplied.append(_not_applied(one, "is no longer in the source, or was dropped"))
        elif one.image not in (None, images.get(record["image_asset_id"])):
            unapplied.append(_not_applied(one, f"is now of another image than {one.image}"))
        elif reviewed_label(record) != one.label_before:
            unapplied.append(_not_applied(one, "has another label than the one that was reviewed"))
        else:
            _apply(one, records, rejects, repairs)
            applied.append(one._replace(label=one.label and reviewed_label(record)))
    for task in tasks:
        part[task] = pa.Table.from_pylist([one for one in records.values() if one["task"] == task], part[task].schema)
        if not part[task].num_rows:
            del part[task]
    if applied:
        part["corrections"] = pa.Table.from_pylist(
            [one._asdict() for one in applied], tables.canonical_schema("corrections")
        )
    return unapplied


def _apply(one: Correction, records: dict[str, dict[str, Any]], rejects: RejectsTable, repairs: Counter[str]) -> None:
    record = records[one.record_id]
    if one.decision == "drop":
        del records[one.record_id]
        rejects.add("dropped_in_review", {"canonical_record_id": one.record_id, "detail": one.place})
        return
    if one.decision == "correct":
        tidy = NORMALISERS.get(record["category"], str.strip) if record["task"] == "text" else str.strip
        record["target"][tables.TARGET_FIELDS[record["task"]]] = tidy(one.label or "")
    if record["agreement"] is not None:
        record["agreement"] = 1.0  # or a view that filters by it would leave out what a person has confirmed
    repairs["corrected_in_review" if one.decision == "correct" else "kept_in_review"] += 1


def _not_applied(one: Correction, cause: str) -> str:
    return f"{one.place}: {one.record_id} {cause}."


def _lines(file: Path) -> Iterator[tuple[str, _Line]]:
    try:
        with file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if line.removeprefix(b"\xef\xbb\xbf").strip():
                    place = f"{file.name}, line {number}"
                    yield place, parse_stored(_Line, line, f"{file.parent}/{place},", remedy=_REMEDY)
    except OSError as error:
        raise StoreError(f"corrections: cannot read {file}: {error.strerror}. Correct the source config.") from None


def _new_label(line: _Line, task: str, place: str) -> str | None:
    if line.decision != "correct":
        if line.label not in (None, line.label_before):
            raise ConfigError(f"{place} has a new label, and its decision is `{line.decision}`. Write `correct`.")
        return None
    if task in ("layout", "question"):
        raise ConfigError(f"{place}: a {task} can be kept or dropped, but not corrected. {_REMEDY}")
    try:
        if label := canonical_label(task, line.label or ""):
            # The spaces at the ends of a text are left for its category to judge, since those of code count.
            return (line.label or "").replace("\r\n", "\n") if task == "text" else label
    except FormatError as error:
        raise ConfigError(f"{place}: {error} {_REMEDY}") from None
    raise ConfigError(f"{place} corrects a label to nothing. Give it a `label`, or write `drop`.")
