"""The `ocr-ckpt` command line."""

import logging

import typer

import ocr_schema
from ocr_ckpt.cli import inspect, writing

app = typer.Typer(
    help="Trace, check, prune and publish training checkpoints. Records live on disk, and W&B mirrors them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("list")(inspect.list_checkpoints)
for command in (inspect.show, inspect.resolve, inspect.verify):
    app.command()(command)
for writer in (writing.prune, writing.push, writing.sync, writing.register_checkpoint):
    app.command()(writer)


def main() -> None:
    logging.basicConfig(format="Warning: %(message)s", level=logging.WARNING)
    try:
        app()
    except (ocr_schema.OcrError, OSError) as error:
        typer.echo(f"{typer.style('Error:', fg='red', bold=True)} {error}", err=True)
        raise SystemExit(1) from None
