"""Match each image in a tree of folders with the label file of its name."""

import re
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from ocr_data.errors import SampleError
from ocr_data.sources.example import Dropped, Entry, Example
from ocr_data.sources.json_file import read_text
from ocr_data.sources.upstream_splits import SPLIT_NAMES
from ocr_schema import ConfigError
from ocr_schema.configs.source import PairsConfig
from ocr_schema.folders import list_folder
from ocr_schema.images.headers import read_page_file

_NOT_LABELS = ("readme", "license", "licence", "changelog")
PAGE_OF_PDF = re.compile(r"(.+?)[ _.-]+(?:(?:p|pg|page)[ _-]?)?([0-9]{1,6})", re.IGNORECASE)
"""The name of one page's label, such as `book_p001`."""


def find_pairs(config: PairsConfig) -> Iterator[Entry]:
    """Yield an example with its label as written, or say what is missing. The two may be in twin trees."""
    if config.source_path is None:
        raise ConfigError(f"The source {config.dataset_name} names no files. Set source_path or data_file.")
    return _walk(config, config.source_path, config.source_image_root or config.source_path, "", frozenset())


def _walk(config: PairsConfig, labels: Path, images: Path, below: str, above: frozenset[Path]) -> Iterator[Entry]:
    label_folders, label_files = _list(labels, must_exist=not below)
    image_folders, image_files = _list(images, must_exist=not below) if images != labels else ([], label_files)
    image_names = _by_stem(image_files, config.image_extensions)
    label_names = _by_stem(label_files, config.label_extensions)
    for stem in [stem for stem in label_names if stem not in image_names]:
        if stem.lower().endswith(config.image_extensions):  # page.png.txt
            label_names.setdefault(stem.rpartition(".")[0], []).extend(label_names.pop(stem))
    paged = _take_page_labels(label_names, image_names)
    split = next((step for step in below.lower().split("/") if step in SPLIT_NAMES), None)
    for stem in sorted(image_names.keys() | label_names.keys()):
        its_images = [f"{images}/{name}" for name in image_names.get(stem, ())]
        its_labels = [f"{labels}/{name}" for name in label_names.get(stem, ())]
        if stem in paged:
            numbered = [(number, f"{labels}/{name}") for number, name in sorted(paged[stem])]
            yield from _pdf_pages(below + stem, its_images[0], numbered, split)
        elif its_images or stem.lower() not in _NOT_LABELS:
            yield _entry(below + stem, its_images, its_labels, split)
    above |= {labels.resolve()}
    for name in sorted({*label_folders, *image_folders}):
        folder = labels / name
        is_other_tree = folder == config.source_image_root or images / name == config.source_path
        if not (is_other_tree or folder.resolve() in above or _is_ours(folder)):
            yield from _walk(config, folder, images / name, f"{below}{name}/", above)


def _take_page_labels(labels: dict[str, list[str]], images: dict[str, list[str]]) -> dict[str, list[tuple[int, str]]]:
    """Move out of `labels` those that number the pages of a PDF which has no label of its own."""
    paged: dict[str, list[tuple[int, str]]] = {}
    unlabelled = {stem for stem, names in images.items() if stem not in labels and len(names) == 1}
    for stem in labels.keys() - images.keys():
        found = PAGE_OF_PDF.fullmatch(stem)
        if found and found[1] in unlabelled and images[found[1]][0].lower().endswith(".pdf"):
            paged.setdefault(found[1], []).extend((int(found[2]), name) for name in labels.pop(stem))
    return paged


def _pdf_pages(name: str, pdf: str, labels: list[tuple[int, str]], split: str | None) -> list[Entry]:
    """Only a full set of numbers shows whether they start at 0 or at 1."""
    numbers = [number for number, _ in labels]
    try:
        count = len(read_page_file(pdf, checksums=False).pages)
        if numbers not in (list(range(count)), list(range(1, count + 1))):
            raise SampleError(
                f"its pages are 1 to {count}, but its label files are numbered {numbers!r:.200}. Give each page one "
                "file, or list those that have a label in a data file with a `page` column."
            )
    except SampleError as error:
        return [Dropped(document=name, file=pdf, reason="malformed", detail=str(error))]
    return [_entry(name, [pdf], [label], split, index) for index, (_, label) in enumerate(labels)]


def _is_ours(folder: Path) -> bool:
    """A data root may have been made inside the user's folder, and its crops are not pages."""
    return (folder / ".work").is_dir()


def _entry(name: str, images: list[str], labels: list[str], split: str | None, page_index: int | None = None) -> Entry:
    if not (images and labels):
        return Dropped(document=name, file=(images or labels)[0], reason="no_label" if images else "no_image")
    try:
        for files, key in ((images, "image_extensions"), (labels, "label_extensions")):
            if len(files) > 1:
                raise SampleError(f"there are both {' and '.join(files)}. Keep one, or choose with `{key}`.")
        label = read_text(labels[0]).replace("\r\n", "\n").replace("\r", "\n")
    except SampleError as error:
        return Dropped(document=name, file=labels[0], reason="malformed", detail=str(error))
    return Example(
        document=name, file=labels[0], task="page", image=images[0], page_index=page_index, label=label, split=split
    )


def _list(folder: Path, *, must_exist: bool) -> tuple[list[str], list[str]]:
    try:
        return list_folder(folder)
    except OSError as error:
        if must_exist or not isinstance(error, FileNotFoundError):
            raise ConfigError(f"Cannot list {folder}: {error.strerror}. Correct the source config.") from None
        return [], []


def _by_stem(names: list[str], extensions: tuple[str, ...]) -> dict[str, list[str]]:
    longest_first = sorted(extensions, key=len, reverse=True)
    stems: dict[str, list[str]] = {}
    for name in sorted(names):
        if name.lower().endswith(extensions):
            extension = next(filter(name.lower().endswith, longest_first))
            # macOS writes accents as separate characters.
            stems.setdefault(normalize("NFC", name[: -len(extension)]), []).append(name)
    return stems
