"""Find the image that a row names. A missing image never gets a namesake from another folder."""

import binascii
import os
import re
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

from ocr_data.errors import SampleError, UnreadableImageError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.files.access import is_archive, is_file, is_folder, list_folder
from ocr_data.sources.files.twins import twins_of
from ocr_data.sources.splits import SPLIT_NAMES
from ocr_schema.configs import PAGE_EXTENSIONS, DatasetConfig

PHOTO_EXTENSIONS = (".heic", ".heif", ".avif")
"""Phones save these, and users often keep a JPEG of each beside it."""
_USUAL_FOLDERS = ("images", "imgs", "img", "pdfs", "PNG")
_ELSEWHERE = re.compile(r"/|~|[A-Za-z]:/")
_FOLDER_OF_LABELS = re.compile("ann|anno|annotations?|labels?|gts?|lists?|splits?|meta(?:data)?", re.IGNORECASE)
_MAX_ENDING_STEPS, _NEIGHBOURS_SEEN = 8, 20


class FoundImage(NamedTuple):
    source: str | bytes
    name: str | None
    """Its path inside the dataset; None for bytes."""
    flags: tuple[str, ...] = ()


def page_extensions(config: DatasetConfig) -> tuple[str, ...]:
    is_default = config.image_extensions == PAGE_EXTENSIONS
    return PAGE_EXTENSIONS + PHOTO_EXTENSIONS if is_default else config.image_extensions


def decode_data_uri(uri: str) -> bytes:
    try:
        return binascii.a2b_base64(uri.partition(",")[2])
    except ValueError:
        raise SampleError("the image's data URI is not base64. Correct it.") from None


class ImageFinder:
    """Looks under `source_image_root` if there is one, and otherwise around the data file."""

    def __init__(self, config: DatasetConfig, file: DataFile) -> None:
        self._config, self._file, self._extensions = config, file, page_extensions(config)
        self._roots = [file.dataset_folder, *([str(config.source_image_root)] if config.source_image_root else [])]
        self._stated = [*self._roots[1:], os.path.dirname(file.path)]
        twins = [f"{file.dataset_folder}/{twin}" for twin in twins_of(os.path.dirname(file.name), config.twin_folders)]
        self._bases = list(dict.fromkeys(map(os.path.normpath, [*self._stated, *twins, file.dataset_folder])))
        self._folders = lru_cache(maxsize=4096)(self._folders_for)
        self._places = lru_cache(maxsize=None)(self._places_in)
        self._written_as: dict[str, str] = {}

    def find(self, value: object, split: str | None = None) -> FoundImage:
        """Take a path, bytes, a data URI, or Hugging Face's struct of `bytes` and `path`."""
        if isinstance(value, dict):
            value = value.get("bytes") or value.get("path") or value.get("url")
        if isinstance(value, bytes):
            return FoundImage(value, None)
        if type(value) not in (str, int) or not (written := str(value).strip()):
            raise SampleError(f"the image is {value!r:.60}. Give the path of one file.")
        if written.startswith("data:"):
            return FoundImage(decode_data_uri(written), None)
        if written.startswith(("http://", "https://", "s3://")):
            raise UnreadableImageError(f"{written[:200]} is not on this machine. Download it, and give its path.")
        prefix = self._config.strip_image_prefix
        if prefix and written.startswith(prefix):
            written = written.removeprefix(prefix).lstrip("/\\")
        path = written.removeprefix("file://")
        if found := self._as_written(path, split):
            return self._named(found)
        path = path.replace("\\", "/")
        if found := self._by_ending(path, split):
            if (other := self._written_as.setdefault(found, path)) != path:
                raise UnreadableImageError(f"{found} could be {other!r:.200} or {path!r:.200}. Correct their paths.")
            return self._named(found, ("image_matched_by_file_name",))
        raise self._missing(path, split)

    def _named(self, path: str, flags: tuple[str, ...] = ()) -> FoundImage:
        path = os.path.normpath(path)
        root = next((root for root in self._roots if path.startswith(f"{root}/")), "")
        return FoundImage(path, path[len(root) + 1 :], flags)

    def _as_written(self, written: str, split: str | None) -> str | None:
        path = written.replace("\\", "/")
        spellings = list(dict.fromkeys([written, path, normalize("NFC", path), normalize("NFD", path)]))
        if not path.lower().endswith(self._extensions):
            spellings += [path + extension for extension in self._extensions]
        places = (
            os.path.join(folder, name)
            for name in spellings
            for folder in self._folders(os.path.dirname(name), split, name.lower().endswith(".pdf"))
        )
        return next(filter(is_file, places), None)

    def _folders_for(self, subfolder: str, split: str | None, is_pdf: bool) -> list[str]:
        """Return the folders that the config states, and the nearest other one that has images in this subfolder."""
        usable: set[str | None] = set(self._stated)
        for base in self._bases:
            homes = [place for place in self._places(base, split) if self._has_images(place, subfolder, is_pdf)]
            usable |= {base, next((place for place in homes if place != base), None)}
            is_own = base == self._stated[-1]
            is_of_labels = is_own and _FOLDER_OF_LABELS.fullmatch(os.path.basename(base))
            if (homes and not (is_of_labels and homes == [base])) or (is_own and self._is_batch(subfolder, is_pdf)):
                break
        return [place for base in self._bases for place in self._places(base, split) if place in usable]

    def _is_batch(self, subfolder: str, is_pdf: bool) -> bool:
        """Where its like in a neighbouring folder has its images beside it, this file's are lost, and not elsewhere."""
        if "/" not in self._file.name or self._config.twin_folders:
            return False
        parent, name = os.path.dirname(self._stated[-1]), os.path.basename(self._file.path)
        folders = (f"{parent}/{other}" for other in sorted(list_folder(parent)[0])[:_NEIGHBOURS_SEEN])
        places = (place for folder in folders if is_file(f"{folder}/{name}") for place in self._places(folder, None))
        return any(self._has_images(place, subfolder, is_pdf) for place in places if place != self._stated[-1])

    def _places_in(self, base: str, split: str | None) -> list[str]:
        """train/1.png and val/1.png are two images, so a split's own folders come first."""
        own = SPLIT_NAMES.get((split or "").lower())
        splits = dict.fromkeys([split, *(name for name, meant in SPLIT_NAMES.items() if meant == own)] if split else [])
        below = [os.path.join(name, one) for name in ("", *_USUAL_FOLDERS) for one in splits]
        below += [os.path.join(one, name) for one in splits for name in _USUAL_FOLDERS] + ["", *_USUAL_FOLDERS]
        if self._config.archives and is_folder(base):
            for archive in sorted(filter(is_archive, list_folder(base)[1])):
                if (stem := archive.partition(".")[0]) in (*_USUAL_FOLDERS, *splits):
                    below += [archive, f"{archive}/{stem}"]
        return list(filter(is_folder, (os.path.normpath(os.path.join(base, name)) for name in below)))

    def _has_images(self, place: str, subfolder: str, is_pdf: bool) -> bool:
        try:
            _, names = list_folder(os.path.join(place, subfolder))
        except (OSError, ValueError):
            return False
        return any(
            name.endswith(self._extensions) and name.endswith(".pdf") == is_pdf for name in map(str.lower, names)
        )

    def _by_ending(self, path: str, split: str | None) -> str | None:
        """Find a path from another machine, or one that starts above the dataset's folder."""
        steps = [step for step in path.split("/") if step not in ("", ".", "..")]
        if not _ELSEWHERE.match(path):
            for start in range(min(len(steps), _MAX_ENDING_STEPS)):
                is_above = start == 0 or any(base.endswith("/" + "/".join(steps[:start])) for base in self._bases)
                if is_above and (found := self._as_written("/".join(steps[start:]), split)):
                    return found
            return None
        if path.count("/") > 1 and self._is_here(os.path.dirname(path)):
            return None
        for start in range(max(0, len(steps) - _MAX_ENDING_STEPS), len(steps)):
            subfolder = "/".join(steps[start:-1])
            found = self._as_written("/".join(steps[start:]), split)
            # Where its own folder is here, a shorter ending would be another folder's file.
            if found or (subfolder and any(is_folder(f"{base}/{subfolder}") for base in self._bases)):
                return found
        return None

    def _is_here(self, folder: str) -> bool:
        return any(f"{folder}/".startswith(f"{root}/") for root in self._roots) and is_folder(folder)

    def _missing(self, path: str, split: str | None) -> UnreadableImageError:
        folders = self._folders(os.path.dirname(path), split, path.lower().endswith(".pdf"))
        remedy = "Add it, or set source_image_root."
        steps = path.split("/")
        for start in range(max(1, len(steps) - _MAX_ENDING_STEPS), len(steps)):
            if namesake := self._as_written("/".join(steps[start:]), split):
                remedy = f"Add it. If {namesake} is that image, set `strip_image_prefix: {'/'.join(steps[:start])}/`."
                break
        return UnreadableImageError(f"there is no image {path[:200]!r} in {' or '.join(folders)}. {remedy}")
