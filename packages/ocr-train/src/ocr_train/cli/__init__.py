"""The `ocr-train` command line."""

import logging
import os
import sys

import typer

import ocr_schema
from ocr_train.cli import checking, cluster, evaluate, models, parse, submit, summary, training
from ocr_train.gc_tuning import collect_garbage_seldom

app = typer.Typer(
    help="Train OCR vision-language models with VERL; export and evaluate the result.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    training.sft,
    training.grpo,
    training.dpo,
    submit.submit,
    summary.summary,
    checking.doctor,
    models.export,
    models.merge,
    parse.parse,
    evaluate.evaluate,
    models.models,
    models.tiny_model,
):
    app.command()(command)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(training.resume)
app.add_typer(training.check)
app.add_typer(cluster.app, name="cluster")


def main() -> None:
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # No other name could be read, printed or opened, here or in VERL. Python takes this switch only at its start.
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONUTF8": "1"})
    collect_garbage_seldom()
    logging.basicConfig(format="Warning: %(message)s", level=logging.WARNING)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app()
    except (ocr_schema.OcrError, OSError) as error:
        typer.echo(f"{typer.style('Error:', fg='red', bold=True)} {error}", err=True)
        raise SystemExit(1) from None
