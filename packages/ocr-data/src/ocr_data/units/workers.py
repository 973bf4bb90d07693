"""Run a function over units: inline, in a process pool, or on a Ray cluster."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from functools import partial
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
    """Yield the results as they come. `units` is consumed no faster than it is worked on."""
    report = workers.on_progress or (lambda *_: None)
    report(step, 0, total)
    for done, result in enumerate(_results(workers, function, iter(units), total), 1):
        report(step, done, total)
        yield result


def map_in_order(
    workers: Workers, function: Callable[[Unit], Result], units: Iterable[Unit], *, total: int, step: str
) -> list[Result]:
    """Return all results, in the order of their units."""
    results = dict(map_units(workers, partial(_numbered, function), enumerate(units), total=total, step=step))
    return [results[number] for number in sorted(results)]


def _numbered(function: Callable[[Unit], Result], unit: tuple[int, Unit]) -> tuple[int, Result]:
    return unit[0], function(unit[1])


def _results(
    workers: Workers, function: Callable[[Unit], Result], units: Iterator[Unit], total: int
) -> Iterator[Result]:
    backend: AbstractContextManager[tuple[Submit, int]]
    if workers.executor == "ray":
        backend = _ray_cluster(workers.num_workers)
    elif (size := min(total, workers.num_workers or loky.cpu_count())) > 1:
        backend = process_pool(size)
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
