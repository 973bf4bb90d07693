"""`summary`."""

from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer
from rich.table import Column, Table

import ocr_train
from ocr_train.cli.output import AsJson, console

_BARS = "▁▂▃▄▅▆▇█"
_WAITING, _LONG_WAIT = "waiting for the loader", 0.1
_SHARES = ("MFU", "answers cut off", _WAITING, "pairs ranked right", "validation pairs ranked right")


def summary(
    run: Annotated[Path, typer.Argument(envvar="CKPTS_DIR", help="A run's CKPTS_DIR, or one of its launches.")],
    as_json: AsJson = False,
) -> None:
    """Show a run's loss, reward, lengths, throughput and MFU from its log on disk."""
    result = ocr_train.summarize(run)
    if as_json:
        print(result.model_dump_json())
        return
    figures = (Column(name, justify="right", no_wrap=True) for name in ("First", "Median", "Last"))
    table = Table(Column("", overflow="fold"), *figures, Column("Trend", no_wrap=True), box=None, pad_edge=False)
    for name, series in result.series.items():
        values = (_figure(value, is_share=name in _SHARES) for value in (series.first, series.median, series.last))
        table.add_row(name, *values, _sparkline(series.trend))
    out = console()
    out.print(f"Step {result.last_step:,}, in {result.launches} launch{'es' * (result.launches > 1)}")
    out.print(table)
    if "MFU" not in result.series:
        out.print("There is no MFU: VERL does not know this device's peak rate, or this model.")
    if (waits := result.series.get(_WAITING)) and waits.trend and (share := fmean(waits.trend)) > _LONG_WAIT:
        remedy = "Raise DATA_NUM_WORKERS if there are free cores, or copy the view to a faster disk."
        out.print(f"Steps wait for their rows {share:.0%} of the time. {remedy}", style="yellow")
    if failed := result.failed_rollouts:
        counts = ", ".join(f"{count:,} in {part}" for part, count in failed.items())
        out.print(f"Failed rollouts: {counts}.", style="red" if any(failed.values()) else None)
    for name, series in result.series.items():
        if bad := series.steps_not_finite:
            out.print(f"Not a finite number: {name}, at {len(bad):,} of the steps, first at {bad[0]:,}.", style="red")


def _figure(value: float | None, *, is_share: bool) -> str:
    if value is None:
        return "-"
    return f"{value:.1%}" if is_share else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _sparkline(trend: tuple[float, ...]) -> str:
    if len(trend) < 2:
        return ""
    low, span = min(trend), max(trend) - min(trend) or 1
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in trend)
