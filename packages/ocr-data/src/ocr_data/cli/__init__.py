"""The `ocr-data` command line. Each command parses its flags, calls one library function and prints."""

import errno
import logging
import os
import sys

import typer

from ocr_data.cli import audit, benchmark, build, checks, export, init, inspect, scoring, stores
from ocr_data.cli.output import WarningHandler, print_error
from ocr_schema import OcrError

app = typer.Typer(
    help="Turn annotated documents into a canonical store and training views.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("init")(init.init)
app.command("synth")(init.synth)
app.command("export-source")(export.export_source)
app.command("validate-canonical")(checks.validate_canonical)
app.command("build-view")(build.build_view)
app.command("validate-view")(checks.validate_view)
app.command("reward-smoke-test")(checks.reward_smoke_test)
app.command("status")(stores.status)
app.command("preview")(inspect.preview)
app.command("trace")(inspect.trace)
app.command("export-view")(inspect.export_view)
app.command("score-predictions")(scoring.score_predictions)
app.command("audit")(audit.audit)
app.add_typer(benchmark.app)
app.command("sync")(stores.sync)
app.command("gc")(stores.gc)


def main() -> None:
    logging.basicConfig(handlers=[WarningHandler(logging.WARNING)])
    try:
        app()
    except OcrError as error:
        print_error(str(error))
    except OSError as error:
        cause = f"{error.filename or 'The output'}: {os.strerror(error.errno) if error.errno else error}"
        remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Put that right"
        print_error(f"{cause}. What was published is whole. {remedy}, and run the command again; it resumes.")
    except MemoryError:
        print_error("Out of memory. Run the command again with a lower --num-workers; it resumes.")
    sys.exit(1)  # Typer has exited by itself unless there was an error.
