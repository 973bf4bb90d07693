"""What the commands share: two options, tables on stdout, and progress in bytes on stderr."""

import json
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console, RenderableType
from rich.filesize import decimal
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from ocr_schema.terminal import print_table

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Metric = Annotated[
    str | None,
    typer.Option(help="What `best` goes by: KEY, min:KEY or max:KEY.", show_default="the validation reward or loss"),
]

_SECONDS_BETWEEN_LINES = 10


def say(what: RenderableType) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200  # a path that is folded cannot be searched for
    console.print(what, soft_wrap=isinstance(what, str))


def say_json(result: object) -> None:
    print(json.dumps(result, default=str))


def say_table(rows: Sequence[Sequence[str]], figures: Container[int], styles: Sequence[str | None]) -> None:
    print_table(Console(markup=False, emoji=False, highlight=False), rows, figures, styles=styles)


@contextmanager
def byte_progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the bytes done and the bytes in all: a bar on a terminal, a line now and then elsewhere."""
    errors = Console(stderr=True, highlight=False)
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task_id, next_line = bar.add_task(description, total=None), time.monotonic() + _SECONDS_BETWEEN_LINES

        def update(done: int, total: int) -> None:
            nonlocal next_line
            bar.update(task_id, completed=done, total=total)
            speed = bar.tasks[0].speed if bar.disable and time.monotonic() > next_line else None
            if speed:
                left = f"{decimal(int(speed))}/s, {(total - done) / speed:.0f} s left"
                errors.print(f"{description}: {decimal(done)} of {decimal(total)}, {left}")
                next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

        yield update
