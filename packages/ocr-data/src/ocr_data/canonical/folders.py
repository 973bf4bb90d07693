"""Where a source's tables are in the store."""

from pathlib import Path

from ocr_data.units.publish import complete_if_interrupted
from ocr_data.units.staging import Staging
from ocr_schema import TASKS, Source
from ocr_schema.source import source_lock_path

_FOLDERS = {
    "documents": "entities/documents",
    "pages": "entities/pages",
    "regions": "entities/regions",
    "polygons": "entities/polygons",
    "assets": "assets/manifests",
    "rejects": "rejects",
    "corrections": "corrections",
    "difficulties": "difficulties",
} | {task: f"records/{task}" for task in TASKS}


def table_folders(source_name: str) -> dict[str, str]:
    return {table: f"{folder}/source={source_name}" for table, folder in _FOLDERS.items()}


def embedded_images(canonical_root: Path, source_name: str) -> Path:
    """Where the images go that a data file holds as bytes."""
    return canonical_root / "assets" / "embedded" / f"source={source_name}"


def source_staging(canonical_root: Path, source_name: str) -> Staging:
    return Staging(canonical_root, source_lock_path(canonical_root, source_name).parent)


def source_names_in(canonical_root: Path) -> list[str]:
    """List the sources, after completing any export that crashed while it published."""
    for journal in canonical_root.glob(".work/*/journal.json"):
        complete_if_interrupted(source_staging(canonical_root, journal.parent.name))
    return Source.names(canonical_root)
