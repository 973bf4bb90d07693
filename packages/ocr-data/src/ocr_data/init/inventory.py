"""Every file of a dataset, inside its archives too."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ocr_data.errors import DataError
from ocr_data.sources.files.access import archive_of, is_archive, is_file, list_folder, size_of
from ocr_data.sources.files.archives import open_archive
from ocr_data.sources.files.tree import pattern_of, subfolders
from ocr_data.sources.image_finder import PHOTO_EXTENSIONS
from ocr_data.sources.page_images import by_stem
from ocr_schema.configs import PAGE_EXTENSIONS
from ocr_schema.disk import is_users

IMAGE_EXTENSIONS = PAGE_EXTENSIONS + PHOTO_EXTENSIONS
OCROPUS_EXTENSIONS = (".nrm.png", ".bin.png")
"""It saves each line in grey and in black and white."""


class Why(NamedTuple):
    """Why a file gives no row."""

    reason: str
    detail: str = ""


@dataclass
class Inventory:
    root: str
    folders: dict[str, list[str]] = field(default_factory=dict)
    """The names of the files in each folder. All paths start from `root`."""
    left: dict[str, Why] = field(default_factory=dict)
    """The files that no reader is tried on."""
    has_archives: bool = False
    unread_archives: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[str]:
        return (os.path.join(folder, name) for folder, names in self.folders.items() for name in names)

    def open_files(self) -> list[str]:
        return [path for path in self if path not in self.left]

    def image_stems(self) -> dict[str, set[str]]:
        """By folder."""
        stems = {}
        for folder, all_names in self.folders.items():
            names = [name for name in all_names if os.path.join(folder, name) not in self.left]
            stems[folder] = {*by_stem(names, IMAGE_EXTENSIONS), *by_stem(names, OCROPUS_EXTENSIONS)}
        return stems

    def whole(self, path: str) -> str:
        return os.path.normpath(f"{self.root}/{path}")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_EXTENSIONS)


def take_inventory(root: str, ignore: Sequence[str]) -> Inventory:
    inventory, waiting, ignored = Inventory(root), [""], pattern_of(*ignore)
    while waiting:
        folder = waiting.pop()
        try:
            below, names = list_folder(inventory.whole(folder))
        except OSError as error:
            raise DataError(f"Cannot list {inventory.whole(folder)}: {error.strerror}. Allow reading it.") from None
        below = subfolders(inventory.whole(folder), below)
        for name in sorted(filter(is_archive, names)):
            path = os.path.join(folder, name)
            why = Why("ignored") if ignored.match(path) else _why_not_opened(inventory.whole(path))
            if why:
                inventory.left[path] = why
                if why.reason not in ("ignored", "nested_archive"):
                    inventory.unread_archives.append(path)
            else:
                inventory.has_archives = True
                below.append(name)
        inventory.folders[folder] = sorted(set(names) - set(below))
        waiting += [os.path.join(folder, name) for name in sorted(below, reverse=True)]
    inventory.left |= {path: Why("ignored") for path in (inventory if ignore else ()) if ignored.match(path)}
    return inventory


def _why_not_opened(path: str) -> Why | None:
    if archive_of(os.path.dirname(path)):
        return Why("nested_archive")
    try:
        members = open_archive(path).members
    except (DataError, OSError) as error:
        return Why("malformed", str(error))
    sizes = {name: member.size for name, member in members.items() if all(map(is_users, name.split("/")))}
    folder, name = os.path.split(path)
    for copy in (folder, f"{folder}/{name.rpartition('.')[0].removesuffix('.tar')}"):
        if sizes and all(is_file(f"{copy}/{name}") and size_of(f"{copy}/{name}") == sizes[name] for name in sizes):
            return Why("unpacked_beside")
    return None if sizes else Why("no_content")
