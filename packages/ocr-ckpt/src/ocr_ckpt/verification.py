"""Compare checkpoints with their records, byte for byte."""

from pathlib import Path
from typing import Literal

from ocr_ckpt.catalog import RecordedCheckpoint, record_of, scan_folder
from ocr_ckpt.hashing import Progress, hash_files
from ocr_ckpt.layout import absolute, files_in, find_checkpoint, last_finished_step, step_of, steps_in
from ocr_ckpt.record import record_path_for
from ocr_ckpt.references import is_reference, resolve
from ocr_schema import StoreError
from ocr_schema.configs import ClosedModel

_Kind = Literal["missing", "half-written", "changed", "added", "unrecorded", "unreadable"]


class Problem(ClosedModel):
    kind: _Kind
    path: Path
    message: str


class Verification(ClosedModel):
    """The result of `verify`: the checkpoints that match their records, and the differences found."""

    intact: tuple[Path, ...]
    gone: tuple[Path, ...]
    """Earlier steps that were rotated away or pruned, which is no fault."""
    problems: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        """True if no problem was found."""
        return not self.problems


def verify(target: str | Path, *, on_progress: Progress | None = None) -> Verification:
    """Read every file of a step, a model, a run or a folder of runs, and report what differs from the records."""
    folder = absolute(Path(target))
    if not folder.exists() and (is_reference(target) or "/" not in str(target)):
        found = resolve(target)
        folder = found.folder if is_reference(target) else found.home
    if single := record_of(folder):
        checkpoints, problems = [single], []
    else:
        scan = scan_folder(folder)
        checkpoints = scan.found
        runs = sorted({folder, *(found.home for found in checkpoints)})
        unrecorded = [run / f"global_step_{step}" for run in runs for step in steps_in(run)]
        unrecorded = [step for step in unrecorded if not record_path_for(step).is_file() and not _is_rotated(step)]
        problems = [Problem(kind="unreadable", path=path, message=str(why)) for path, why in scan.unreadable.items()]
        problems += [_unrecorded(step) for step in unrecorded or ([] if checkpoints or problems else [folder])]
    # VERL never rotates away the step that it would resume from.
    gone = [
        found
        for found in checkpoints
        if not single and found.state == "gone" and found.record.global_step != last_finished_step(found.home)
    ]
    left = [found for found in checkpoints if found not in gone]
    intact, done, total = [], 0, sum(found.record.size_bytes for found in left)

    def advance(read: int, _total: int) -> None:
        if on_progress:
            on_progress(done + read, total)

    for found in left:
        differences = verify_files(found, advance)
        problems += differences
        if not differences:
            intact.append(found.folder)
        done += found.record.size_bytes
    return Verification(intact=tuple(intact), gone=tuple(found.folder for found in gone), problems=tuple(problems))


def verify_files(found: RecordedCheckpoint, on_progress: Progress | None = None) -> list[Problem]:
    if found.state == "gone":
        return [_problem("missing", found.folder, "is gone")]
    recorded = {file.path: file for file in found.record.files}
    problems, same_size = [], []
    for name, file in recorded.items():
        path = found.folder / name
        size = path.stat().st_size if path.is_file() else None
        if size is None:
            problems.append(_problem("missing", path, "is missing"))
        elif size != file.size_bytes:
            kind: _Kind = "half-written" if size < file.size_bytes else "changed"
            problems.append(_problem(kind, path, f"has {size:,} bytes, and had {file.size_bytes:,}"))
        else:
            same_size.append(name)
    problems += [
        _problem("changed", found.folder / file.path, "has its size, but other contents")
        for file in hash_files(found.folder, same_size, on_progress)
        if file != recorded[file.path]
    ]
    # An added config or adapter changes what loads. A model card does not.
    problems += [
        _problem("added", path, "is not in the record")
        for path in files_in(found.folder)
        if path.relative_to(found.folder).as_posix() not in recorded and path.suffix != ".md"
    ]
    return problems


def _problem(kind: _Kind, path: Path, finding: str) -> Problem:
    return Problem(kind=kind, path=path, message=f"{path} {finding}.")


def _is_rotated(step: Path) -> bool:
    is_earlier = (step_of(step) or 0) < (last_finished_step(step.parent) or 0)
    return is_earlier and [file.name for file in files_in(step)] == ["data.pt"]


def _unrecorded(folder: Path) -> Problem:
    try:
        find_checkpoint(folder)
    except StoreError as error:
        return Problem(kind="half-written", path=folder, message=str(error))
    remedy = "Make one with `ocr-ckpt sync` on its run, or with `register-checkpoint`"
    return _problem("unrecorded", folder, f"has all of its files, but no record to compare them with. {remedy}")
