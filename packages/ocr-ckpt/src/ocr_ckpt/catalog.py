"""Find records: in a folder, under the checkpoint root, and along the links between relatives."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from ocr_ckpt.layout import MODEL_RECORD, absolute, find_checkpoint, step_of
from ocr_ckpt.record import RECORDS, CheckpointRecord, Generation, record_path_for
from ocr_schema import StoreError

_logger = logging.getLogger(__name__)

State = Literal["present", "damaged", "gone"]

ROOT_VARIABLE = "OCR_CKPT_ROOT"
_MAX_DEPTH = 4
_EXPORTS = "exports"
# A data root has a folder for each document, and no checkpoint.
_NOT_SEARCHED = {"sources", "canonical", "views", "wandb", "node_modules", "site-packages"}


@dataclass(frozen=True)
class RecordedCheckpoint:
    """A checkpoint's record, and where that record is on disk."""

    record: CheckpointRecord
    path: Path
    """The record's own file."""

    @property
    def home(self) -> Path:
        """A step's run folder, or a model's own."""
        return home_of(self.path)

    @property
    def folder(self) -> Path:
        """The folder that holds the checkpoint's files."""
        return self.home if self.path.name == MODEL_RECORD else self.home / self.path.stem

    @property
    def state(self) -> State:
        """Whether its files are there, judged by names and sizes. `verify` also reads their contents."""
        sizes = {file.path: _size(self.folder / file.path) for file in self.record.files}
        # GRPO's rotation takes `actor` and leaves `data.pt`.
        if all(size is None for path, size in sizes.items() if path != "data.pt"):
            return "gone"
        return "present" if all(sizes[file.path] == file.size_bytes for file in self.record.files) else "damaged"

    @property
    def default_export_folder(self) -> Path:
        """The folder in its run that a step is exported to, unless another is named."""
        return self.home / _EXPORTS / self.folder.name

    def model_folder(self) -> Path | None:
        """Return a folder that transformers can load these weights from: this one, or an export of it."""
        # After LoRA, a step's own weights have PEFT's names. transformers would skip them all, and only warn.
        has_adapters = any(file.path.endswith("lora_train_meta.json") for file in self.record.files)
        if self.state == "present" and not has_adapters:
            for inside in ("", "huggingface", "actor/huggingface", "model/huggingface", "actor/model/huggingface"):
                if _is_model(self.folder / inside):
                    return self.folder / inside
        return (
            _export_among(self, Scan.of(_linked_folders(self)).found)
            or _export_among(self, records_in(self.default_export_folder))
            or _export_among(self, scan_roots().found)
        )


@dataclass(frozen=True)
class Scan:
    """The records of some runs and models. What an unreadable one means is for the caller to say."""

    found: list[RecordedCheckpoint]
    """By folder, and oldest first."""
    unreadable: dict[Path, StoreError]
    """By the record's path."""

    @classmethod
    def of(cls, homes: Iterable[Path]) -> Self:
        found, unreadable = [], {}
        for home in distinct_folders(homes):
            steps = (path for path in home.glob(f"{RECORDS}/*.json") if step_of(path.with_suffix("")) is not None)
            records = []
            for path in [*home.glob(MODEL_RECORD), *steps]:
                try:
                    records.append(RecordedCheckpoint(CheckpointRecord.read(path), path))
                except StoreError as error:
                    unreadable[path] = error
            # A run that is started afresh in its folder counts from zero again.
            found += sorted(records, key=lambda one: (one.record.launch or 0, one.record.global_step))
        return cls(found, unreadable)

    def whole(self) -> list[RecordedCheckpoint]:
        for error in self.unreadable.values():
            raise error
        return self.found

    def readable(self) -> list[RecordedCheckpoint]:
        for error in self.unreadable.values():
            _logger.warning("A record is passed over: %s", error)
        return self.found


def list_checkpoints(folder: Path | None = None) -> list[RecordedCheckpoint]:
    """List the records in and under `folder`, by default the checkpoint root, by run and oldest first.

    A record that cannot be read is left out, with a warning.
    """
    if folder is None:
        return scan_roots().readable()
    found = record_of(folder)
    return [found] if found else scan_folder(folder).readable()


def scan_folder(folder: Path) -> Scan:
    if not folder.is_dir():
        raise StoreError(f"{folder} is not a folder. Give a run's folder, or a folder that holds runs.")
    return Scan.of(homes_under(absolute(folder)))


def checkpoint_roots() -> list[Path]:
    written = os.environ.get(ROOT_VARIABLE, "").split(os.pathsep)
    return [absolute(Path(root).expanduser()) for root in written if root] or [Path.cwd()]


def scan_roots() -> Scan:
    return Scan.of(_homes_under_roots())


def records_in(folder: Path) -> list[RecordedCheckpoint]:
    """List the records of one run or one model, oldest first. Raise `StoreError` if one cannot be read."""
    return Scan.of([folder]).whole()


def home_of(record_path: Path) -> Path:
    return record_path.parent if record_path.name == MODEL_RECORD else record_path.parent.parent


def record_of(path: Path) -> RecordedCheckpoint | None:
    """Return the record of a model folder, of a step, or of the step that `path` is a part of."""
    for folder in (absolute(path), path.resolve()):
        for candidate in (folder, *(parent for parent in folder.parents[:3] if step_of(parent) is not None)):
            record_path = record_path_for(candidate)
            if record_path.is_file():
                return RecordedCheckpoint(CheckpointRecord.read(record_path), record_path)
    return None


def related_records(checkpoints: Sequence[RecordedCheckpoint]) -> Scan:
    """Scan the folders of these records, the checkpoint root, and all that links lead to from them."""
    related, visited = Scan([], {}), set[Path]()
    homes = [*(checkpoint.home for checkpoint in checkpoints), *_homes_under_roots()]
    while homes := [home for home in homes if home.resolve() not in visited]:
        visited.update(home.resolve() for home in homes)
        scan = Scan.of(homes)
        related = Scan(related.found + scan.found, related.unreadable | scan.unreadable)
        homes = [folder for member in scan.found for folder in _linked_folders(member)]
    return related


def locate(generation: Generation, related: Iterable[RecordedCheckpoint]) -> RecordedCheckpoint | None:
    copies = [member for member in related if member.record.fingerprint == generation.fingerprint]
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


def distinct_folders(folders: Iterable[Path]) -> list[Path]:
    """Of the paths that lead to one folder, keep the first."""
    by_place: dict[Path, Path] = {}
    for folder in folders:
        by_place.setdefault(folder.resolve(), folder)
    return list(by_place.values())


def _homes_under_roots() -> list[Path]:
    return [home for root in checkpoint_roots() for home in homes_under(root)]


def _linked_folders(checkpoint: RecordedCheckpoint) -> list[Path]:
    """List the folders where its parent and its children were last seen."""
    return sorted(filter(None, {link.follow(checkpoint.path) for link in checkpoint.record.relatives}))


def _export_among(step: RecordedCheckpoint, candidates: Iterable[RecordedCheckpoint]) -> Path | None:
    for candidate in candidates:
        record = candidate.record
        made_from_step = record.ancestors and record.ancestors[0].fingerprint == step.record.fingerprint
        if record.kind == "export" and made_from_step and not record.merged_from and candidate.state == "present":
            return candidate.folder
    return None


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
