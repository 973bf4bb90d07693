"""Run a function over units: inline, in a process pool, or on a Ray cluster."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Any, Literal, TypeVar

import loky

from ocr_schema import ConfigError, OcrError

Unit = TypeVar("Unit")
Result = TypeVar("Result")
Submit = Callable[[Callable[[Any], Any], Any], Future[Any]]

# Each worker has one core; a thread pool in each would only cost memory.
WORKER_ENVIRONMENT = {"POLARS_MAX_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class WorkerDiedError(OcrError):
    """A worker process was killed."""

    def __str__(self) -> str:
        return (
            "A worker died, most often for lack of memory. The published output is unchanged and finished units "
            "are kept: run the command again, if need be with a lower --num-workers."
        )


@dataclass(frozen=True)
class Workers:
    """Where units run. The output is the same whatever is chosen here."""

    num_workers: int | None = None
    """By default, the cores of this machine or of the cluster."""
    _: KW_ONLY
    executor: Literal["local", "ray"] = "local"
    max_in_flight: int | None = None
    on_progress: Callable[[str, int, int], None] | None = None
    """Called with the step's name, the units done and the units in all, or 0 while that is not known."""


def map_units(
    workers: Workers, function: Callable[[Unit], Result], units: Iterable[Unit], *, total: int, step: str
) -> Iterator[Result]:
    """Yield the results as they come. `units` is consumed no faster than it is worked on."""
    report = workers.on_progress or (lambda *_: None)
    report(step, 0, total)
    for done, result in enumerate(_results(workers, function, iter(units), total), 1):
        report(step, done, total)
        yield result


def _results(
    workers: Workers, function: Callable[[Unit], Result], units: Iterator[Unit], total: int
) -> Iterator[Result]:
    backend: AbstractContextManager[tuple[Submit, int]]
    if workers.executor == "ray":
        backend = _ray_cluster(workers.num_workers)
    elif (size := min(total, workers.num_workers or loky.cpu_count())) > 1:
        backend = _process_pool(size)
    else:
        yield from map(function, units)
        return
    with backend as (submit, window):
        running: set[Future[Result]] = set()
        window = workers.max_in_flight or window
        while running := running | {submit(function, unit) for unit in islice(units, window - len(running))}:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)


def _ray_cluster(num_workers: int | None) -> AbstractContextManager[tuple[Submit, int]]:
    try:
        from ocr_data.units.ray_cluster import connect
    except ModuleNotFoundError as error:
        raise ConfigError(f"--executor ray needs {error.name}. Install ocr-data with its `ray` extra.") from None
    return connect(num_workers)


@contextmanager
def _process_pool(size: int) -> Iterator[tuple[Submit, int]]:
    # loky starts fresh interpreters (a fork hangs in Polars) without running the caller's script again.
    pool = loky.ProcessPoolExecutor(size, initializer=_follow_driver, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT)
    try:
        yield pool.submit, 2 * size
    except BrokenExecutor:
        raise WorkerDiedError from None
    finally:
        pool.shutdown(kill_workers=True)


def _follow_driver(driver_pid: int) -> None:
    """Leave Ctrl-C to the driver, and end when it does, even by kill -9."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == driver_pid:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
