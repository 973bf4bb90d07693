"""What a data root holds, from its manifests alone."""

from dataclasses import dataclass
from pathlib import Path

from ocr_data.canonical.folders import source_names_in
from ocr_data.views.folders import known_views
from ocr_data.views.origin import is_config_stale
from ocr_schema import DataRoots, Source, StoreError, View


@dataclass(frozen=True)
class SourceStatus:
    name: str
    documents: int
    pages: int
    records: dict[str, int]
    skipped_samples: int
    size_bytes: int


@dataclass(frozen=True)
class ViewStatus:
    name: str
    path: Path
    stage: str
    rows: dict[str, int]
    size_bytes: int
    referenced_bytes: int
    """Its crops in the shared store, which other views may use too."""
    stale_sources: list[str]
    stale_config: bool
    """Its YAML file would now give other rows."""


@dataclass(frozen=True)
class Status:
    sources: list[SourceStatus]
    views: list[ViewStatus]
    errors: list[str]
    """One for each manifest that cannot be read."""


def read_status(*, roots: DataRoots | None = None) -> Status:
    """List the sources and views with their sizes, and say which views are stale."""
    roots = roots or DataRoots.from_environment()
    if not roots.canonical.parent.is_dir():
        raise StoreError(f"The data root {roots.canonical.parent} does not exist. Correct OCR_DATA_ROOT.")
    status = Status([], [], [])
    for name in source_names_in(roots.canonical):
        try:
            status.sources.append(_source_status(Source.open(roots.canonical, name)))
        except StoreError as error:
            status.errors.append(str(error))
    for folder in known_views(roots):
        try:
            if (folder / View.MANIFEST).exists():
                status.views.append(_view_status(View.open(folder, roots=roots), roots))
        except StoreError as error:
            status.errors.append(str(error))
    return status


def _source_status(source: Source) -> SourceStatus:
    manifest, report = source.manifest, source.manifest.report
    size_bytes = sum(file.size_bytes for part in manifest.parts.values() for file in part.values())
    return SourceStatus(
        manifest.source_name, report.documents, report.pages, report.task_records, report.skipped_samples, size_bytes
    )


def _view_status(view: View, roots: DataRoots) -> ViewStatus:
    manifest = view.manifest
    return ViewStatus(
        name=manifest.name,
        path=view.root,
        stage=manifest.stage,
        rows=manifest.split_counts,
        size_bytes=sum(file.size_bytes for file in manifest.shards),
        referenced_bytes=manifest.image_bytes if manifest.image_mode == "referenced" else 0,
        stale_sources=view.stale_sources(),
        stale_config=is_config_stale(view, roots),
    )
