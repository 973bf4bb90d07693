"""Delete the steps that nothing needs. Their records stay, and so does every file that no record lists."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from ocr_ckpt.catalog import RecordedCheckpoint, Scan, record_of, records_in, related_records, scan_folder
from ocr_ckpt.hashing import Progress
from ocr_ckpt.launches import read_launches, run_lock_path
from ocr_ckpt.layout import last_finished_step
from ocr_ckpt.ranking import rankings
from ocr_ckpt.references import is_reference, resolve
from ocr_ckpt.verification import verify_files
from ocr_schema import BusyError, ConfigError, StoreError
from ocr_schema.configs import ClosedModel
from ocr_schema.disk import hold_lock


class Verdict(ClosedModel):
    reference: str
    folder: Path
    size_bytes: int
    kept_because: tuple[str, ...]
    """Empty for a step that goes."""


class Pruning(ClosedModel):
    """The result of `prune`: each step, with the reasons for which it is kept."""

    deleted: bool
    """False for a preview."""
    steps: tuple[Verdict, ...]

    @property
    def freed_bytes(self) -> int:
        """The size of the steps that were deleted or, in a preview, would be."""
        return sum(step.size_bytes for step in self.steps if not step.kept_because)


def prune(
    target: str | Path,
    *,
    keep_latest: int = 1,
    keep_best: int = 1,
    metric: str | None = None,
    delete: bool = False,
    on_progress: Progress | None = None,
) -> Pruning:
    """Keep each run's latest and best steps, and every ancestor of a checkpoint that stays anywhere.

    `target` is a run's name or folder, or a folder of runs. Exports always stay, and so do the steps of a run that is
    still going. Without `delete`, nothing is deleted.
    """
    if keep_latest < 1 or keep_best < 0:
        raise ConfigError(f"--keep-latest is {keep_latest} and --keep-best {keep_best}. Give at least 1 and 0.")
    homes = _homes_of(target)
    with ExitStack() as locks:
        running = [home for home in homes if _is_running(home, locks if delete else None)]
        runs = [records_in(home) for home in homes]
        steps = [step for run in runs for step in run if step.state != "gone"]
        reasons = {step.path.resolve(): ["its run is still going"] if step.home in running else [] for step in steps}
        for run in runs:
            for step, reason in _kept_of(run, keep_latest, keep_best, metric):
                reasons[step.path.resolve()].append(reason)
        for step in steps:
            if not reasons[step.path.resolve()] and _was_rewritten(step, on_progress):
                reasons[step.path.resolve()].append("differs from its record")
        related = [member for member in _every_record(related_records(steps)) if member.state != "gone"]
        _keep_link_targets(steps, related, reasons)
        _keep_ancestors(steps, related, reasons)
        if delete:
            _delete_unkept(steps, reasons, on_progress)
    verdicts = (
        Verdict(
            reference=step.record.reference,
            folder=step.folder,
            size_bytes=step.record.size_bytes,
            kept_because=tuple(dict.fromkeys(reasons[step.path.resolve()])),
        )
        for step in steps
    )
    return Pruning(deleted=delete, steps=tuple(verdicts))


def _homes_of(target: str | Path) -> list[Path]:
    # Whoever names one step means that step, and would lose the others.
    if is_reference(target) or record_of(Path(target)):
        raise ConfigError(f"{target} is one checkpoint, and prune thins out whole runs. Give a run's name or folder.")
    found = _every_record(scan_folder(Path(target))) if Path(target).is_dir() else [resolve(target)]
    if homes := dict.fromkeys(one.home for one in found if one.record.kind == "step"):
        return list(homes)
    raise StoreError(f"{target} has no recorded step. Give a run's folder, or a folder that holds runs.")


def _every_record(scan: Scan) -> list[RecordedCheckpoint]:
    try:
        return scan.whole()
    except StoreError as error:
        raise StoreError(f"Cannot tell which steps another checkpoint needs, so none was deleted: {error}") from None


def _is_running(run_folder: Path, locks: ExitStack | None) -> bool:
    """Tell whether a launch is training there. If none is, none starts until `locks` is closed."""
    try:
        with ExitStack() as probe:
            (locks or probe).enter_context(hold_lock(run_lock_path(run_folder), shared=False, busy_message=""))
    except BusyError:
        return True
    except StoreError:
        if locks:  # a preview also works in a folder that is not ours
            raise
    return False


def _kept_of(
    run: list[RecordedCheckpoint], keep_latest: int, keep_best: int, metric: str | None
) -> list[tuple[RecordedCheckpoint, str]]:
    left = [step for step in run if step.state != "gone"]
    whole = [step for step in left if step.state == "present"]
    best_of_left = [ranking[:keep_best] for ranking in rankings(left, metric)]
    finished = last_finished_step(run[0].home)
    # Until a launch has saved a step, its next try starts from the same one.
    resumed = [
        launch.resumed_step
        for launch in read_launches(run[0].home)[-1:]
        if all(step.record.launch != launch.number for step in whole)
    ]
    return [
        *((step, "latest") for step in whole[-keep_latest:]),
        *((step, "latest") for step in left if step.record.global_step == finished),
        *((step, "resumed from") for step in left if step.record.global_step in resumed),
        *((step, "best") for ranking in rankings(whole, metric) for step in ranking[:keep_best]),
        # Users remove a good step's optimiser files to save room.
        *((step, "best, but incomplete") for ranking in best_of_left for step in ranking if step.state != "present"),
        *((step, "is a link") for step in left if step.folder.is_symlink()),
    ]


def _keep_link_targets(
    steps: list[RecordedCheckpoint], related: list[RecordedCheckpoint], reasons: dict[Path, list[str]]
) -> None:
    """Keep a step that another checkpoint's files lead into, or a link such as `RUN/chosen`."""
    links = [child for home in {step.home for step in steps} for child in home.iterdir() if child.is_symlink()]
    for member in related:
        own = member.folder.parent.resolve() / member.folder.name
        paths = (own / file.path for file in member.record.files)
        links += [path for path in paths if not Path(os.path.realpath(path)).is_relative_to(own)]
    ends = {link: Path(os.path.realpath(link)) for link in links}
    reached = {place: link for link, end in ends.items() for place in (end, *end.parents)}
    for step in steps:
        link = reached.get(step.folder.resolve())
        if link and not step.folder.is_symlink():
            reasons[step.path.resolve()].append(f"{link} leads to it")


def _keep_ancestors(
    steps: list[RecordedCheckpoint], related: list[RecordedCheckpoint], reasons: dict[Path, list[str]]
) -> None:
    # A record lists all of its ancestors, so one pass over those that stay is enough.
    staying = [member for member in related if reasons.get(member.path.resolve(), ["outside the target"])]
    needed = {one.fingerprint: member.record.reference for member in staying for one in member.record.ancestors}
    # A run that has saved nothing yet is known only by its launch.
    for step in steps:
        for folder in filter(None, (link.follow(step.path) for link in step.record.relatives)):
            for launch in read_launches(folder)[-1:]:
                needed = dict.fromkeys((one.fingerprint for one in launch.ancestors), launch.provenance.name) | needed
    for step in steps:
        if descendant := needed.get(step.record.fingerprint):
            reasons[step.path.resolve()].append(f"ancestor of {descendant}")


def _was_rewritten(step: RecordedCheckpoint, on_progress: Progress | None) -> bool:
    """Tell whether a file may be another than the one recorded. Missing files are what a stopped prune leaves."""
    files = [
        (file, (step.folder / file.path).stat()) for file in step.record.files if (step.folder / file.path).exists()
    ]
    if any(stat.st_size != file.size_bytes for file, stat in files):
        return True
    # A copy has new times and the old contents, so only the hashes can tell. `cp -p` and `mv` keep the mtime.
    is_newer = any(max(stat.st_mtime, stat.st_ctime) > step.record.saved_at.timestamp() + 1e-3 for _, stat in files)
    return is_newer and any(problem.kind == "changed" for problem in verify_files(step, on_progress))


def _delete_unkept(
    steps: list[RecordedCheckpoint], reasons: dict[Path, list[str]], on_progress: Progress | None
) -> None:
    unkept = [step for step in steps if not reasons[step.path.resolve()]]
    thinned = {step.home for step in unkept}
    for step in steps:
        if step.home in thinned and {"latest", "best"} & set(reasons[step.path.resolve()]):
            _require_intact(step, on_progress)
    for step in unkept:
        _delete(step)


def _require_intact(survivor: RecordedCheckpoint, on_progress: Progress | None) -> None:
    if damage := [problem for problem in verify_files(survivor, on_progress) if problem.kind != "added"]:
        raise StoreError(f"Nothing was deleted, since a step that would stay is damaged: {damage[0].message}")


def _delete(step: RecordedCheckpoint) -> None:
    inside = step.folder.resolve()
    for file in step.record.files:
        path = step.folder / file.path
        if path.parent.resolve().is_relative_to(inside):  # a linked folder may be shared with other steps
            path.unlink(missing_ok=True)
    for parent, folders, _ in os.walk(step.folder, topdown=False):
        for name in folders:
            recorded_through = f"{Path(parent, name).relative_to(step.folder).as_posix()}/"
            if Path(parent, name).is_symlink() and any(f.path.startswith(recorded_through) for f in step.record.files):
                Path(parent, name).unlink()
        with suppress(OSError):  # it holds a file of the user's
            Path(parent).rmdir()
