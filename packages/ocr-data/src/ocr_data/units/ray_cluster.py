"""Units as tasks on a Ray cluster that is already running, over a disk that its nodes share."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from ocr_data.units.process_pool import WORKER_ENVIRONMENT, Submit, WorkerDiedError
from ocr_schema import ConfigError


@contextmanager
def connect(num_workers: int | None) -> Iterator[tuple[Submit, int]]:
    """Join the cluster at `RAY_ADDRESS`, or the one on this machine. None is ever started."""
    joined_here = not ray.is_initialized()
    if joined_here:
        _join(os.environ.get("RAY_ADDRESS") or "auto")
    task = ray.remote(num_cpus=1, max_retries=3)(_run)
    running: set[Any] = set()

    def submit(function: Callable[[Any], Any], unit: Any) -> Future[Any]:
        reference = task.remote(function, unit)
        running.add(reference)
        future: Future[Any] = reference.future()
        future.add_done_callback(lambda _: running.discard(reference))
        return future

    try:
        yield submit, num_workers or 2 * max(1, int(ray.cluster_resources().get("CPU", 1)))
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise WorkerDiedError from error
    finally:
        for reference in list(running):
            ray.cancel(reference, force=True)
        if joined_here:
            ray.shutdown()


def _join(address: str) -> None:
    remedy = "Start one, and set RAY_ADDRESS to its head's host:port."
    if address == "local":
        raise ConfigError(f"RAY_ADDRESS=local names no running Ray cluster. {remedy}")
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RayError) as error:
        raise ConfigError(f"Cannot join a Ray cluster at {address!r}: {error} {remedy}") from None


def _run(function: Callable[[Any], Any], unit: Any) -> Any:
    os.environ.update(WORKER_ENVIRONMENT)
    return function(unit)
