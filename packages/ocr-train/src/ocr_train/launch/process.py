"""Run the trainer as a child that does not outlive the launcher."""

import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_POLL_SECONDS = 0.2


def run_logged(command: Sequence[str], environment: Mapping[str, str], log: Path) -> int:
    """Run `command` with its output in `log`, copy that to stderr as it grows, and return the exit status.

    A child that a signal ended gives the negative of its number. It writes to the file and not to a pipe, so a
    stalled or closed terminal cannot stop training.
    """
    with (
        log.open("wb") as sink,
        log.open(encoding="utf-8", errors="replace", newline="") as source,
        subprocess.Popen(
            command,
            env={"PYTHONUNBUFFERED": "1", **environment},
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=subprocess.STDOUT,
        ) as child,
        _signals_passed_to(child) as received,
    ):
        while child.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
            with suppress(OSError):
                print(source.read(), end="", file=sys.stderr, flush=True)
        # torchrun answers a signal with status 1, as it does a failure.
        return -received[0] if received and child.returncode else child.returncode


@contextmanager
def _signals_passed_to(child: subprocess.Popen[bytes]) -> Iterator[list[int]]:
    """On a scheduler's SIGTERM or a Ctrl-C, wait for the trainer to end and free its devices. Yield what came."""
    received: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        received.append(number)
        # The terminal has sent a Ctrl-C to the trainer too, and a second one would interrupt its clean-up.
        if number == signal.SIGTERM:
            child.terminate()

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, pass_on) for number in (signal.SIGTERM, signal.SIGINT) if in_main_thread}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
