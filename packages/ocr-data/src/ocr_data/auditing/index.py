"""An audit's responses and suspicious rows, on disk, so that its memory does not grow with the view."""

import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from heapq import nsmallest
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ocr_data.auditing.evidence import Case, Finding, folded
from ocr_data.predictions import answered_twice, prediction_lines
from ocr_rewards import levenshtein_similarity

_SHINGLE_LENGTH, _SHINGLES = 6, 12
_ROWS_FOR_A_SHINGLE, _CANDIDATES = 20, 5
_LEAST_FIT, _LEAST_GAIN = 0.55, 0.2
_NEIGHBOURS = 2
_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE answers (id TEXT, reader INT, sample INT, text TEXT, PRIMARY KEY (id, reader, sample)) WITHOUT ROWID;
    CREATE TABLE rows (number INTEGER PRIMARY KEY, suspicion REAL, fit REAL, label TEXT, packed BLOB);
    CREATE TABLE shingles (hash INT, number INT);
    CREATE TABLE links (number INTEGER PRIMARY KEY, other INT, fit REAL);
"""


class RowLocation(NamedTuple):
    id: str
    record_id: str
    shard: str
    row_group: int
    position: int


class FlaggedRow(NamedTuple):
    place: RowLocation
    case: Case
    reasons: dict[str, float]
    other_id: str | None = None


_unpack = msgspec.msgpack.Decoder(FlaggedRow).decode


class AuditIndex:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a temporary file, which not even kill -9 leaves behind
        self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    def add_answers(self, reader: int, file: Path) -> int:
        """Return how many rows the file answers. A cut-off response is left out, since it would blame a whole label."""
        for place, row_id, sample, (text, finish_reason, error) in prediction_lines(file):
            if not error and finish_reason != "length":
                try:
                    self._database.execute("INSERT INTO answers VALUES (?, ?, ?, ?)", (row_id, reader, sample, text))
                except sqlite3.IntegrityError:
                    raise answered_twice(file, place, row_id) from None
        return int(self._one("SELECT count(DISTINCT id) FROM answers WHERE reader = ?", reader))

    def answers(self, row_id: str) -> dict[int, str]:
        """Return each reader's first sample."""
        return dict(
            self._database.execute(
                "SELECT reader, text FROM answers WHERE id = ? ORDER BY reader, sample DESC", (row_id,)
            )
        )

    def add_rows(self, rows: Iterable[tuple[int, RowLocation, Case, Finding]]) -> None:
        for number, place, case, finding in rows:
            reasons, fit = finding
            label = folded(case.label) if finding.is_misfit and case.task != "layout" else None
            suspicion, packed = max(reasons.values(), default=0), msgspec.msgpack.encode((place, case, reasons))
            self._database.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", (number, suspicion, fit, label, packed))
            self._database.executemany(
                "INSERT INTO shingles VALUES (?, ?)", ((own, number) for own in _shingles(label or ""))
            )

    def link_misplaced_labels(self) -> None:
        """For each row whose responses do not fit its label, look for the label that they do fit."""
        self._database.execute("CREATE INDEX by_hash ON shingles (hash, number)")
        for number, fit, packed in self._database.execute("SELECT number, fit, packed FROM rows WHERE label NOT NULL"):
            answers = [folded(answer) for answer in _unpack(packed).case.answers.values()]
            near = {*range(number - _NEIGHBOURS, number + _NEIGHBOURS + 1), *self._sharing_shingles(answers)} - {number}
            query = f"SELECT number, label FROM rows WHERE label NOT NULL AND number IN ({','.join(map(str, near))})"
            fits = [
                (levenshtein_similarity(answer, label), -abs(other - number), other, label)
                for other, label in self._database.execute(query)
                for answer in answers
                if len(label) >= _SHINGLE_LENGTH or answer == label
            ]
            best, _, other, label = max(fits, default=(0, 0, 0, ""))
            # A label that many rows have, such as a common word, says nothing of where it came from.
            is_rare = len({one[2] for one in fits if one[3] == label}) == 1
            if is_rare and best >= max(_LEAST_FIT, fit + _LEAST_GAIN):
                self._database.execute("INSERT INTO links VALUES (?, ?, ?)", (number, other, best))
        self._database.executescript("""
            CREATE INDEX by_other ON links (other);
            UPDATE rows SET suspicion = max(suspicion, coalesce(
                (SELECT (1 + max(fit)) / 2 FROM links WHERE links.number = rows.number OR other = rows.number), 0
            ));
        """)

    def count_suspects(self) -> int:
        return int(self._one("SELECT count(*) FROM rows WHERE suspicion > 0"))

    def count_hard_images(self) -> int:
        return int(self._one("SELECT count(*) FROM rows WHERE suspicion = 0"))

    def worst(self, count: int) -> Iterator[FlaggedRow]:
        query = "SELECT number, packed FROM rows WHERE suspicion > 0 ORDER BY suspicion DESC, number LIMIT ?"
        for number, packed in self._database.execute(query, (count,)):
            yield self._with_links(number, _unpack(packed))

    def _with_links(self, number: int, row: FlaggedRow) -> FlaggedRow:
        onward, inward = self._link("number", number), self._link("other", number)
        if not (link := onward or inward):
            return row
        start, end, _ = link
        further = self._link("number", end)
        if further and further[1] == start:
            reason = "swapped"
        else:
            reason = "shifted" if further or self._link("other", start) else "fits_another_row"
        other = _unpack(self._one("SELECT packed FROM rows WHERE number = ?", end if onward else start))
        strength = (1 + max(one[2] for one in (onward, inward) if one)) / 2
        return row._replace(reasons={reason: strength} | row.reasons, other_id=other.place.id)

    def _link(self, column: str, number: int) -> tuple[int, int, float] | None:
        query = f"SELECT * FROM links WHERE {column} = ? ORDER BY fit DESC, number LIMIT 1"
        return next(self._database.execute(query, (number,)), None)

    def _sharing_shingles(self, answers: Sequence[str]) -> list[int]:
        shared = Counter[int]()
        for shingle in sorted({own for answer in answers for own in _shingles(answer)}):
            found = self._database.execute(
                "SELECT number FROM shingles WHERE hash = ? LIMIT ?", (shingle, _ROWS_FOR_A_SHINGLE)
            )
            shared.update(number for (number,) in found)
        return [number for number, _ in shared.most_common(_CANDIDATES)]

    def _one(self, query: str, *values: object) -> Any:
        return self._database.execute(query, values).fetchone()[0]


def _shingles(text: str) -> list[int]:
    """Return the lowest hashes of its stretches, which two texts that are alike mostly share."""
    starts = range(max(len(text) - _SHINGLE_LENGTH + 1, bool(text)))
    return nsmallest(_SHINGLES, {zlib.crc32(text[at : at + _SHINGLE_LENGTH].encode()) for at in starts})
