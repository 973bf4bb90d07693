"""One exported source in a canonical store."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ocr_schema.configs.closed_model import did_you_mean
from ocr_schema.disk import hold_lock
from ocr_schema.errors import StoreError
from ocr_schema.manifests import SourceManifest

__all__ = ["source_in_use", "source_lock_path", "source_manifest_path"]


@dataclass(frozen=True)
class Source:
    canonical_root: Path
    manifest: SourceManifest

    @staticmethod
    def names(canonical_root: Path) -> list[str]:
        return sorted(path.stem for path in (canonical_root / "manifests" / "sources").glob("*.json"))

    @classmethod
    def open(cls, canonical_root: Path, name: str) -> Self:
        if name not in (names := cls.names(canonical_root)):
            hint = f" {did_you_mean(name, names)}" if names else ""
            raise StoreError(f"{canonical_root} has no source {name!r}. Run `ocr-data export-source` for it.{hint}")
        return cls(canonical_root, SourceManifest.read(source_manifest_path(canonical_root, name)))

    @property
    def roots(self) -> dict[str, Path]:
        """The folders that the `root` column of the documents and assets tables names."""
        return {name: self.canonical_root.parent / root for name, root in self.manifest.roots.items()}

    def files(self, table: str) -> list[Path]:
        """List the parts of `documents`, `pages`, `regions`, `assets`, `rejects` or a task."""
        return [self.canonical_root / part[table].path for part in self.manifest.parts.values() if table in part]


def source_manifest_path(canonical_root: Path, name: str) -> Path:
    return canonical_root / "manifests" / "sources" / f"{name}.json"


def source_lock_path(canonical_root: Path, name: str) -> Path:
    return canonical_root / ".work" / name / "lock"


def source_in_use(canonical_root: Path, name: str) -> AbstractContextManager[None]:
    """Keep the source from being exported again meanwhile."""
    message = f"The source {name} is being exported. Wait for that to end."
    return hold_lock(source_lock_path(canonical_root, name), shared=True, busy_message=message)
