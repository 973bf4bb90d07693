"""Progress on stderr, with a rate and an estimate: a bar on a terminal, and a line now and then elsewhere."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TextColumn

__all__ = ["showing_progress", "showing_step"]

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def showing_progress(
    shown: bool = True, log_every: int | None = None, *, unit: str = "units", units: Mapping[str, str] | None = None
) -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function of a step's name, the amount done, and the amount in all, which is 0 while it is not known.

    `units` names the steps that count something else than `unit`. The unit `bytes` is written as kB, MB and so on.
    """
    if not shown:
        yield lambda *_: None
        return
    display = _Display(log_every, lambda step: (units or {}).get(step, unit))
    if not display.console.is_terminal:
        threading.Thread(target=display.print_by_the_clock, daemon=True).start()
    try:
        yield display.update
    finally:
        display.close()


@contextmanager
def showing_step(step: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """The same for work of one step: yield a function of the amount done and the amount in all."""
    with showing_progress(unit=unit) as report:
        yield partial(report, step)


class _Display:
    def __init__(self, log_every: int | None, unit_of: Callable[[str], str]) -> None:
        self.console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._log_every, self._unit_of, self._closed = log_every, unit_of, threading.Event()
        columns = TextColumn("{task.description}", markup=False), BarColumn()
        self._bar = Progress(*columns, console=self.console, transient=True)
        self._task = self._bar.add_task("")
        self._step, self._done_at_start, self._started, self._unprinted = "", 0, 0.0, ""

    def update(self, step: str, done: int, total: int) -> None:
        if step != self._step or not done:
            self._step, self._done_at_start, self._started = step, done, time.monotonic()
        seconds, is_finished = time.monotonic() - self._started, 0 < total <= done
        line = f"{step}: {describe(done, total, self._unit_of(step), self._done_at_start, seconds)}"
        if not self.console.is_terminal:
            self._unprinted = line
            if total and self._log_every and (is_finished or done % self._log_every == 0):
                self._print()
            elif is_finished:
                self._unprinted = ""
        elif is_finished:
            self._bar.stop()  # what follows may write to the terminal itself
        else:
            self._bar.update(self._task, description=line, completed=done if total else 0, total=total or 1)
            self._bar.start()

    def print_by_the_clock(self) -> None:
        """An update is the wrong moment, since it may be the first of a whole batch."""
        while not self._closed.wait(_SECONDS_BETWEEN_LINES):
            self._print()

    def close(self) -> None:
        self._closed.set()
        if self.console.is_terminal:
            self._bar.stop()

    def _print(self) -> None:
        line, self._unprinted = self._unprinted, ""
        if line:
            self.console.print(line, soft_wrap=True)


def describe(done: int, total: int, unit: str, done_at_start: int, seconds: float) -> str:
    """The rate is that since the start, since work ends in bursts, and without what an earlier run had done."""
    if unit == "bytes":
        counts = f"{decimal(done)} of {decimal(total)}"
    else:
        counts = f"{done:,} of {total:,} {unit}" if total else f"{done:,} so far"
    if done <= done_at_start or seconds < 1:
        return counts
    rate = (done - done_at_start) / seconds
    if unit == "bytes":
        speed = f"{decimal(int(rate))}/s"
    else:
        speed = f"{rate:,.1f}/s" if rate >= 1 else f"{1 / rate:,.1f} s each"
    left = f", {timedelta(seconds=round((total - done) / rate))} left" if done < total else ""
    return f"{counts}, {speed}{left}"
