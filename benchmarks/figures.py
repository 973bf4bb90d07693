"""Take figures, print them beside their goals, and exit 1 if one is missed."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def missed(self) -> bool:
        return self.value < (self.at_least or 0) or (self.at_most is not None and self.value > self.at_most)

    def __str__(self) -> str:
        goal = (
            f"at least {self.at_least}" if self.at_least else "" if self.at_most is None else f"at most {self.at_most}"
        )
        return f"{self.name:<46}{self.value:>7.2f}  {goal:<14}{'MISSED ' if self.missed else ''}{self.detail}"


def cpu_seconds(
    first: Callable[[], object],
    second: Callable[[], object],
    *,
    rounds: int = 5,
    before: Callable[[], object] = lambda: None,
) -> tuple[float, float]:
    """Run the two jobs in turn, several times over, and return their CPU times in the round of the median ratio.

    The least time of each would favour the shorter job, which more often falls between a machine's busy spells.
    """
    pairs = []
    for _ in range(rounds):
        before()
        pairs.append((_timed(first), _timed(second)))
    return sorted(pairs, key=lambda pair: pair[0] / pair[1])[rounds // 2]


def _timed(job: Callable[[], object]) -> float:
    started = time.process_time()
    job()
    return time.process_time() - started


def run_command(*arguments: object, flags: tuple[str, ...] = ("--num-workers=1", "--quiet")) -> tuple[float, float]:
    """Return the CPU seconds and the peak GiB of one `ocr-data` command in one process."""
    # The child reports its own peak, because Linux would count ours into its rusage.
    program = "import atexit, ocr_data.cli as cli; "
    program += "atexit.register(lambda: print(open('/proc/self/status').read())); cli.main()"
    before = os.times()
    command = [sys.executable, "-c", program, *map(str, arguments), *flags]
    peak_kib = int(subprocess.check_output(command, text=True).split("VmHWM:")[1].split()[0])
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system, peak_kib / 2**20


def report(*benchmarks: Callable[[Path], Iterator[Figure]]) -> None:
    """Run the benchmarks named on the command line, or all, each in an empty folder."""
    by_name, missed = {benchmark.__name__: benchmark for benchmark in benchmarks}, False
    for name in sys.argv[1:] or by_name:
        with tempfile.TemporaryDirectory() as work:
            for figure in by_name[name](Path(work)):
                print(figure, flush=True)
                missed |= figure.missed
    sys.exit(missed)
