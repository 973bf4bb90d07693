"""Print a table so that no figure in it is cut off or broken, however narrow the terminal is."""

from collections.abc import Container, Sequence
from itertools import zip_longest

from rich.box import Box
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segments
from rich.table import Column, Table

__all__ = ["print_table"]

_NARROWEST_LABEL = 12
_GAP = 3


def print_table(
    console: Console,
    rows: Sequence[Sequence[str]],
    figures: Container[int],
    *,
    box: Box | None = None,
    styles: Sequence[str | None] = (),
) -> None:
    """The first row is the header. The columns of figures that do not fit go into further tables, with the others."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def width_of(columns: Sequence[int]) -> int:
        least = (widths[at] if at in figures else min(widths[at], _NARROWEST_LABEL) for at in columns)
        return sum(least) + _GAP * len(columns) + 1

    room = console.width if console.is_terminal else sum(widths) + _GAP * len(widths) + 1
    labels = [at for at in range(len(widths)) if at not in figures]
    parts = [list(labels)]
    for at in (at for at in range(len(widths)) if at in figures):
        if parts[-1] != labels and width_of([*parts[-1], at]) > room:
            parts.append(list(labels))
        parts[-1].append(at)
    for number, part in enumerate(map(sorted, parts)):
        columns = (
            Column(rows[0][at], justify="right", no_wrap=True)
            if at in figures
            else Column(rows[0][at], overflow="fold")
            for at in part
        )
        table = Table(*columns, box=box, pad_edge=box is not None)
        for row, style in zip_longest(rows[1:], styles):
            table.add_row(*(row[at] for at in part), style=style)
        options = console.options.update_width(max(room, width_of(part)))
        console.line(number > 0)
        console.print(Segments(console.render(table, options)), crop=False)
