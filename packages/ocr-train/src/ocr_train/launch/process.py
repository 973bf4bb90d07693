"""Child processes, such as the trainer or Ray, that do not outlive their parent."""

import os
import signal
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

_POLL_SECONDS = 0.2
_SECONDS_TO_END = 60


def run_logged(command: Sequence[str], environment: Mapping[str, str], log: Path) -> int:
    """Run `command` with its output in `log`, copy that to stderr as it grows, and return the exit status.

    A child that a signal ended gives the negative of its number. It writes to the file and not to a pipe, so a
    stalled or closed terminal cannot stop training.
    """
    received: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        """On a scheduler's SIGTERM or a Ctrl-C, wait for the trainer to end and free its devices."""
        received.append(number)
        # The terminal has sent a Ctrl-C to the trainer too, and a second one would interrupt its clean-up.
        if number == signal.SIGTERM:
            child.terminate()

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
        _handling_signals([signal.SIGTERM, signal.SIGINT], pass_on),
    ):
        while child.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
            with suppress(OSError):
                print(source.read(), end="", file=sys.stderr, flush=True)
        # torchrun answers a signal with status 1, as it does a failure.
        return -received[0] if received and child.returncode else child.returncode


@contextmanager
def _handling_signals(numbers: Sequence[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Only the main thread can handle signals. In another, this does nothing."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if in_main_thread}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def path_with_our_commands() -> str:
    """Return a PATH that finds this Python's commands, even if its environment is not active."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])


@contextmanager
def child_process(command: Sequence[str], variables: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """Yield the running command, with its output on stderr. After the block it is asked to end, and at last killed."""
    environment = {**os.environ, **variables}
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=2, process_group=0) as child:
        try:
            yield child
        finally:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_SECONDS_TO_END)
            # Its whole group, since Ray's agents outlive a node whose head has gone.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)


def run_to_end(command: Sequence[str], variables: Mapping[str, str]) -> int:
    with child_process(command, variables) as child:
        while child.returncode is None:
            # Ray cancels a task by an exception that a blocked `wait` would not see.
            with suppress(subprocess.TimeoutExpired):
                child.wait(1)
        return child.returncode


def exit_on_signal() -> AbstractContextManager[None]:
    """Turn a scheduler's SIGTERM, or a closed terminal, into an exit, so that children are ended on the way out."""
    # Under nohup, SIGHUP stays ignored.
    numbers = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) != signal.SIG_IGN]
    return _handling_signals(numbers, lambda received, _: sys.exit(128 + received))
