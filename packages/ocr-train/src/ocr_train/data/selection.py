"""Which of its files' rows a dataset holds, and in what order. `check` and the datasets both go by this."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ocr_schema import StoreError, View

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class MixtureOrder:
    view: View
    places: Positions
    """For each place in an epoch, a row's position in the view's train split."""
    run_length: int
    """Each aligned run of this many places is of one task."""
    sha256: str

    @classmethod
    def of(cls, files: Sequence[Path]) -> Self | None:
        """Return the order if these files are the whole train split of a view that has one, and nothing else."""
        view = View.containing(files[0]) if files else None
        mixture = view.manifest.mixture if view else None
        if view is None or mixture is None:
            return None
        if [file.resolve() for file in files] != [file.resolve() for file in view.files("train")]:
            return None
        path = view.root / mixture.order.path
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != mixture.order.sha256:
            raise StoreError(f"{path}, the order of a mixture, is missing or damaged. Build or copy the view again.")
        return cls(view, np.load(BytesIO(content)), mixture.contiguous or 1, mixture.order.sha256)

    def without(self, dropped: Sequence[int]) -> Positions:
        """Return the order without these rows, its runs still whole.

        A task's later rows move up into the gaps, and its first rows fill its last run, so no other row is lost.
        """
        stays = ~np.isin(self.places, dropped)
        if self.run_length == 1 or stays.all():
            return self.places[stays]
        runs, stays = self.places.reshape(-1, self.run_length).copy(), stays.reshape(-1, self.run_length)
        tasks, is_filled = self._tasks_of(runs[:, 0]), np.zeros(len(runs), bool)
        for task in np.unique(tasks):
            slots = np.flatnonzero(tasks == task)
            rows = runs[slots][stays[slots]]
            slots = slots[: math.ceil(len(rows) / self.run_length)]
            runs[slots], is_filled[slots] = np.resize(rows, (len(slots), self.run_length)), True
        return np.ravel(runs[is_filled])

    def _tasks_of(self, rows: Positions) -> Positions:
        names = pa.concat_tables(pq.ParquetFile(file).read(["task"]) for file in self.view.files("train"))["task"]
        return np.asarray(names.take(rows).combine_chunks().dictionary_encode().indices, np.int64)


@dataclass(frozen=True)
class Selection:
    rows: Positions | range
    """Positions in the files put end to end."""
    run_length: int | None = None
    """Set if `rows` is a mixture's order, which may be shuffled only by whole runs of this length."""


def select_rows(files: Sequence[Path], total: int, max_samples: int, config: Any) -> Selection:
    """Apply a cap or a mixture, and leave out the dropped rows. `config` is VERL's `data` group."""
    listing = config.get("dropped_rows_file")
    dropped = positions_of(files, _read_dropped(Path(listing))) if listing else []
    order = MixtureOrder.of(files) if max_samples <= 0 else None
    if order:
        return Selection(order.without(dropped), order.run_length)
    # The cap comes first, as in the check, which measures only the rows under it.
    rows = capped_rows(total, max_samples, shuffle=config.get("shuffle", False), seed=config.get("seed"))
    return Selection(np.asarray(rows)[~np.isin(rows, dropped)] if dropped else rows)


def capped_rows(total: int, max_samples: int, *, shuffle: bool, seed: int | None) -> Positions | range:
    """Follow VERL's `max_samples` rule, in which -1 keeps all rows."""
    if not 0 < max_samples < total:
        return range(total)
    return np.random.default_rng(seed).choice(total, max_samples, replace=False) if shuffle else range(max_samples)


def positions_of(files: Sequence[Path], rows: Sequence[tuple[str, int]]) -> list[int]:
    """Turn rows that are named by file and number into positions. Those of other files are passed over."""
    if not rows:
        return []
    numbers_in = defaultdict(list)
    for name, number in rows:
        numbers_in[name].append(number)
    positions, start = [], 0
    for file in files:
        positions += [start + number for number in numbers_in[str(file)]]
        start += pq.read_metadata(file).num_rows
    return positions


def _read_dropped(listing: Path) -> list[tuple[str, int]]:
    return [(row["file"], row["row"]) for row in map(json.loads, listing.read_bytes().splitlines())]
