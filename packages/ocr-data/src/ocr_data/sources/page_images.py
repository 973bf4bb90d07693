"""Find the image of a file that annotates one page or one document."""

import os
from functools import lru_cache
from pathlib import PureWindowsPath
from unicodedata import normalize

from ocr_data.errors import SampleError, UnreadableImageError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.files.access import is_file, list_folder
from ocr_data.sources.files.twins import twins_of
from ocr_data.sources.image_finder import PHOTO_EXTENSIONS, page_extensions
from ocr_schema.configs import PAGE_EXTENSIONS, DatasetConfig

_FORMAT_ENDINGS = (".alto", ".page", ".hocr", ".docling", ".gt", "_alto", "_page", "_gt")


def by_stem(names: list[str], extensions: tuple[str, ...]) -> dict[str, list[str]]:
    longest_first = sorted(extensions, key=len, reverse=True)
    stems: dict[str, list[str]] = {}
    for name in sorted(names):
        if name.lower().endswith(extensions):
            extension = next(filter(name.lower().endswith, longest_first))
            # macOS writes accents as separate characters.
            stems.setdefault(normalize("NFC", name[: -len(extension)]), []).append(name)
    return {
        stem: [name for name in own if not name.lower().endswith(PHOTO_EXTENSIONS)] or own
        for stem, own in stems.items()
    }


def image_stems(annotation: str, written: str | None = None) -> list[str]:
    """Return the stems that an annotation's image may have, the likeliest first."""
    stem = os.path.splitext(os.path.basename(annotation).removesuffix(".gz"))[0]
    stems = [PureWindowsPath(written).stem] if written else []
    stems += [stem, stem.removeprefix("gt_"), *(stem.removesuffix(ending) for ending in _FORMAT_ENDINGS)]
    if stem.lower().endswith(PAGE_EXTENSIONS):
        stems.append(os.path.splitext(stem)[0])
    return [normalize("NFC", own) for own in dict.fromkeys(stems)]


class PageImages:
    def __init__(self, config: DatasetConfig) -> None:
        self._config, self._extensions = config, page_extensions(config)
        self._images_in = lru_cache(maxsize=64)(self._list)
        self._annotations: dict[tuple[str, str], str] = {}

    def find(self, file: DataFile, written: str | None = None) -> str:
        image = self._search(file, written)
        if (other := self._annotations.setdefault((os.path.dirname(file.path), image), file.path)) != file.path:
            raise SampleError(f"{other} is of the same image, {image}. Correct the name in one, or keep one.")
        return image

    def _search(self, file: DataFile, written: str | None) -> str:
        """`written` is the path that the file states. It is often of another machine, or of the scan's first format."""
        folder, written = os.path.dirname(file.path), written and written.strip().replace("\\", "/")
        if written and "/" in written:
            # OCR-D's paths start from the folder above.
            paths = (os.path.normpath(os.path.join(base, written)) for base in (folder, os.path.dirname(folder)))
            if found := next(filter(is_file, paths), None):
                return found
        folders = self._folders(file)
        for stem in image_stems(file.path, written):
            for place in folders:
                names = self._images_in(place).get(stem, [])
                names = [name for name in names if written and name == os.path.basename(written)] or names
                if len(names) > 1:
                    raise SampleError(
                        f"there are both {' and '.join(names)} in {place}. Choose with `image_extensions`."
                    )
                if names:
                    return f"{place}/{names[0]}"
        raise UnreadableImageError(
            f"there is no image {(written or image_stems(file.path)[-1])[:200]!r} in {' or '.join(folders)}. "
            "Add it, or set source_image_root or twin_folders."
        )

    def _folders(self, file: DataFile) -> list[str]:
        own, below, root = os.path.dirname(file.path), os.path.dirname(file.name), self._config.source_image_root
        twins = [f"{file.dataset_folder}/{twin}" for twin in twins_of(below, self._config.twin_folders)]
        rooted = [f"{root}/{below}" if self._images_in(f"{root}/{below}") else str(root)] if root else []
        folders = [folder for folder in map(os.path.normpath, [*rooted, own, *twins]) if self._images_in(folder)]
        # Transkribus keeps its XML in a folder beside the images.
        return folders or [os.path.dirname(own) if os.path.basename(own) in ("page", "alto") else own]

    def _list(self, folder: str) -> dict[str, list[str]]:
        try:
            return by_stem(list_folder(folder)[1], self._extensions)
        except OSError:
            return {}
