"""The grid that every table format reads into and writes from."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

from ocr_rewards.formats.errors import FormatError

MAX_SLOTS = 100_000
"""The most rows times columns that a grid may have."""

Header = Literal["column", "row"]


class Cell(NamedTuple):
    """A cell's raw text (`&`, not `&amp;`), the column it starts in, and its spans."""

    text: str
    column: int
    rowspan: int = 1
    colspan: int = 1


@dataclass(frozen=True, slots=True)
class Table:
    """A rectangle that its cells cover exactly once."""

    rows: tuple[tuple[Cell, ...], ...]
    """The cells that start in each row, from left to right."""
    _: KW_ONLY
    padded: bool = field(default=False, compare=False)
    """Short rows were filled with empty cells."""
    has_images: bool = field(default=False, compare=False)
    """A cell held a picture, which its text leaves out."""
    headers: Mapping[tuple[int, int], Header] = field(default_factory=dict, compare=False)
    """What each header cell heads, by its row and its place among that row's cells."""

    @property
    def num_columns(self) -> int:
        return sum(cell.colspan for cell in self.rows[0])


Written = tuple[str, int, int]
"""A cell as it was written, before it has a column: text, rowspan, colspan."""


@dataclass(slots=True)
class Scan:
    """What a format found in any text. Rewards score it as it is; labels go on to `lay_out`."""

    rows: list[list[Written]] = field(default_factory=list)
    outside: str = ""
    """The text that is in no cell of the first table."""
    fault: FormatError | None = None
    """The first thing that makes the text unfit as a label."""
    has_images: bool = False
    headers: dict[tuple[int, int], Header] = field(default_factory=dict)

    def note(self, reason: str, message: str) -> None:
        self.fault = self.fault or FormatError(reason, message)


def lay_out(scan: Scan) -> Table:
    """Give each cell its column and fill the holes. A cell is never moved to make it fit."""
    if scan.fault:
        raise scan.fault
    if not any(scan.rows):
        raise FormatError("no_table", "The text holds no table with a cell in it. Fix or drop this label.")
    if scan.outside:
        raise FormatError(
            "text_outside_cells",
            f"{scan.outside[:60]!r} is in no cell, and a grid holds only cells. Move it into one, or remove it.",
        )
    rows, width, num_covered = _place(scan.rows)
    padded = num_covered < len(rows) * width
    if padded:
        _fill_holes(rows, width)
    return Table(tuple(map(tuple, rows)), padded=padded, has_images=scan.has_images, headers=scan.headers)


def _place(written: list[list[Written]]) -> tuple[list[list[Cell]], int, int]:
    """Return the placed rows, the number of columns, and the number of slots covered."""
    height, num_covered = len(written), 0
    rows: list[list[Cell]] = []
    free_from: list[int] = []  # the first free row of each column
    for top, cells in enumerate(written):
        row, column = [], 0
        for text, rowspan, colspan in cells:
            while column < len(free_from) and free_from[column] > top:
                column += 1
            end = column + colspan
            if end > len(free_from):
                if end * height > MAX_SLOTS:
                    raise FormatError(
                        "table_too_large",
                        f"The table has {height:,} rows and at least {end:,} columns, over the limit of "
                        f"{MAX_SLOTS:,} slots. Check the spans in row {top + 1}, or split the table.",
                    )
                free_from += [0] * (end - len(free_from))
            if rowspan == colspan == 1:
                free_from[column] = top + 1
            elif max(free_from[column:end]) > top:
                raise FormatError(
                    "overlapping_spans",
                    f"The cell at row {top + 1}, column {column + 1} runs into one from above. Correct their spans.",
                )
            else:
                rowspan = min(rowspan, height - top)  # as a browser draws it
                free_from[column:end] = [top + rowspan] * colspan
            row.append(Cell(text, column, rowspan, colspan))
            num_covered += rowspan * colspan
            column = end
        rows.append(row)
    return rows, len(free_from), num_covered


def _fill_holes(rows: list[list[Cell]], width: int) -> None:
    free_from = [0] * width
    for top, row in enumerate(rows):
        for _, column, rowspan, colspan in row:
            free_from[column : column + colspan] = [top + rowspan] * colspan
        # Cells take the leftmost free slots, so every hole lies to their right.
        row += [Cell("", column) for column, free in enumerate(free_from) if free <= top]
