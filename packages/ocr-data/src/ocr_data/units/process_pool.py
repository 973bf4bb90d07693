"""Units in a pool of processes on this machine."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from typing import Any

import loky

from ocr_schema import OcrError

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


@contextmanager
def process_pool(size: int) -> Iterator[tuple[Submit, int]]:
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
