"""Run a function over units: inline, in a process pool, or on a Ray cluster."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Literal, TypeVar

import loky

from ocr_data.units.process_pool import Submit, process_pool
from ocr_schema import ConfigError

Unit = TypeVar("Unit")
Result = TypeVar("Result")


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
    """Yield the results in the order of their units. `units` is consumed no faster than it is worked on."""
    report = workers.on_progress or (lambda *_: None)
    report(step, 0, total)
    waiting: dict[int, Result] = {}
    next_number = 0
    for done, (number, result) in enumerate(_as_completed(workers, function, units, total), 1):
        report(step, done, total)
        waiting[number] = result
        while next_number in waiting:
            yield waiting.pop(next_number)
            next_number += 1


def _as_completed(
    workers: Workers, function: Callable[[Unit], Result], units: Iterable[Unit], total: int
) -> Iterator[tuple[int, Result]]:
    backend: AbstractContextManager[tuple[Submit, int]]
    if workers.executor == "ray":
        backend = _ray_cluster(workers.num_workers)
    elif (size := min(total, workers.num_workers or loky.cpu_count())) > 1:
        backend = process_pool(size)
    else:
        yield from enumerate(map(function, units))
        return
    with backend as (submit, window):
        numbered, window = enumerate(units), workers.max_in_flight or window
        running: dict[Future[Result], int] = {}
        while True:
            running |= {submit(function, unit): number for number, unit in islice(numbered, window - len(running))}
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()


def _ray_cluster(num_workers: int | None) -> AbstractContextManager[tuple[Submit, int]]:
    try:
        from ocr_data.units.ray_cluster import connect
    except ModuleNotFoundError as error:
        raise ConfigError(f"--executor ray needs {error.name}. Install ocr-data with its `ray` extra.") from None
    return connect(num_workers)
