"""Write a table whose cells state their own row and column."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from ocr_data.sources.placement import Block
from ocr_rewards.formats.table import MAX_SLOTS, Cell, Table, write_html


class PlacedCell(NamedTuple):
    row: int
    column: int
    rowspan: int
    colspan: int
    text: str


def with_cells(block: Block, cells: Sequence[PlacedCell]) -> Block:
    """A slot that no cell covers is an empty cell, so that no cell moves."""
    height = max(cell.row + cell.rowspan for cell in cells)
    width = max(cell.column + cell.colspan for cell in cells)
    if height * width > MAX_SLOTS:
        return replace(block, fault="table_too_large")
    free = set(product(range(height), range(width)))
    rows: list[list[Cell]] = [[] for _ in range(height)]
    for row, column, rowspan, colspan, text in dict.fromkeys(cells):
        is_sound = min(row, column) >= 0 and min(rowspan, colspan) > 0
        slots = set(product(range(row, row + rowspan), range(column, column + colspan))) if is_sound else set()
        if not (slots and slots <= free):
            return replace(block, fault="overlapping_spans")
        free -= slots
        rows[row].append(Cell(text, column, rowspan, colspan))
    for row, column in free:
        rows[row].append(Cell("", column))
    table = Table(tuple(tuple(sorted(row, key=lambda cell: cell.column)) for row in rows))
    return replace(block, content=write_html(table))
