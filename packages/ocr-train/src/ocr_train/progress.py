"""Progress on stderr: a bar on a terminal, and a line now and then elsewhere."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 10


def describe(done: int, total: int, unit: str, *, done_at_start: int, seconds: float) -> str:
    """The rate is that since the start, since responses come in bursts, and without what an earlier run had done."""
    counts = f"{done:,}/{total:,} {unit}"
    if done <= done_at_start or seconds < 1:
        return counts
    rate = (done - done_at_start) / seconds
    speed = f"{rate:,.1f}/s" if rate >= 1 else f"{1 / rate:,.1f} s each"
    return f"{counts}, {speed}, {timedelta(seconds=round((total - done) / rate))} left"


@contextmanager
def row_progress(description: str, unit: str = "rows") -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the rows done and the rows in all. Its first call starts the clock."""
    errors, ended = Console(stderr=True, markup=False, emoji=False, highlight=False), threading.Event()
    bar = Progress(TextColumn("{task.description}", markup=False), BarColumn(), console=errors, transient=True)
    task = bar.add_task(description, total=None)
    start: tuple[int, float] | None = None
    line = ""

    def update(done: int, total: int) -> None:
        nonlocal start, line
        start = start or (done, time.monotonic())
        done_at_start, started_at = start
        counts = describe(done, total, unit, done_at_start=done_at_start, seconds=time.monotonic() - started_at)
        line = f"{description}: {counts}"
        if errors.is_terminal:
            bar.update(task, description=line, completed=done, total=total)
        if done >= total:
            line = ""
            if errors.is_terminal:
                bar.stop()  # what follows may write to the terminal itself

    def print_lines() -> None:
        # By the clock, and not at an update, which may be the first of a whole batch.
        printed = ""
        while not ended.wait(_SECONDS_BETWEEN_LINES):
            if line not in ("", printed):
                printed = line
                errors.print(printed, soft_wrap=True)

    with ExitStack() as shown:
        if errors.is_terminal:
            shown.enter_context(bar)
        else:
            threading.Thread(target=print_lines, daemon=True).start()
            shown.callback(ended.set)
        yield update


@contextmanager
def step_progress(units: Mapping[str, str] | None = None) -> Iterator[Callable[[str, int, int], None]]:
    with ExitStack() as shown:
        bars: dict[str, Callable[[int, int], None]] = {}

        def update(step: str, done: int, total: int) -> None:
            if step not in bars:
                shown.close()
                bars[step] = shown.enter_context(row_progress(step, (units or {}).get(step, "rows")))
            bars[step](done, total)

        yield update
