"""Manifests: the one list of an output's files, and of what went into it."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator

from ocr_schema.configs.closed_model import ClosedModel
from ocr_schema.stored import Stored, WithTeachers, read_stored
from ocr_schema.tasks import Task
from ocr_schema.vocabulary import FORMAT_VERSION, ImageMode, Stage

__all__ = ["REMEDY", "ExportReport", "InnerPath", "Mixture", "MixturePart", "RowCount", "SkippedSample", "StoredFile"]

REMEDY = "Export or build again into a new folder, or restore it."


def _check_stays_inside(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"{path!r} leaves its folder")
    return path


InnerPath = Annotated[str, AfterValidator(_check_stays_inside)]


class StoredFile(ClosedModel):
    path: InnerPath
    """Relative to the canonical root, or to the view."""
    rows: int
    size_bytes: int
    sha256: str

    def is_at(self, path: Path) -> bool:
        """Tell whether a file of this size is there. Validation compares the hash too."""
        return path.exists() and path.stat().st_size == self.size_bytes


class _Manifest(WithTeachers, Stored):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    """Changes when, and only when, a file's content does."""

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_stored(cls, path, remedy=REMEDY)


class SkippedSample(ClosedModel):
    sample_id: str
    reason: Literal["malformed", "unreadable_image"]
    message: str


class ExportReport(ClosedModel):
    scanned_samples: int
    skipped_samples: int
    documents: int
    pages: int
    regions: int
    assets: int
    task_records: dict[str, int]
    rejects: dict[str, int]
    """Regions and labels that were left out, by reason."""
    repairs: dict[str, int]
    """Boxes and pages that were corrected or assumed, by kind."""
    errors: tuple[SkippedSample, ...]


class SourceManifest(_Manifest):
    source_name: str
    adapter: str
    adapter_version: int
    tasks: tuple[Task, ...]
    is_benchmark: bool = False
    """Its rows stay out of a view's train split unless the view asks for them."""
    roots: dict[str, str]
    """The folders that stored paths start from: relative to the data root if inside it, else absolute."""
    report: ExportReport
    parts: dict[str, dict[str, StoredFile]]
    """Files by part, then by table. The tables of one part hold the same documents."""


class RowCount(ClosedModel):
    task: Task
    source_name: str
    split: str
    rows: int


class MixturePart(ClosedModel):
    name: str
    weight: float
    """As a share of all weights."""
    rows: int
    drawn: int
    """How many places in the order it fills. Above `rows`, its rows repeat."""


class Mixture(ClosedModel):
    order: StoredFile
    """A NumPy file of int64: for each place in an epoch, a row's position in the train split's files."""
    contiguous: int | None
    """Each aligned run of this many places is of one task."""
    parts: tuple[MixturePart, ...]


class ViewManifest(_Manifest):
    name: str
    stage: Stage
    image_mode: ImageMode
    profile: str
    split_level: Literal["document", "page", "record"]
    config_hash: str
    image_root: str
    """What referenced images are relative to, as a path from the view."""
    canonical_root: str | None
    """A path from the view; none in a copy made by `sync`."""
    sources: dict[str, str]
    """The fingerprint that each source had."""
    codecs: dict[str, str]
    """The versions of the libraries that wrote the images, and of our own `drawing` of pages."""
    row_counts: tuple[RowCount, ...]
    rejects: dict[str, int]
    """Rows that were left out, by reason."""
    deselected: dict[str, int]
    """Rows that the config's `exclude` and `sample` took out. They are counted, but not listed."""
    repairs: dict[str, int]
    image_bytes: int
    splits: dict[str, tuple[StoredFile, ...]]
    reject_files: tuple[StoredFile, ...]
    mixture: Mixture | None = None
    needs_profile: bool = False
    """Without its stored profile, the view would show a model other pixels."""

    def to_bytes(self) -> bytes:
        # Left out where it can be, so that the first release refuses only the views that it would misread.
        return (
            self.model_dump_json(indent=1, exclude=None if self.needs_profile else {"needs_profile"}).encode() + b"\n"
        )

    @property
    def shards(self) -> list[StoredFile]:
        return [file for files in self.splits.values() for file in files]

    @property
    def split_counts(self) -> dict[str, int]:
        return {split: sum(file.rows for file in files) for split, files in self.splits.items()}
