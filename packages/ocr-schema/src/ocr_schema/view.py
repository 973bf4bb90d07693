"""A built view: its files, its images, and whether its sources have moved on."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

from ocr_schema.configs.closed_model import did_you_mean
from ocr_schema.disk import hold_lock
from ocr_schema.errors import StoreError
from ocr_schema.images.row_image import PAGES, ImageFinder
from ocr_schema.manifests import ViewManifest
from ocr_schema.profiles.profile import PROFILES_FILE, Profile, stored_profiles
from ocr_schema.roots import DataRoots
from ocr_schema.source import Source
from ocr_schema.vocabulary import SPLITS

__all__ = ["image_finder_for", "view_places"]


@dataclass(frozen=True)
class View:
    MANIFEST: ClassVar[str] = "manifest.json"
    CONFIG: ClassVar[str] = "view.resolved.yaml"
    LOCK: ClassVar[str] = ".work/lock"

    root: Path
    manifest: ViewManifest

    @classmethod
    def open(cls, view: str | Path, *, roots: DataRoots | None = None) -> Self:
        """Open a view by its path, by `views/<name>`, or by its bare name."""
        folders = view_places(view, roots)
        for folder in folders:
            if (folder / cls.MANIFEST).is_file():
                return cls(folder.resolve(), ViewManifest.read(folder / cls.MANIFEST))
        if names := [path.parent.name for path in folders[-1].parent.glob(f"*/{cls.CONFIG}")]:
            hint = did_you_mean(Path(view).name, names)
        else:
            hint = "Run `ocr-data build-view` first. A bare name needs OCR_DATA_ROOT."
        raise StoreError(f"There is no view at {' or '.join(dict.fromkeys(map(str, folders)))}. {hint}")

    @classmethod
    def containing(cls, path: Path) -> Self | None:
        """Return the view that this split folder or Parquet file belongs to, if any."""
        path = Path(path).resolve()
        split = path if path.is_dir() else path.parent
        if split.name in SPLITS and (split.parent / cls.MANIFEST).is_file() and (split.parent / cls.CONFIG).is_file():
            return cls(split.parent, ViewManifest.read(split.parent / cls.MANIFEST))
        return None

    def files(self, split: str) -> list[Path]:
        if split not in self.manifest.splits:
            raise StoreError(
                f"The view {self.root} has no {split!r} rows, only {', '.join(self.manifest.splits)}. "
                "Use one of those, or change its split_policy."
            )
        return [self.root / file.path for file in self.manifest.splits[split]]

    @cached_property
    def profile(self) -> Profile | None:
        """The profile as this view resolved it. A view of the first release stored none, and needs none to be read."""
        profile = next(iter(stored_profiles(self.root).values()), None)
        if profile is None and self.manifest.needs_profile:
            raise StoreError(f"{self.root / PROFILES_FILE} is missing. Copy the whole view, or build it again.")
        return profile

    @property
    def image_root(self) -> Path:
        """What referenced images are relative to: the data root, wherever the view's folder has been put."""
        recorded = (self.root / self.manifest.image_root).resolve()
        data_root = DataRoots.from_environment().dataset_root
        if data_root and self.canonical_root and not self.canonical_root.exists():
            return data_root
        return recorded

    @cached_property
    def images(self) -> ImageFinder:
        root = self.image_root
        if self.manifest.image_mode != "page_reference" or self.canonical_root is None:
            return ImageFinder(root)
        # Only the store says where the sources' folders are, so that a view's bytes do not depend on it.
        store = root / self.canonical_root.name
        sources = {name: Source.open(store, name) for name in Source.names(store) if name in self.manifest.sources}
        folders = {f"{PAGES}/{name}/{key}": path for name, own in sources.items() for key, path in own.roots.items()}
        return ImageFinder(root, folders)

    @property
    def canonical_root(self) -> Path | None:
        if self.manifest.canonical_root is None:
            return None
        # The store's own name is not resolved: `canonical` may be a link to another disk.
        recorded = self.root / self.manifest.canonical_root
        return recorded.parent.resolve() / recorded.name

    def stale_sources(self) -> list[str]:
        """Name the sources that changed or went since the build. A copy far from its store has none."""
        if self.canonical_root is None or not (present := Source.names(self.canonical_root)):
            return []
        return [
            name
            for name, fingerprint in self.manifest.sources.items()
            if name not in present or Source.open(self.canonical_root, name).manifest.fingerprint != fingerprint
        ]

    def in_use(self) -> AbstractContextManager[None]:
        """Keep the view from being rebuilt meanwhile."""
        message = f"The view {self.root} is being written. Wait for that to end."
        return hold_lock(self.root / self.LOCK, shared=True, busy_message=message)


def view_places(view: str | Path, roots: DataRoots | None) -> list[Path]:
    """List the folders that a path, `views/<name>` or a bare name can mean, the first choice first."""
    roots = roots or DataRoots.from_environment()
    has_views = roots.view_root or roots.dataset_root
    return [Path(view), *([roots.views / str(view).removeprefix("views/")] if has_views else [])]


def image_finder_for(parquet_file: Path) -> ImageFinder:
    """Relative image paths start from the file's view, or else from the data root, or else from its own folder."""
    if view := View.containing(parquet_file):
        return view.images
    return ImageFinder(DataRoots.from_environment().dataset_root or Path(parquet_file).resolve().parent)
