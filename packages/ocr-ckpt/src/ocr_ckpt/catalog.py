"""Find records: in a folder, under the checkpoint root, and along the links between relatives."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from ocr_ckpt.layout import MODEL_RECORD, absolute, find_checkpoint, step_of
from ocr_ckpt.record import RECORDS, CheckpointRecord, Generation, record_path_for
from ocr_schema import StoreError

State = Literal["present", "damaged", "gone"]

ROOT_VARIABLE = "OCR_CKPT_ROOT"
_MAX_DEPTH = 4
_EXPORTS = "exports"
# A data root has a folder for each document, and no checkpoint.
_NOT_SEARCHED = {"sources", "canonical", "views", "wandb", "node_modules", "site-packages"}


@dataclass(frozen=True)
class RecordedCheckpoint:
    record: CheckpointRecord
    path: Path
    """Of the record."""

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(CheckpointRecord.read(path), path)

    @property
    def home(self) -> Path:
        """A step's run folder, or a model's own."""
        return self.path.parent if self.path.name == MODEL_RECORD else self.path.parent.parent

    @property
    def folder(self) -> Path:
        return self.home if self.path.name == MODEL_RECORD else self.home / self.path.stem

    @property
    def state(self) -> State:
        """By names and sizes alone; `verify` reads the contents."""
        sizes = {file.path: _size(self.folder / file.path) for file in self.record.files}
        # GRPO's rotation takes `actor` and leaves `data.pt`.
        if all(size is None for path, size in sizes.items() if path != "data.pt"):
            return "gone"
        return "present" if all(sizes[file.path] == file.size_bytes for file in self.record.files) else "damaged"

    @property
    def default_export_folder(self) -> Path:
        return self.home / _EXPORTS / self.folder.name

    def model_folder(self) -> Path | None:
        """Return a folder that transformers can load these weights from: this one, or an export of it."""
        # After LoRA, a step's own weights have PEFT's names. transformers would skip them all, and only warn.
        has_adapters = any(file.path.endswith("lora_train_meta.json") for file in self.record.files)
        if self.state == "present" and not has_adapters:
            for inside in ("", "huggingface", "actor/huggingface", "model/huggingface", "actor/model/huggingface"):
                if _is_model(self.folder / inside):
                    return self.folder / inside
        return _export_among(self, [*self.relatives(), *records_in(self.default_export_folder)]) or _export_among(
            self, records_under_root()
        )

    def relatives(self) -> list["RecordedCheckpoint"]:
        """List the records in the folders where its parent and its children were last seen."""
        folders = {folder for link in self.record.relatives if (folder := link.follow(self.path))}
        return [found for folder in sorted(folders) for found in records_in(folder)]


def list_checkpoints(folder: Path | None = None) -> list[RecordedCheckpoint]:
    """List the records in and under `folder`, by default the checkpoint root, by run and oldest first."""
    if folder is None:
        return records_under_root()
    if found := record_of(folder):
        return [found]
    if not folder.is_dir():
        raise StoreError(f"{folder} is not a folder. Give a run's CKPTS_DIR, or a folder that holds runs.")
    return _distinct(found for home in homes_under(absolute(folder)) for found in records_in(home))


def checkpoint_roots() -> list[Path]:
    written = os.environ.get(ROOT_VARIABLE, "").split(os.pathsep)
    return [absolute(Path(root).expanduser()) for root in written if root] or [Path.cwd()]


def records_under_root() -> list[RecordedCheckpoint]:
    return _distinct(found for root in checkpoint_roots() for home in homes_under(root) for found in records_in(home))


def records_in(folder: Path) -> list[RecordedCheckpoint]:
    """List the records of one run or one model, oldest first."""
    paths = [*folder.glob(MODEL_RECORD), *folder.glob(f"{RECORDS}/global_step_*.json")]
    found = [RecordedCheckpoint.read(path) for path in paths if path.name == MODEL_RECORD or _names_a_step(path)]
    # A run that is started afresh in its folder counts from zero again.
    return sorted(found, key=lambda checkpoint: (checkpoint.record.launch or 0, checkpoint.record.global_step))


def record_of(path: Path) -> RecordedCheckpoint | None:
    """Return the record of a model folder, of a step, or of the step that `path` is a part of."""
    for folder in (absolute(path), path.resolve()):
        for candidate in (folder, *(parent for parent in folder.parents[:3] if step_of(parent) is not None)):
            if (record_path := record_path_for(candidate)).is_file():
                return RecordedCheckpoint.read(record_path)
    return None


def family_of(checkpoints: Sequence[RecordedCheckpoint]) -> list[RecordedCheckpoint]:
    """List these records, those under the checkpoint root, and all that links lead to from them."""
    family = _distinct([*checkpoints, *records_under_root()])
    visited = {member.home.resolve() for member in family if member.record.kind == "export"}
    for member in family:  # which grows meanwhile
        for link in member.record.relatives:
            if (folder := link.follow(member.path)) and folder.resolve() not in visited:
                visited.add(folder.resolve())
                family += records_in(folder)
    return _distinct(family)


def locate(generation: Generation, family: Iterable[RecordedCheckpoint]) -> RecordedCheckpoint | None:
    copies = [member for member in family if member.record.fingerprint == generation.fingerprint]
    return min(copies, key=lambda copy: (copy.state != "present", copy.record.name != generation.name), default=None)


def homes_under(folder: Path, depth: int = _MAX_DEPTH) -> Iterator[Path]:
    """Yield the folders of the runs and of the recorded models."""
    try:
        with os.scandir(folder) as entries:
            children = sorted(entry.name for entry in entries if entry.name == MODEL_RECORD or entry.is_dir())
    except OSError:
        return  # someone else's folder
    if RECORDS in children or MODEL_RECORD in children:
        yield folder
    is_run = RECORDS in children and "launches" in children
    for name in children if depth else ():
        passed_over = name.startswith(".") or name in _NOT_SEARCHED or (is_run and name == "launches")
        if not passed_over and (step_of(folder / name) is None or (folder / name / MODEL_RECORD).is_file()):
            yield from homes_under(folder / name, depth - 1)


def _distinct(checkpoints: Iterable[RecordedCheckpoint]) -> list[RecordedCheckpoint]:
    by_place: dict[Path, RecordedCheckpoint] = {}
    for checkpoint in checkpoints:
        by_place.setdefault(checkpoint.path.parent.resolve() / checkpoint.path.name, checkpoint)
    return list(by_place.values())


def _export_among(step: RecordedCheckpoint, candidates: Iterable[RecordedCheckpoint]) -> Path | None:
    for candidate in candidates:
        record = candidate.record
        made_from_step = record.ancestors and record.ancestors[0].fingerprint == step.record.fingerprint
        if record.kind == "export" and made_from_step and candidate.state == "present":
            return candidate.folder
    return None


def _names_a_step(record_path: Path) -> bool:
    return step_of(record_path.with_suffix("")) is not None


def _is_model(folder: Path) -> bool:
    try:
        return find_checkpoint(folder).layout == "huggingface"
    except StoreError:
        return False


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return None
