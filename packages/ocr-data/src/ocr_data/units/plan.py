"""Cut a source's samples into units. The saved plan only grows, so a new sample never moves an old one."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ocr_schema import FORMAT_VERSION
from ocr_schema.disk import write_atomically

_MAX_STRIDE = 16


def plan_units(
    plan_file: Path, sample_ids: Sequence[str], estimate_rows: Callable[[str], int], rows_per_unit: int
) -> dict[str, list[str]]:
    """Return the samples of each unit that has any, by the unit's name."""
    header = json.dumps({"format_version": FORMAT_VERSION, "rows_per_unit": rows_per_unit})
    lines = plan_file.read_text().splitlines() if plan_file.exists() else []
    if lines[:1] != [header] or not lines[-1].endswith('"]'):
        lines = [header]
    unplanned = {sample_id: sample_id for sample_id in sample_ids}
    units = [[unplanned.pop(sample) for sample in json.loads(line) if sample in unplanned] for line in lines[1:]]
    if new_units := list(_cut(list(unplanned), estimate_rows, rows_per_unit)):
        write_atomically(plan_file, "\n".join([*lines, *map(json.dumps, new_units)]).encode())
    return {f"{number:05d}": samples for number, samples in enumerate(units + new_units) if samples}


def _cut(sample_ids: list[str], estimate_rows: Callable[[str], int], rows_per_unit: int) -> Iterator[list[str]]:
    # The driver does this alone, so in a large source each estimate stands for its neighbours too.
    stride = min(_MAX_STRIDE, 1 + len(sample_ids) // 100)
    unit: list[str] = []
    rows = estimate = 0
    for position, sample_id in enumerate(sample_ids):
        if position % stride == 0:
            estimate = max(1, estimate_rows(sample_id))
        unit.append(sample_id)
        rows += estimate
        if rows >= rows_per_unit:
            yield unit
            unit, rows = [], 0
    if unit:
        yield unit
