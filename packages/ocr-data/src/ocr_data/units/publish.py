"""Move staged files into place through a journal, so that a crash leaves the old output or the new.

New files never take an old one's name, the manifest moves last, and old files go only after it.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ocr_data.units.staging import Staging
from ocr_schema import FORMAT_VERSION, BusyError, StoreError
from ocr_schema.disk import hold_lock, write_atomically
from ocr_schema.manifests import StoredFile
from ocr_schema.stored import Stored, read_stored


class _Journal(Stored):
    format_version: int = FORMAT_VERSION
    moves: dict[str, str]
    """Each published path with the name of its staged file, in the order of moving."""
    folders: list[str]
    """Where any other `part-*` file is out of date."""


@contextmanager
def sole_writer(staging: Staging, *, busy_message: str) -> Iterator[None]:
    """Lock the output, and first complete what a crashed writer left."""
    with hold_lock(staging.work / "lock", shared=False, busy_message=busy_message):
        _complete(staging)
        for unfinished in staging.work.glob("staged/*.tmp"):
            unfinished.unlink(missing_ok=True)
        yield


def complete_if_interrupted(staging: Staging) -> None:
    """For readers: complete a crashed writer's journal, if nobody else is and we may."""
    if (staging.work / "journal.json").exists():
        with suppress(BusyError, StoreError), sole_writer(staging, busy_message=""):
            pass


def publish(staging: Staging, files: list[StoredFile], documents: dict[Path, bytes], folders: list[str]) -> None:
    """Publish `files`, then `documents` in their order, the manifest being the last."""
    moves = {file.path: staging.staged_path(file).name for file in files}
    # All is written before anything moves, so a full disk stops us while the old output stands.
    for path, content in documents.items():
        write_atomically(staging.work / "staged" / f"{path.name}.next", content)
        moves[path.relative_to(staging.root).as_posix()] = f"{path.name}.next"
    try:
        write_atomically(staging.work / "journal.json", _Journal(moves=moves, folders=folders).to_bytes())
        _complete(staging)
    except KeyboardInterrupt:
        _complete(staging)
        raise


def _complete(staging: Staging) -> None:
    journal_file = staging.work / "journal.json"
    if not journal_file.exists():
        return
    journal = read_stored(_Journal, journal_file, remedy="Remove it, and run the command with its overwrite flag.")
    for published, staged_name in journal.moves.items():
        staged = staging.work / "staged" / staged_name
        if staged.exists():
            (staging.root / published).parent.mkdir(parents=True, exist_ok=True)
            staged.replace(staging.root / published)
    for folder in journal.folders:
        for path in (staging.root / folder).glob("part-*"):
            if f"{folder}/{path.name}" not in journal.moves:
                path.unlink()
        with suppress(OSError):
            (staging.root / folder).rmdir()  # only if empty
    shutil.rmtree(staging.work / "staged", ignore_errors=True)
    journal_file.unlink()
