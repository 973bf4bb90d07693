"""`summary`."""

import json
import os
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

import ocr_train
from ocr_schema.terminal import print_table
from ocr_train.cli.output import AsJson, console

_BARS = "▁▂▃▄▅▆▇█"
_WAITING, _LONG_WAIT = "waiting for the loader", 0.1
_SHARES = ("MFU", "answers cut off", _WAITING, "pairs ranked right", "validation pairs ranked right")


def summary(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(help="A run's folder, or one of its launches. Several are compared.", show_default="$CKPTS_DIR"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's loss, reward, lengths, throughput and MFU from its log on disk."""
    if not runs and not os.environ.get("CKPTS_DIR"):
        raise typer.BadParameter("Name a run's folder, or set CKPTS_DIR.")
    results = {str(run): ocr_train.summarize(run) for run in runs or [Path(os.environ["CKPTS_DIR"])]}
    first, *others = results.values()
    if as_json:
        by_run = {run: one.model_dump(mode="json") for run, one in results.items()}
        print(json.dumps(by_run) if others else first.model_dump_json())
    elif others:
        _print_side_by_side(results)
    else:
        _print_one(first, next(iter(results)))


def _print_side_by_side(results: "dict[str, ocr_train.RunSummary]") -> None:
    rows = [["Last value", *results], ["step", *(f"{one.last_step:,}" for one in results.values())]]
    for name in dict.fromkeys(name for one in results.values() for name in one.series):
        values = (one.series[name].last if name in one.series else None for one in results.values())
        rows.append([name, *(_figure(name, value) for value in values)])
    print_table(console(), rows, range(1, len(rows[0])))
    for run, result in results.items():
        _print_troubles(result, run, f"{run}: ")


def _print_one(result: "ocr_train.RunSummary", run: str) -> None:
    rows = [["", "First", "Median", "Last", "Trend"]]
    for name, series in result.series.items():
        values = (_figure(name, value) for value in (series.first, series.median, series.last))
        rows.append([name, *values, _sparkline(series.trend)])
    out = console()
    out.print(f"Step {result.last_step:,}, in {result.launches} {'launch' if result.launches == 1 else 'launches'}")
    print_table(out, rows, range(1, 5))
    if "MFU" not in result.series:
        out.print("There is no MFU: VERL does not know this device's peak rate, or this model.")
    _print_troubles(result, run, "")


def _print_troubles(result: "ocr_train.RunSummary", run: str, lead: str) -> None:
    from ocr_train.summary import spelling_at

    out, waits = console(), result.series.get(_WAITING)
    share = fmean(waits.trend) if waits and waits.trend else 0
    if share > _LONG_WAIT:
        workers = spelling_at(Path(run))("data_workers")
        remedy = f"Raise {workers} if there are free cores, or copy the view to a faster disk."
        out.print(f"{lead}Steps wait for their rows {share:.0%} of the time. {remedy}", style="yellow")
    if failed := result.failed_rollouts:
        counts = ", ".join(f"{count:,} in {part}" for part, count in failed.items())
        out.print(f"{lead}Failed rollouts: {counts}.", style="red" if any(failed.values()) else None)
    for name, series in result.series.items():
        if bad := series.steps_not_finite:
            out.print(
                f"{lead}Not a finite number: {name}, at {len(bad):,} of the steps, first at {bad[0]:,}.", style="red"
            )


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name in _SHARES:
        return f"{value:.1%}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _sparkline(trend: tuple[float, ...]) -> str:
    if len(trend) < 2:
        return ""
    low, span = min(trend), max(trend) - min(trend) or 1
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in trend)
