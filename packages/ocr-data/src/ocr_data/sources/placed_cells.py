"""Write a table whose cells state their own row and column."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from ocr_rewards.formats import FormatError
from ocr_rewards.formats.table import MAX_SLOTS, Cell, Table, write_html


class PlacedCell(NamedTuple):
    row: int
    column: int
    rowspan: int
    colspan: int
    text: str


def table_of(cells: Sequence[PlacedCell]) -> str:
    """A slot that no cell covers is an empty cell, so that no cell moves."""
    height = max(cell.row + cell.rowspan for cell in cells)
    width = max(cell.column + cell.colspan for cell in cells)
    if height * width > MAX_SLOTS:
        raise FormatError("table_too_large", f"The table is over the limit of {MAX_SLOTS:,} slots.")
    free = set(product(range(height), range(width)))
    rows: list[list[Cell]] = [[] for _ in range(height)]
    for row, column, rowspan, colspan, text in dict.fromkeys(cells):
        is_sound = min(row, column) >= 0 and min(rowspan, colspan) > 0
        slots = set(product(range(row, row + rowspan), range(column, column + colspan))) if is_sound else set()
        if not (slots and slots <= free):
            raise FormatError("overlapping_spans", f"The cell at row {row + 1}, column {column + 1} has no room.")
        free -= slots
        rows[row].append(Cell(text, column, rowspan, colspan))
    for row, column in free:
        rows[row].append(Cell("", column))
    return write_html(Table(tuple(tuple(sorted(row, key=lambda cell: cell.column)) for row in rows)))
