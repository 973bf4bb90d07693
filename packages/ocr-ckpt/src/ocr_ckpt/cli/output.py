"""What the commands share: two options, and text and tables on stdout."""

import json
from collections.abc import Container, Sequence
from typing import Annotated

import typer
from rich.console import Console, RenderableType

from ocr_schema.terminal import print_table

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Metric = Annotated[
    str | None,
    typer.Option(help="What `best` goes by: KEY, min:KEY or max:KEY.", show_default="the validation reward or loss"),
]


def say(what: RenderableType) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200  # a path that is folded cannot be searched for
    console.print(what, soft_wrap=isinstance(what, str))


def say_json(result: object) -> None:
    print(json.dumps(result, default=str))


def say_table(rows: Sequence[Sequence[str]], figures: Container[int], styles: Sequence[str | None]) -> None:
    print_table(Console(markup=False, emoji=False, highlight=False), rows, figures, styles=styles)
