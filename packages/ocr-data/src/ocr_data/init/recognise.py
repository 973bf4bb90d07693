"""Tell which adapters read a dataset's files, from the shape of what is in them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ocr_data.errors import DataError
from ocr_data.init.candidates import Candidate
from ocr_data.init.data_file_shapes import adapter_of, may_be_list
from ocr_data.init.inventory import IMAGE_EXTENSIONS, OCROPUS_EXTENSIONS, Inventory, Why, is_image
from ocr_data.init.model_outputs import mineru_outputs, parse_outputs
from ocr_data.init.twin_rules import Stems, find_twins
from ocr_data.sources.adapters.icdar import match_icdar_line
from ocr_data.sources.adapters.side_by_side import PAGE_OF_PDF
from ocr_data.sources.coordinates import are_coordinates, may_be_coordinates
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.files.access import BOOK_EXTENSIONS, suffix_of
from ocr_data.sources.files.text import read_start
from ocr_data.sources.page_images import by_stem, image_stems
from ocr_data.sources.rows import SUFFIXES
from ocr_schema.configs import PAGE_EXTENSIONS

LABEL_EXTENSIONS = (".gt.txt", ".md", ".txt", ".mmd", ".tex", ".html", ".json")
_PAGE_FORMATS = {
    "page-xml": ((".xml",), re.compile(r"<(?:\w+:)?PcGts\b")),
    "alto": ((".xml", ".alto"), re.compile(r"<(?:\w+:)?alto\b", re.IGNORECASE)),
    "hocr": ((".hocr", ".html", ".xhtml", ".htm", ".xml"), re.compile(r"\bocr_page\b|name=.ocr-system")),
    "docling": ((".json",), re.compile(r'"schema_name"\s*:\s*"DoclingDocument"')),
}
_NAMED_IMAGE = re.compile(r'(?:fileName>|imageFilename="|\bimage (?:"|&quot;)|"filename"\s*:\s*")([^<"&]+)')
_ABOUT_THE_DATASET = re.compile(r"(?:readme|licen[cs]e|changelog|citation)(?:\.|$)", re.IGNORECASE)
_OF_PPOCRLABEL = ("Cache.cach", "fileState.txt")


def recognise(inventory: Inventory, settings: Mapping[str, Any]) -> list[Candidate]:
    """Each file goes to one candidate, or is left with the reason."""
    images = inventory.image_stems()
    candidates = [found for found in (parse_outputs(inventory), mineru_outputs(inventory, images)) if found]
    taken = {path for candidate in candidates for path in candidate.files}
    stems = _LabelStems(inventory, images)
    wanted = [f".{own.lstrip('*.').lower()}" for own in settings.get("label_extensions", LABEL_EXTENSIONS)]
    by_page: dict[str, dict[str, list[str]]] = {}
    beside: dict[str, dict[str, list[str]]] = {}
    for path in inventory.open_files():
        if is_image(path) or path in taken:
            continue
        if os.path.basename(path) in _OF_PPOCRLABEL or (
            _ABOUT_THE_DATASET.match(os.path.basename(path)) and not stems.of(path)
        ):
            inventory.left[path] = Why("no_labels")
        elif found := _page_format(inventory.whole(path), may_be_icdar=stems.may_be_icdar(path)):
            by_page.setdefault(found[0], {})[path] = image_stems(path, found[1])
        elif own := stems.of(path):
            if (extension := _extension(path)) in wanted:
                beside.setdefault(extension, {})[path] = own
            else:
                inventory.left[path] = Why("not_chosen")
        elif candidate := _listed(inventory, path, settings):
            candidates.append(candidate)
    for adapter, files in by_page.items():
        patterns = sorted({f"**/*{path[len(path.removesuffix('.gz').rpartition('.')[0]) :]}" for path in files})
        candidates.append(_with_twins(inventory, images, files, {"adapter": adapter, "data_file": patterns}))
    for extension, files in beside.items():
        keys = {"adapter": "pairs", "label_extensions": [extension]} | _ocropus_keys(inventory, files)
        candidates.append(_with_twins(inventory, images, files, keys))
    return candidates


def recognise_file(inventory: Inventory, name: str, settings: Mapping[str, Any]) -> Candidate:
    path = inventory.whole(name)
    found = _page_format(path, may_be_icdar=True)
    adapter = found[0] if found else adapter_of(DataFile(path, name, settings.get("encoding")), settings)
    return _of_one_file(inventory, adapter, name)


def _ocropus_keys(inventory: Inventory, files: dict[str, list[str]]) -> dict[str, Any]:
    path, (stem, *_) = next(iter(files.items()))
    names = inventory.folders[os.path.dirname(path)]
    found = [extension for extension in OCROPUS_EXTENSIONS if stem + extension in names]
    return {"image_extensions": [found[0], *PAGE_EXTENSIONS]} if found else {}


def _extension(path: str) -> str:
    return next(filter(path.lower().endswith, LABEL_EXTENSIONS), "")


class _LabelStems:
    def __init__(self, inventory: Inventory, images: Stems) -> None:
        self._images = {stem for stems in images.values() for stem in stems}
        self._books = {stem for names in inventory.folders.values() for stem in by_stem(names, BOOK_EXTENSIONS)}

    def of(self, path: str) -> list[str]:
        """Return the stem of the image that a transcript may be of."""
        for stem in by_stem([os.path.basename(path)], LABEL_EXTENSIONS):
            page = PAGE_OF_PDF.fullmatch(stem)
            stems = [stem, *by_stem([stem], IMAGE_EXTENSIONS), *([page[1]] if page and page[1] in self._books else [])]
            return [own for own in stems if own in self._images][:1]
        return []

    def may_be_icdar(self, path: str) -> bool:
        return os.path.basename(path).startswith("gt_") or not self._images.isdisjoint(image_stems(path))


def _page_format(path: str, *, may_be_icdar: bool) -> tuple[str, str | None] | None:
    """Return the adapter of a file that annotates one page or document, and the image that it names."""
    if (suffix := suffix_of(path)) in (".txt", ".csv"):
        start = read_start(path) if may_be_icdar else ""
        starts_with_box = start and match_icdar_line(start.splitlines()[0])
        return ("icdar", None) if starts_with_box and (are_coordinates(start) or may_be_coordinates(start)) else None
    formats = {adapter: mark for adapter, (suffixes, mark) in _PAGE_FORMATS.items() if suffix in suffixes}
    start = read_start(path, 8192) if formats else ""
    named = _NAMED_IMAGE.search(start)
    return next(((adapter, named and named[1]) for adapter, mark in formats.items() if mark.search(start)), None)


def _listed(inventory: Inventory, path: str, settings: Mapping[str, Any]) -> Candidate | None:
    whole, name = inventory.whole(path), os.path.basename(path)
    if suffix_of(path) not in SUFFIXES or name == "lock.mdb" or (suffix_of(path) == ".txt" and not may_be_list(whole)):
        inventory.left[path] = Why(
            "no_image" if _extension(path) else "no_labels" if name == "lock.mdb" else "unknown_format"
        )
        return None
    try:
        return _of_one_file(inventory, adapter_of(DataFile(whole, path, settings.get("encoding")), settings), path)
    except DataError as error:
        inventory.left[path] = Why("not_a_data_file", str(error))
        return None


def _of_one_file(inventory: Inventory, adapter: str, path: str) -> Candidate:
    return Candidate({"adapter": adapter, "source_path": Path(inventory.root), "data_file": [path]}, [path])


def _with_twins(inventory: Inventory, images: Stems, files: dict[str, list[str]], keys: dict[str, Any]) -> Candidate:
    labels: dict[str, set[str]] = {}
    for path, stems in files.items():
        labels.setdefault(os.path.dirname(path), set()).update(stems)
    keys = {"adapter": keys["adapter"], "source_path": Path(inventory.root)} | keys
    twins = find_twins(labels, images)
    return Candidate(keys | ({"twin_folders": twins} if twins else {}), list(files))
