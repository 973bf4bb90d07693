"""Tables for people and JSON for programs. Users' text is never read as markup."""

import logging
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.text import Text

from ocr_schema import terminal

stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


class WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(Text.assemble(("Warning: ", "yellow"), record.getMessage()), soft_wrap=True)


def print_error(message: str) -> None:
    stderr.print(Text.assemble(("Error: ", "bold red"), message), soft_wrap=True)


def print_line(line: str) -> None:
    stdout.print(line, soft_wrap=True)


def print_json(value: object) -> None:
    from pydantic_core import to_json

    print(to_json(value, indent=2).decode())


def print_table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    cells = [list(row) for row in rows]
    if not cells:
        return
    header = list(columns)
    figures = [at for at in range(len(header)) if any(isinstance(row[at], int | float) for row in cells)]
    terminal.print_table(stdout, [header, *([*map(_cell, row)] for row in cells)], figures, box=box.SIMPLE_HEAD)


def print_figures(rows: Sequence[Sequence[str]], *, labels: int = 2) -> None:
    """The first row is the header, and all columns after the labels are figures."""
    terminal.print_table(stdout, rows, range(labels, len(rows[0])))
    stdout.line()


def print_counts(**groups: Mapping[str, int]) -> None:
    """Print tallies such as `dropped={"blank_image": 3}`."""
    rows = [(group, reason, count) for group, counts in groups.items() for reason, count in counts.items()]
    print_table(["", "reason", "count"], rows)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
