"""`doctor`, and the look of `check`'s report."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table
from rich.text import Text

import ocr_train
from ocr_train.cli.options import Device
from ocr_train.cli.output import AsJson, console, show

if TYPE_CHECKING:
    from ocr_train.checks.report import ShownRow

_LEVELS = {"error": ("Error", "bold red"), "warning": ("Warning", "yellow"), "unchecked": ("Not checked", "dim")}
_STYLES = {"ok": "green", "differs": "yellow", "missing": "bold red", "not needed": "dim"}


def show_report(report: "ocr_train.CheckReport", *, as_json: bool) -> None:
    if as_json:
        print(report.model_dump_json())
    else:
        facts = report.model_dump(include={"train_rows", "val_rows", "longest_row_tokens", "steps", "resume_step"})
        show({name: f"{value:,}" for name, value in facts.items() if value is not None}, as_json=False)
        if report.row:
            _show_row(report.row)
        for finding in report.findings:
            # Not in a table, which would break the paths that people copy.
            console().print(Text(*_LEVELS[finding.level]), f"[{finding.check}]", finding.message, soft_wrap=True)
        console().print(f"{len(report.errors)} error(s)." if report.errors else "Ready to launch.", style="bold")
    raise typer.Exit(bool(report.errors))


def _show_row(row: "ShownRow") -> None:
    """Marks as well as colour, since a log has none."""
    text = Text()
    for stretch in row.stretches:
        shown = "".join(one if one.isprintable() or one == "\n" else ascii(one)[1:-1] for one in stretch.text)
        if stretch.kind == "image":
            text.append(f"{shown} x {stretch.tokens}", "cyan")
        elif stretch.kind == "trained":
            text.append(f"[[{shown}]]", "bold green")
        else:
            text.append(shown)
    title = f"\nRow {row.row} of {row.file}{f' ({row.id})' if row.id else ''}, with what is trained in [[ ]]:"
    counts = (
        f"{row.tokens:,} tokens: {row.trained_tokens:,} trained, and {row.image_tokens:,} of {row.images} image(s)."
    )
    rejected = [] if row.rejected_text is None else [Text(f"Rejected: {row.rejected_text!r}")]
    for line in (Text(title, "bold"), text, *rejected, Text(f"{counts}\n")):
        console().print(line, soft_wrap=True)


def doctor(
    device: Annotated[Device | None, typer.Option(show_default="this machine's")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare this machine's devices and versions with the supported set."""
    diagnosis = ocr_train.diagnose(device)
    if as_json:
        print(diagnosis.model_dump_json())
    else:
        table = Table("Component", "Found", f"Supported on {diagnosis.device}", "", box=None, pad_edge=False)
        table.add_row("device", diagnosis.hardware or "-")
        for part in diagnosis.components:
            table.add_row(part.name, part.found or "-", part.supported or "-", Text(part.status, _STYLES[part.status]))
        console().print(table)
        for level, messages in (("error", diagnosis.problems), ("warning", diagnosis.warnings)):
            for message in messages:
                console().print(Text(*_LEVELS[level]), message, soft_wrap=True)
    raise typer.Exit(bool(diagnosis.problems))
