"""Catch up: record the steps that a run left unrecorded, and give W&B the records that it lacks."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ocr_ckpt.catalog import RecordedCheckpoint, distinct_folders, homes_under, record_of, records_in, scan_folder
from ocr_ckpt.hashing import Progress
from ocr_ckpt.launches import RunRecorder
from ocr_ckpt.layout import absolute
from ocr_ckpt.record import CheckpointRecord
from ocr_schema import OcrError, StoreError

_logger = logging.getLogger(__name__)

# W&B's client retries for hours. It gets this long for each record, and the time to read the files from a slow disk.
_MIRROR_SECONDS = 90
_MIRROR_BYTES_PER_SECOND = 100e6


@dataclass(frozen=True)
class Synced:
    """The result of `sync_records`: the references of the checkpoints that it recorded, and that it mirrored."""

    recorded: tuple[str, ...]
    mirrored: tuple[str, ...]


def sync_records(folder: Path, *, mirror: bool = True, on_progress: Progress | None = None) -> Synced:
    """Record the unrecorded steps of the runs in and under `folder`, then give W&B the records that it lacks."""
    single = record_of(folder)
    folder = single.home if single else absolute(folder)
    before = {(found.path, found.record.fingerprint) for found in scan_folder(folder).found}
    checkpoints, failures = [], []
    for home in distinct_folders(homes_under(folder)):
        try:
            recorder = RunRecorder(home)
            for refusal in recorder.record_steps(live=False, on_progress=on_progress).values():
                _logger.warning("Not recorded: %s", refusal)
            recorder.add_metrics()
            checkpoints += records_in(home)
        except StoreError as error:  # one run's damaged record holds up no other run
            failures.append(str(error))
    if not checkpoints and not failures:
        raise StoreError(f"{folder} has no checkpoint of a run of ours. For another's, use `register-checkpoint`.")
    # Parents first, so that their children's edges have somewhere to end.
    parents_first = sorted(checkpoints, key=lambda found: len(found.record.ancestors))
    mirrored = mirror_pending(parents_first, os.environ) if mirror else []
    if failures:
        raise StoreError("\n".join(failures))
    recorded = [found for found in checkpoints if (found.path, found.record.fingerprint) not in before]
    return Synced(*(tuple(found.record.reference for found in group) for group in (recorded, mirrored)))


def _awaits_mirror(record: CheckpointRecord, environment: Mapping[str, str]) -> bool:
    mode = environment.get("WANDB_MODE", "online")
    if record.mirror_to is None or mode == "disabled":
        return False
    # What was logged offline is logged again once online, now with its edges. W&B knows it by its digest.
    return record.wandb is None or (record.wandb.offline_folder is not None and mode not in ("offline", "dryrun"))


def mirror_pending(records: Sequence[RecordedCheckpoint], environment: Mapping[str, str]) -> list[RecordedCheckpoint]:
    """Mirror and return those that W&B lacks, in a process that can be ended when W&B hangs, or raise `OcrError`."""
    checkpoints = [found for found in records if _awaits_mirror(found.record, environment)]
    if not checkpoints:
        return []
    seconds = sum(_MIRROR_SECONDS + found.record.size_bytes / _MIRROR_BYTES_PER_SECOND for found in checkpoints)
    command = [sys.executable, "-P", "-m", "ocr_ckpt.mirror", *(str(found.path) for found in checkpoints)]
    # With WANDB_SERVICE, the child would share, and at its exit stop, the caller's own W&B service.
    variables = {name: value for name, value in environment.items() if name != "WANDB_SERVICE"}
    with subprocess.Popen(
        command,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        errors="replace",
        start_new_session=True,
    ) as child:
        try:
            message = child.communicate(timeout=seconds)[0].strip()
        except subprocess.TimeoutExpired:
            message = ""
        finally:
            if child.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
    if child.returncode:
        cause = f"did not answer in {seconds:.0f} s" if child.returncode == -signal.SIGKILL else "failed"
        remedy = f"The records are safe on disk. Run `ocr-ckpt sync {checkpoints[0].home}` later."
        raise OcrError(message or f"W&B {cause}. {remedy}")
    return checkpoints
