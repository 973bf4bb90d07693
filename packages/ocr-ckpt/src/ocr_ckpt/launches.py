"""What each launch of a run knew when it began, so that its steps can be recorded even after it was killed."""

import json
import math
import os
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from ocr_ckpt.catalog import RecordedCheckpoint, record_of, records_in
from ocr_ckpt.hashing import Progress
from ocr_ckpt.layout import TRACKER, absolute, files_in, find_checkpoint, step_of, steps_in
from ocr_ckpt.record import (
    FORMAT_VERSION,
    RECORDS,
    REMEDY,
    CheckpointRecord,
    Generation,
    Link,
    Provenance,
    WandbTarget,
    artifact_name,
    record_path_for,
    update_record,
    write_stored,
)
from ocr_ckpt.recording import link_child, parent_at, write_record
from ocr_schema import StoreError
from ocr_schema.stored import Stored, read_stored


class MetricsLog:
    """The metrics that VERL's file logger writes. Each line is parsed once, however often it is asked for."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._lines: dict[int, list[int]] = {}

    def at(self, step: int) -> dict[str, float] | None:
        """Return the finite numbers logged at a step, or None if it has not been logged."""
        if not self._path.is_file():
            return None
        with self._path.open("rb") as log:
            log.seek(self._offset)
            for line in takewhile(lambda line: line.endswith(b"\n"), log):
                if (parsed := _parse(line)) is not None:
                    self._lines.setdefault(parsed[0], []).append(self._offset)
                self._offset += len(line)
            if step not in self._lines:
                return None
            metrics: dict[str, float] = {}
            for offset in self._lines[step]:
                log.seek(offset)
                metrics |= (_parse(log.readline()) or (step, {}))[1]
            return metrics


def _parse(line: bytes) -> tuple[int, dict[str, float]] | None:
    try:
        entry = json.loads(line)
        numbers = {key: float(value) for key, value in entry["data"].items() if isinstance(value, int | float)}
        return int(entry["step"]), {key: value for key, value in numbers.items() if math.isfinite(value)}
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return None  # one bad line must not cost a checkpoint its record


class Launch(Stored):
    format_version: int = FORMAT_VERSION
    number: int
    started_at: datetime
    provenance: Provenance
    ancestors: tuple[Generation, ...]
    parent_home: Link | None
    metrics_log: str | None
    """Relative to the run's folder."""
    mirror_to: WandbTarget | None
    first_launch: int | None = None
    """The launch that started afresh: this one, unless it resumed a step of its own run."""
    resumed_step: int | None = None
    """The step of its own run that it resumed."""


def run_lock_path(run_folder: Path) -> Path:
    """Launches share this lock while they train, and `prune` holds it alone while it deletes."""
    return run_folder / RECORDS / ".lock"


def read_launches(run_folder: Path) -> list[Launch]:
    launches = [read_stored(Launch, path, remedy=REMEDY) for path in run_folder.glob(f"{RECORDS}/launch_*.json")]
    return sorted(launches, key=lambda launch: launch.number)


def begin_launch(
    run_folder: Path,
    provenance: Provenance,
    *,
    metrics_log: Path | None,
    resumed_from: Path | None,
    mirror_to: WandbTarget | None,
) -> None:
    earlier = read_launches(run_folder)
    number = earlier[-1].number + 1 if earlier else 1
    path = run_folder / RECORDS / f"launch_{number}.json"
    model = provenance.model_id
    model = str(absolute(Path(model))) if model and Path(model).is_dir() else model
    provenance = provenance.model_copy(update={"name": artifact_name(provenance.name), "model_id": model})
    is_own_step = resumed_from and resumed_from.resolve().parent == run_folder.resolve()
    first_launch: int | None = number
    if resumed_from and is_own_step and earlier:
        # The weights go on from the run's own step, whatever has become of the model that it began with.
        step = record_of(resumed_from)
        before = next((launch for launch in earlier if step and launch.number == step.record.launch), earlier[-1])
        ancestors, parent_home, first_launch = before.ancestors, before.parent_home, before.first_launch
        views = [*(view for view in before.provenance.views if view not in provenance.views), *provenance.views]
        provenance = provenance.model_copy(update={"model_id": before.provenance.model_id, "views": tuple(views)})
    elif parent := parent_at(resumed_from or provenance.model_id):
        ancestors, parent_home = parent.record.line, Link.between(path, parent.home)
        link_child(parent, run_folder)
    else:
        ancestors, parent_home = (), None
        provenance = provenance.model_copy(update={"model_id": str(resumed_from)} if resumed_from else {})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.parent.touch()
    launch = Launch(
        number=number,
        # By the disk's clock, which also dates the steps.
        started_at=datetime.fromtimestamp(path.parent.stat().st_mtime, UTC),
        provenance=provenance,
        ancestors=ancestors,
        parent_home=parent_home,
        metrics_log=os.path.relpath(metrics_log, run_folder) if metrics_log else None,
        mirror_to=mirror_to,
        first_launch=first_launch,
        resumed_step=step_of(resumed_from.resolve()) if resumed_from and is_own_step else None,
    )
    write_stored(launch, path)


class RunRecorder:
    """Brings the records of a run up to date with its folder."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder
        self._launches = read_launches(run_folder)
        self._hashed: set[tuple[int, float]] = set()
        self._logs = {
            launch.number: MetricsLog(run_folder / launch.metrics_log)
            for launch in self._launches
            if launch.metrics_log
        }

    def record_step(self, step: int, *, live: bool, on_progress: Progress | None = None) -> RecordedCheckpoint | None:
        """Record a step that is complete and new. While the run is `live`, only the tracker can say that it is."""
        checkpoint = find_checkpoint(self._folder, step)
        modified = {file.relative_to(checkpoint.folder): file.stat().st_mtime for file in files_in(checkpoint.folder)}
        begun = min(time for file, time in modified.items() if "model" in str(file))
        launch = next((one for one in reversed(self._launches) if one.started_at.timestamp() <= begun + 1e-6), None)
        path = record_path_for(checkpoint.folder)
        if launch is None or (path.exists() and CheckpointRecord.read(path).launch in (None, launch.number)):
            return None
        # A run that starts afresh overwrites steps that the old tracker already calls finished.
        tracker = self._folder / TRACKER
        if (live or path.exists()) and not (tracker.exists() and tracker.stat().st_mtime >= max(modified.values())):
            return None
        if (step, begun) in self._hashed and path.exists():
            return None  # a copy or a repeat, which kept its earlier record
        self._hashed.add((step, begun))
        parent_home = launch.parent_home.follow(path) if launch.parent_home else None
        return write_record(
            checkpoint,
            launch.provenance,
            parent_homes=[parent_home] if parent_home else [],
            on_progress=on_progress,
            global_step=step,
            launch=launch.number,
            first_launch=launch.first_launch,
            ancestors=launch.ancestors,
            mirror_to=launch.mirror_to,
            metrics=self.metrics_at(launch.number, step) or {},
        )

    def record_steps(self, *, live: bool, on_progress: Progress | None = None) -> dict[int, str]:
        """Record every new step, and return why each of the others that lacks a record could not have one."""
        refusals = {}
        for step in steps_in(self._folder) if self._launches else ():
            try:
                self.record_step(step, live=live, on_progress=on_progress)
            except (StoreError, OSError) as error:
                if not record_path_for(self._folder / f"global_step_{step}").exists():
                    refusals[step] = str(error)
        return refusals

    def add_metrics(self) -> list[RecordedCheckpoint]:
        """Give records the metrics logged since, and return those that still wait: GRPO validates after it saves."""
        waiting = []
        for found in records_in(self._folder):
            if found.record.launch in self._logs:
                metrics = self.metrics_at(found.record.launch, found.record.global_step)
                if metrics is None:
                    waiting.append(found)
                elif metrics != found.record.metrics:
                    update_record(found.path, lambda _, metrics=metrics: {"metrics": metrics})  # type: ignore[misc]
        return waiting

    def metrics_at(self, launch: int | None, step: int) -> dict[str, float] | None:
        return self._logs[launch].at(step) if launch in self._logs else None
