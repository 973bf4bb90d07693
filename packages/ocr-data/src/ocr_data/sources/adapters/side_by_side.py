"""Match each image in a tree of folders with the label file of its name."""

import os
import re
from collections.abc import Iterator

from ocr_data.errors import SampleError
from ocr_data.sources.example import Dropped, Entry, Example
from ocr_data.sources.files.access import BOOK_EXTENSIONS, describe_pages, list_folder
from ocr_data.sources.files.text import read_text
from ocr_data.sources.files.tree import pattern_of, subfolders
from ocr_data.sources.files.twins import twins_of
from ocr_data.sources.image_finder import page_extensions
from ocr_data.sources.page_images import by_stem
from ocr_data.sources.splits import split_of_folder
from ocr_schema import ConfigError
from ocr_schema.configs import PairsConfig

_NOT_LABELS = ("readme", "license", "licence", "changelog")
PAGE_OF_PDF = re.compile(r"(.+?)[ _.-]+(?:(?:p|pg|page)[ _-]?)?([0-9]{1,6})", re.IGNORECASE)
"""The name of one page's label, such as `book_p001`."""


def find_pairs(config: PairsConfig) -> Iterator[Entry]:
    """Yield an example with its label as written, or say what is missing. The two may be in twin trees."""
    if config.source_path is None:
        raise ConfigError(f"The source {config.dataset_name} names no files. Set source_path or data_file.")
    walk = _Walk(config)
    yield from walk.entries("")
    # Only now is it known that no twin folder labels them.
    yield from (entry for image, entry in walk.unlabelled.items() if image not in walk.taken)


class _Walk:
    def __init__(self, config: PairsConfig) -> None:
        self._config, self._extensions = config, page_extensions(config)
        self._labels, self._images = str(config.source_path), str(config.source_image_root or config.source_path)
        self.unlabelled: dict[str, Entry] = {}
        self.taken: set[str] = set()

    def entries(self, below: str) -> Iterator[Entry]:
        label_folders, label_files = self._list(self._labels, below)
        image_folders, image_files = (
            self._list(self._images, below) if self._images != self._labels else ([], label_files)
        )
        labels, images = _joined(self._labels, below), _joined(self._images, below)
        label_paths = _paths(labels, by_stem(label_files, self._config.label_extensions))
        image_paths = _paths(images, by_stem(image_files, self._extensions))
        if label_paths:
            for twin in twins_of(below, self._config.twin_folders):
                names = by_stem(self._list(self._images, f"{twin}/", is_twin=True)[1], self._extensions)
                image_paths = _paths(_joined(self._images, twin), names) | image_paths
        yield from self._pairs(below, image_paths, label_paths)
        for name in subfolders(labels, {*label_folders, *image_folders}):
            if f"{labels}/{name}" != self._images and f"{images}/{name}" != self._labels:
                yield from self.entries(f"{below}{name}/")

    def _pairs(self, below: str, images: dict[str, list[str]], labels: dict[str, list[str]]) -> Iterator[Entry]:
        for stem in [stem for stem in labels if stem not in images]:
            if stem.lower().endswith(self._extensions):  # page.png.txt
                labels.setdefault(stem.rpartition(".")[0], []).extend(labels.pop(stem))
        paged = _take_page_labels(labels, images)
        for stem in sorted(images.keys() | labels.keys()):
            name, its_images, its_labels = below + stem, images.get(stem, []), labels.get(stem, [])
            if self._config.twin_folders and its_images:
                if not (its_labels or stem in paged):
                    if os.path.dirname(its_images[0]) == _joined(self._images, below):
                        self.unlabelled[its_images[0]] = Dropped(document=name, file=its_images[0], reason="no_label")
                    continue
                self.taken.add(its_images[0])
            if stem in paged:
                yield from self._pages(name, its_images[0], sorted(paged[stem]))
            elif its_images or stem.lower() not in _NOT_LABELS:
                yield self._entry(name, its_images, its_labels)

    def _pages(self, name: str, book: str, labels: list[tuple[int, str]]) -> list[Entry]:
        """Only a full set of numbers shows whether they start at 0 or at 1."""
        numbers = [number for number, _ in labels]
        try:
            count = len(describe_pages(book, checksums=False).pages)
            if numbers not in (list(range(count)), list(range(1, count + 1))):
                raise SampleError(
                    f"its pages are 1 to {count}, but its label files are numbered {numbers!r:.200}. Give each page "
                    "one file, or list those that have a label in a data file with a `page` column."
                )
        except SampleError as error:
            return [Dropped(document=name, file=book, reason="malformed", detail=str(error))]
        return [self._entry(name, [book], [label], index) for index, (_, label) in enumerate(labels)]

    def _entry(self, name: str, images: list[str], labels: list[str], page_index: int | None = None) -> Entry:
        if not (images and labels):
            return Dropped(document=name, file=(images or labels)[0], reason="no_label" if images else "no_image")
        try:
            for files, key in ((images, "image_extensions"), (labels, "label_extensions")):
                if len(files) > 1:
                    raise SampleError(f"there are both {' and '.join(files)}. Keep one, or choose with `{key}`.")
            label = read_text(labels[0], self._config.encoding).replace("\r\n", "\n").replace("\r", "\n")
        except SampleError as error:
            return Dropped(document=name, file=labels[0], reason="malformed", detail=str(error))
        image_folder = os.path.dirname(images[0][len(self._images) :])
        split = split_of_folder(os.path.dirname(name)) or split_of_folder(image_folder)
        return Example(
            document=name, file=labels[0], task="page", image=images[0], page_index=page_index, label=label, split=split
        )

    def _list(self, root: str, below: str, *, is_twin: bool = False) -> tuple[list[str], list[str]]:
        folder, ignored = _joined(root, below), pattern_of(*self._config.ignore)
        try:
            folders, files = list_folder(folder, with_archives=self._config.archives)
        except OSError as error:
            if not (below or is_twin) or not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise ConfigError(f"Cannot list {folder}: {error.strerror}. Correct the source config.") from None
            return [], []
        below = below.removeprefix("./")
        folders = [name for name in folders if not ignored.match(below + name)]
        return folders, [name for name in files if not ignored.match(below + name)]


def _joined(root: str, below: str) -> str:
    return os.path.normpath(f"{root}/{below}")


def _paths(folder: str, names: dict[str, list[str]]) -> dict[str, list[str]]:
    return {stem: [f"{folder}/{name}" for name in own] for stem, own in names.items()}


def _take_page_labels(labels: dict[str, list[str]], images: dict[str, list[str]]) -> dict[str, list[tuple[int, str]]]:
    """Move out of `labels` those that number the pages of a PDF or TIFF which has no label of its own."""
    paged: dict[str, list[tuple[int, str]]] = {}
    unlabelled = {stem for stem, names in images.items() if stem not in labels and len(names) == 1}
    for stem in labels.keys() - images.keys():
        found = PAGE_OF_PDF.fullmatch(stem)
        if found and found[1] in unlabelled and images[found[1]][0].lower().endswith(BOOK_EXTENSIONS):
            paged.setdefault(found[1], []).extend((int(found[2]), name) for name in labels.pop(stem))
    return paged
