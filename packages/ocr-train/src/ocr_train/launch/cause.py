"""Find in a trainer's log why it died. What it prints last is often only a consequence."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

_TAIL_BYTES = 32 * 2**20
_LONGEST_LINE = 2000
_LONGEST_CAUSE = 500

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_REPEATS = re.compile(r" \[repeated \d+x across cluster\].*")
# Ray names the actor, vLLM its own process and then the log record, and torch the rank.
_PREFIX = re.compile(
    r"(?P<process>(?:\([^()]*\b(?:pid=\d+|raylet)[^()]*\) ?)*)(?P<rank>\[rank\d+\]: ?)?"
    r"(?:(?P<level>ERROR|WARNING|INFO) \d\d-\d\d [\d:]+ \[[^\]]*\] ?)?"
)
_EXCEPTION = re.compile(r"(?P<name>[A-Za-z_][\w.]*)(?:\(\w+\))?(?:: ?(?P<message>.*))?")
_FRAME = re.compile(r'\s+File "(?P<file>.*)", line (?P<line>\d+)')
_TRACEBACK = "Traceback (most recent call last):"
_LINKS = ("During handling of the above exception", "The above exception was the direct cause")
_STEP_DONE = re.compile(r"step:\d+ - ")
_SIGNAL = re.compile(r"\s*traceback : (Signal \d+ \(SIG(?!TERM)\w+\)) received")
_WORKER_DIED = re.compile("Worker exit detail: (.+)")

_NO_ROLLOUT = re.compile("no materializable trajectories|Received an empty list as keys")
_CONSEQUENCE = re.compile(
    "RayTaskError|ChildFailedError|SignalException|ActorDiedError|ActorUnavailableError|EngineDeadError"
    "|EngineGenerateError|CancelledError|Engine core initialization failed|WorkerProc initialization failed"
    "|Worker failed with error|Connection (closed|reset) by peer|remote process exited"
)


@dataclass
class _Failure:
    """A traceback, with those that Python chains to it."""

    in_worker: bool
    heading: str
    """The line that its process wrote before it."""
    exceptions: list[str] = field(default_factory=list)

    @property
    def causes(self) -> list[str]:
        return [text for text in self.exceptions if not (_CONSEQUENCE.search(text) or _NO_ROLLOUT.search(text))]

    @property
    def is_of_one_rollout(self) -> bool:
        return "Error in _run_prompt" in self.heading


@dataclass
class _Stream:
    """Where one process has got to. The lines of many are mixed in a log."""

    failure: _Failure | None = None
    previous: str = ""
    place: str = ""


def cause_of_death(log: Path) -> str | None:
    """Return the first real cause as one line, or None if the log shows none."""
    try:
        failures = _since_last_step(_lines(log))
    except OSError:
        return None
    own = [failure for failure in failures if not failure.in_worker]
    # Hydra writes this before the exception that ends the program. The program lived through any before that.
    own = own[next((at for at, one in enumerate(own) if one.heading.startswith("Error executing job")), 0) :]
    lacks_rollouts = any(_NO_ROLLOUT.search(text) for failure in own[:1] for text in failure.exceptions)
    # VERL goes on after a failed rollout, so that is the cause only when a batch had no other.
    workers = [one for one in failures if one.in_worker and (lacks_rollouts or not one.is_of_one_rollout)]
    candidates = workers if lacks_rollouts else [*own, *workers]
    causes = next((failure.causes for failure in candidates if failure.causes), [])
    if lacks_rollouts:
        return "Every rollout of a batch failed" + (f", first with {_chain(causes)}" if causes else ".")
    if causes:
        return _chain(causes)
    return _chain(own[0].exceptions[-1:]) if own else None


def _chain(exceptions: list[str]) -> str:
    ends = dict.fromkeys([exceptions[0], exceptions[-1]])
    return ", which led to ".join(ends)


def _lines(log: Path) -> Iterator[str]:
    with log.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        for line in file.read().splitlines():
            yield _REPEATS.sub("", _COLOUR.sub("", line[:_LONGEST_LINE].decode(errors="replace")))


def _since_last_step(lines: Iterable[str]) -> list[_Failure]:
    failures: list[_Failure] = []
    streams: defaultdict[tuple[str, str], _Stream] = defaultdict(_Stream)
    for line in lines:
        prefix = _PREFIX.match(line)
        text = line[prefix.end() :].rstrip() if prefix else ""
        if not prefix or not text or prefix["level"] in ("WARNING", "INFO"):
            continue
        stream, in_worker = streams[prefix["process"].strip(), (prefix["rank"] or "").strip()], bool(prefix["process"])
        raised = _EXCEPTION.fullmatch(text)
        if _STEP_DONE.match(text):
            failures.clear()
        elif text == _TRACEBACK and not (stream.failure and stream.previous.startswith(_LINKS)):
            stream.failure = _Failure(in_worker, stream.previous)
            failures.append(stream.failure)
        elif frame := _FRAME.match(text):
            stream.place = f" ({Path(frame['file']).name}, line {frame['line']})"
        elif killed := _SIGNAL.match(text):
            hint = ". The system sends that when a node runs out of memory" if "SIGKILL" in killed[1] else ""
            failures.append(_Failure(False, "", [f"{killed[1]} ended a process{hint}."]))
        elif died := _WORKER_DIED.search(text):
            failures.append(_Failure(True, "", [f"A Ray worker died: {died[1][:_LONGEST_CAUSE]}"]))
        elif raised and stream.failure and stream.place:
            message = f": {raised['message'][:_LONGEST_CAUSE]}" if raised["message"] else ""
            stream.failure.exceptions.append(f"{raised['name'].rpartition('.')[2]}{message}{stream.place}")
            stream.place = ""
        stream.previous = text
    survived = ("Exception ignored", "Exception in thread")
    return [failure for failure in failures if failure.exceptions and not failure.heading.startswith(survived)]
