"""A view row's image, whichever way the view holds it. Finding one needs no extra."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocr_schema.errors import ConfigError, UnreadableImageError
from ocr_schema.images.stored_cut import PageCut

if TYPE_CHECKING:
    from PIL import Image

PAGES = "pages"
"""A row names its page as `pages/<source>/<root>/<path>`, which is where a copy of the view keeps it."""
_REMEDY = "Build the view again with --overwrite, or copy it here with `ocr-data sync`."


@dataclass(frozen=True)
class RowImage:
    """Reading it raises `SampleError`."""

    source: bytes | str | PageCut
    """The file's content, its path, or the cut of a page."""

    @property
    def file(self) -> str | None:
        """The file that reading it needs."""
        if isinstance(self.source, PageCut):
            return self.source.page
        return self.source if isinstance(self.source, str) else None

    @property
    def name(self) -> str:
        return self.file or "The embedded image"

    def read(self) -> bytes:
        """Return it as a PNG or JPEG file, which is the same in every kind of view."""
        if isinstance(self.source, PageCut):
            with _needing_the_extra():
                from ocr_schema.images.page_cuts import cut_to_file

            return cut_to_file(self.source)
        try:
            return self.source if isinstance(self.source, bytes) else Path(self.source).read_bytes()
        except OSError as error:
            raise UnreadableImageError(f"Cannot read {self.name}: {error.strerror}. {_REMEDY}") from None

    def open(self) -> "Image.Image":
        """Return it in RGB."""
        with _needing_the_extra():
            from ocr_schema.images.headers import open_image
            from ocr_schema.images.page_cuts import cut_to_image

        if isinstance(self.source, PageCut):
            return cut_to_image(self.source).convert("RGB")
        with open_image(BytesIO(self.read()), self.name) as image:
            return image.convert("RGB")


@dataclass(frozen=True)
class ImageFinder:
    """Tells what the paths in a view's rows mean on this machine."""

    root: Path
    page_folders: Mapping[str, Path] = field(default_factory=dict)
    """The sources' own folders, by `pages/<source>/<root>`."""

    def path(self, reference: str) -> Path:
        parts = reference.split("/", 3)
        folder = self.page_folders.get("/".join(parts[:3]))
        return folder.joinpath(*parts[3:]) if folder else self.root / reference

    def find(self, stored: Mapping[str, Any]) -> RowImage:
        """Take one entry of a row's `images`."""
        if stored.get("page"):
            return RowImage(PageCut(**{**stored, "page": str(self.path(stored["page"]))}))
        return RowImage(stored.get("bytes") or str(self.path(stored["image"])))


@contextmanager
def _needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(f"Cutting pages needs {error.name}. Install ocr-schema with its `images` extra.") from None
