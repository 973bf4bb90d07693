"""The record of one checkpoint. It holds its whole ancestry, so that it says the same when all else is gone."""

import fcntl
import os
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import FiniteFloat

from ocr_ckpt.layout import MODEL_RECORD, Layout, absolute, step_of
from ocr_schema import StoreError
from ocr_schema.configs import ClosedModel
from ocr_schema.disk import write_atomically
from ocr_schema.manifests import InnerPath
from ocr_schema.stored import Stored, WithTeachers, read_stored

TrainingMode = Literal["sft", "grpo", "dpo", "kd_sft"]
FORMAT_VERSION = 1
RECORDS = "records"
NAME_CHARACTERS = "A-Za-z0-9_.-"
MAX_NAME_LENGTH = 128
REMEDY = "Restore it, or move it away and record the checkpoint again."


class RecordedFile(ClosedModel):
    path: InnerPath
    """Relative to the checkpoint's folder."""
    size_bytes: int
    sha256: str


class ViewOrigin(WithTeachers):
    """A view as it was when a run read it."""

    name: str
    fingerprint: str
    sources: dict[str, str]
    """The fingerprint of each source that the view was built from."""
    role: Literal["train", "validation"] = "train"


class WandbTarget(ClosedModel):
    project: str
    entity: str | None = None
    training_run_id: str | None = None
    """The trainer's own W&B run. Artifacts are logged in a run beside it, so that it is never disturbed."""


class Mirror(ClosedModel):
    """Where W&B has the record."""

    project: str
    entity: str | None
    run_id: str
    aliases: tuple[str, ...]
    digest: str
    """W&B's digest of the files' contents."""
    offline_folder: str | None
    """For `wandb sync`, if the run was offline."""

    @property
    def run_path(self) -> str:
        return "/".join(filter(None, [self.entity, self.project, self.run_id]))


class Link(ClosedModel):
    """Another run's or model's folder, by two ways: one holds if both move together, the other if only this does."""

    relative: str
    absolute: str

    @classmethod
    def between(cls, record_path: Path, folder: Path) -> Self:
        target = folder.resolve()
        return cls(relative=os.path.relpath(target, record_path.parent.resolve()), absolute=str(target))

    def follow(self, record_path: Path) -> Path | None:
        places = (absolute(record_path.parent.resolve() / self.relative), Path(self.absolute))
        return next((place for place in places if os.path.isdir(place)), None)  # noqa: PTH112 (Path's may raise)


class Provenance(ClosedModel):
    """How a checkpoint was trained: the facts that a run knows before it saves anything."""

    name: str
    """The NAME of `NAME:best`, and of the W&B artifact."""
    training_mode: TrainingMode | None
    """None, like the next two, only for a merged model, and an export of a step that had no record."""
    model_id: str | None
    """The folder or Hub id that training started from."""
    config_hash: str | None
    git_commit: str | None = None
    views: tuple[ViewOrigin, ...] = ()
    data_fingerprint: str | None = None
    """A hash of the training rows, whether or not they are a view's."""
    student_source: str | None = None
    teacher_source: str | None = None


class MergedModel(ClosedModel):
    model_id: str
    """Its folder or Hub id."""
    fingerprint: str | None
    """None if it had no record."""
    weight: float


class Generation(Provenance):
    """One checkpoint in a line of descent."""

    kind: Literal["step", "export"]
    global_step: int
    fingerprint: str
    """A hash of the files' names and contents."""
    saved_at: datetime
    metrics: dict[str, FiniteFloat] = {}
    """What VERL logged at this step, under VERL's names."""
    mirror_to: WandbTarget | None = None
    merged_from: tuple[MergedModel, ...] = ()
    """The models that this one is the mean of."""

    @property
    def reference(self) -> str:
        return f"{self.name}:step-{self.global_step}"


class CheckpointRecord(Generation, Stored):
    """The record of one checkpoint: its files with their hashes, how it was trained, and its ancestors."""

    format_version: int = FORMAT_VERSION
    layout: Layout
    files: tuple[RecordedFile, ...]
    ancestors: tuple[Generation, ...] = ()
    """The parent first, or all the parents of a merged model. Earlier steps of the same run are not ancestors."""
    launch: int | None = None
    """Which launch of its run saved it."""
    first_launch: int | None = None
    """The launch that started afresh, and that the later ones up to `launch` resumed. An export has its step's."""
    relatives: tuple[Link, ...] = ()
    """Where its parent and its children were last seen."""
    wandb: Mirror | None = None
    """None until W&B has taken the artifact."""

    @property
    def size_bytes(self) -> int:
        """The size of all of its files."""
        return sum(file.size_bytes for file in self.files)

    @property
    def line(self) -> tuple[Generation, ...]:
        """This checkpoint, then its ancestors."""
        return (Generation(**{name: getattr(self, name) for name in Generation.model_fields}), *self.ancestors)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a record. Raise `StoreError` if it is damaged, or from a newer release."""
        return read_stored(cls, path, remedy=REMEDY)


def record_path_for(checkpoint_folder: Path) -> Path:
    """A step's record lies outside it, since VERL rotates steps away. A model's travels inside its folder."""
    if step_of(checkpoint_folder) is None or (checkpoint_folder / "config.json").is_file():
        return checkpoint_folder / MODEL_RECORD
    return checkpoint_folder.parent / RECORDS / f"{checkpoint_folder.name}.json"


def write_stored(stored: Stored, path: Path) -> None:
    try:
        write_atomically(path, stored.to_bytes())
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Make that folder writable.") from None


def update_record(path: Path, changes: Callable[[CheckpointRecord], dict[str, object]]) -> CheckpointRecord:
    """Change a record without undoing what its run, its mirror or an export changes at the same moment."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network disks have no locks
            fcntl.flock(folder, fcntl.LOCK_EX)
        before = CheckpointRecord.read(path)
        after = before.model_copy(update=changes(before))
        if after != before:
            write_stored(after, path)
        return after
    finally:
        os.close(folder)


def artifact_name(text: str) -> str:
    """Return the text in the characters that W&B allows. The end is kept, since that is where two paths differ."""
    return re.sub(f"[^{NAME_CHARACTERS}]+", "-", text)[-MAX_NAME_LENGTH:].strip("-") or "run"
