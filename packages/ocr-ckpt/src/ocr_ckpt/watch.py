"""Record a run's checkpoints while it trains. The trainer is another process, and never waits for any of this."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from ocr_ckpt.catalog import records_in
from ocr_ckpt.launches import RunRecorder, begin_launch, run_lock_path
from ocr_ckpt.layout import TRACKER, absolute
from ocr_ckpt.record import Provenance, ViewOrigin, WandbTarget
from ocr_ckpt.sync import mirror_pending
from ocr_schema import BusyError, OcrError, View, ViewManifest
from ocr_schema.disk import hold_lock

_logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
# Other nodes' shards can appear on a network disk some time after the tracker does.
_RESCAN_SECONDS = 30
_RETRY_SECONDS = 300
_SILENT_SECONDS = 15


@contextmanager
def record_checkpoints(
    run_folder: Path,
    provenance: Provenance,
    *,
    metrics_log: Path | None = None,
    resumed_from: Path | None = None,
    train_views: Sequence[View] = (),
    validation_views: Sequence[View] = (),
    wandb_project: str | None = None,
    wandb_entity: str | None = None,
    wandb_run_id: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> Iterator[None]:
    """Record each step that is saved in `run_folder` during the block, and mirror it to `wandb_project`.

    Nothing here raises: a failure is a warning, and `sync_records` or the next launch makes up for it. Leaving the
    block records the last step, and gives W&B a bounded time. `environment` is that of the mirror's process.
    """
    views = [_origin(view.manifest, "train") for view in train_views]
    views += [_origin(view.manifest, "validation") for view in validation_views]
    provenance = provenance.model_copy(update={"views": (*provenance.views, *views)})
    run_folder, watcher, wandb = absolute(run_folder), None, None
    if wandb_project:
        wandb = WandbTarget(project=wandb_project, entity=wandb_entity, training_run_id=wandb_run_id)
    with _Warnings().instead_of_errors(f"The checkpoints in {run_folder} will not be recorded"):
        begin_launch(run_folder, provenance, metrics_log=metrics_log, resumed_from=resumed_from, mirror_to=wandb)
        watcher = _Watcher(run_folder, os.environ if environment is None else environment)
    with _kept_from_pruning(run_folder):
        try:
            yield
        finally:
            if watcher:
                watcher.finish()


def _origin(view: ViewManifest, role: Literal["train", "validation"]) -> ViewOrigin:
    return ViewOrigin(role=role, **view.model_dump(include={"name", "fingerprint", "sources", "teachers"}))


def _kept_from_pruning(run_folder: Path) -> ExitStack:
    held, warnings = ExitStack(), _Warnings()
    waiting = f"Waiting for `ocr-ckpt prune` to finish in {run_folder}."
    while True:
        try:
            held.enter_context(hold_lock(run_lock_path(run_folder), shared=True, busy_message=waiting))
        except BusyError:
            warnings.once(waiting)
            time.sleep(_POLL_SECONDS)
        else:
            return held


class _Warnings:
    def __init__(self) -> None:
        self._given: set[str] = set()

    def once(self, message: str) -> None:
        if message not in self._given:
            self._given.add(message)
            _logger.warning("%s", message)

    @contextmanager
    def instead_of_errors(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (no fault of ours may end a night's run)
            self.once(f"{consequence}: {error if isinstance(error, OcrError | OSError) else repr(error)}")


class _Watcher:
    """Two threads, so that a W&B that hangs cannot hold up a record until VERL has rotated the step away."""

    def __init__(self, run_folder: Path, environment: Mapping[str, str]) -> None:
        self._folder, self._environment = run_folder, environment
        self._recorder = RunRecorder(run_folder)
        self._warnings = _Warnings()
        self._ending = threading.Event()
        self._scanned: tuple[float | None, float] | None = None
        self._refusals: dict[int, str] = {}
        self._waiting_for_metrics: set[Path] = set()
        self._ready_to_mirror: list[Path] = []
        self._mirrored: list[Path] = []
        self._retry_at = 0.0
        self._threads = [self._repeat(self._record_if_due), self._repeat(self._mirror_if_due)]

    def finish(self) -> None:
        notice = "Still hashing the last step, or giving it to W&B. If you stop this, `ocr-ckpt sync %s` completes it."
        timer = threading.Timer(_SILENT_SECONDS, _logger.warning, [notice, self._folder])
        timer.start()
        try:
            self._catch_up()
        finally:
            timer.cancel()

    def _catch_up(self) -> None:
        self._ending.set()
        self._threads[0].join()
        with self._warnings.instead_of_errors("A checkpoint was not recorded"):
            self._record()
        for refusal in self._refusals.values():
            self._warnings.once(f"Not recorded: {refusal}")
        retry_at = self._retry_at
        self._threads[1].join()
        if self._retry_at == retry_at:  # else W&B has failed just now
            self._mirror([*self._ready_to_mirror, *sorted(self._waiting_for_metrics)])

    def _repeat(self, action: Callable[[], None]) -> threading.Thread:
        def loop() -> None:
            while not self._ending.wait(_POLL_SECONDS):
                with self._warnings.instead_of_errors("A checkpoint was not recorded"):
                    action()

        thread = threading.Thread(target=loop, name="ocr-ckpt", daemon=True)
        thread.start()
        return thread

    def _record_if_due(self) -> None:
        tracker = self._folder / TRACKER
        saved, now = tracker.stat().st_mtime if tracker.exists() else None, time.monotonic()
        is_unsure = bool(self._refusals or self._waiting_for_metrics)
        if self._scanned is None or saved != self._scanned[0] or (is_unsure and now > self._scanned[1]):
            self._scanned = saved, now + _RESCAN_SECONDS
            self._record()

    def _record(self) -> None:
        self._refusals = self._recorder.record_steps(live=True)
        waiting = {found.path for found in self._recorder.add_metrics()}
        steps = records_in(self._folder)
        # Only the newest step can still be logged. An earlier one's launch was killed before it was.
        self._waiting_for_metrics = waiting & {found.path for found in steps[-1:]}
        self._ready_to_mirror = [found.path for found in steps if found.path not in self._waiting_for_metrics]

    def _mirror_if_due(self) -> None:
        ready_to_mirror = self._ready_to_mirror
        if (
            ready_to_mirror is not self._mirrored
            and time.monotonic() >= self._retry_at
            and self._mirror(ready_to_mirror)
        ):
            self._mirrored = ready_to_mirror

    def _mirror(self, paths: list[Path]) -> bool:
        with self._warnings.instead_of_errors("W&B is behind, and will be tried again"):
            mirror_pending([found for found in records_in(self._folder) if found.path in paths], self._environment)
            return True
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        return False
