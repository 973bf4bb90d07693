"""Account for every file of a dataset: it is in a row, or it is left for a reason."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from ocr_data.errors import printable
from ocr_data.init.inventory import Inventory, Why, is_image
from ocr_data.init.recognise import LABEL_EXTENSIONS
from ocr_data.init.trial import STRAYS, Trial
from ocr_data.sources.files.access import suffix_of
from ocr_data.sources.rows import SUFFIXES

_KINDS = ("images", "labels", "other")
_OF_LABELS = (*SUFFIXES, *LABEL_EXTENSIONS, ".xml", ".alto", ".hocr", ".xhtml", ".htm", ".rtf", ".xls", ".docx", ".box")
_REASONS = {
    "no_label": "it has no usable label",
    "no_image": "no image has its name",
    "no_content": "it is empty, or its label is",
    "no_labels": "it holds no labels",
    "not_needed": "it is part of a model's output, and the export does not need it",
    "repeats": "its labels are read from another file",
    "cut_from_pages": "these crops are cut from the pages in Label.txt instead",
    "ignored": "`ignore` names it",
    "not_chosen": "`label_extensions` leaves it out",
    "unpacked_beside": "its files are unpacked beside it",
    "nested_archive": "an archive inside an archive is not read; unpack the outer one",
    "not_a_data_file": "it is no list of images with labels",
    "malformed": "it is malformed",
    "unreadable_image": "its image is missing, or may not be read",
    "label_is_json": "its label is JSON",
    "label_is_xml": "its label is XML",
    "label_is_rtf": "its label is RTF",
    "label_is_coordinates": "its label is a list of boxes",
    "label_is_markup": "its label is another model's markup",
}
_REMEDIES = {
    (".rar", ".7z", ".zst", ".bz2", ".xz"): "unpack it, or pack it as zip or tar",
    (".xls", ".ods", ".numbers"): "save it as .xlsx or .csv",
    (".rtf", ".doc", ".docx", ".odt", ".pages"): "save it as plain text",
    (".djvu", ".jxl", ".psd", ".svg", ".dng", ".eps"): "save it as PNG or PDF",
    (".arrow", ".pkl", ".h5", ".tfrecord"): "save its rows as Parquet",
    (".xml",): "of XML, only ALTO, PAGE and hOCR have an adapter",
}


@dataclass(frozen=True)
class LeftFiles:
    kind: str
    reason: str
    paths: tuple[str, ...]
    """From the dataset's folder."""
    detail: str
    """About the first of them."""


@dataclass(frozen=True)
class FileCount:
    """By kind: `images`, `labels` and `other`. What is found is either reached or left."""

    found: dict[str, int]
    reached: dict[str, int]
    left: tuple[LeftFiles, ...]
    """The largest groups of images and labels first."""


def count_files(inventory: Inventory, trials: Iterable[Trial]) -> FileCount:
    reached: set[str] = set()
    tried: dict[str, list[Why]] = {}
    for trial in trials:
        reached |= trial.reached
        for path, why in trial.left.items():
            tried.setdefault(path, []).append(why)
    found, in_rows = dict.fromkeys(_KINDS, 0), dict.fromkeys(_KINDS, 0)
    left: dict[tuple[str, str, str], list[tuple[str, Why]]] = {}
    for path in inventory:
        whole, own = inventory.whole(path), inventory.left.get(path)
        is_label = whole in reached or (suffix_of(path) in _OF_LABELS and not (own and own.reason == "no_labels"))
        kind = "images" if is_image(path) else "labels" if is_label else "other"
        found[kind] += 1
        if whole in reached:
            in_rows[kind] += 1
        else:
            # A source that merely passed the file knows least about it.
            whys = sorted(tried.get(whole, ()), key=lambda one: one.reason in STRAYS)
            why = own or next(iter(whys), Why("no_label" if kind == "images" else "not_needed"))
            why = _in_words(why, path)
            suffix = suffix_of(path) if kind == "other" else ""
            left.setdefault((kind, why.reason, suffix), []).append((printable(path), why))
    groups = [
        LeftFiles(kind, words, tuple(path for path, _ in files), files[0][1].detail)
        for (kind, words, _), files in left.items()
    ]
    groups.sort(key=lambda group: (group.kind == "other", -len(group.paths)))
    return FileCount(found, in_rows, tuple(groups))


def _in_words(why: Why, path: str) -> Why:
    if why.reason not in ("unknown_format", "other_format"):
        return Why(_REASONS.get(why.reason) or f"it is dropped as {why.reason}", printable(why.detail))
    suffix = os.path.splitext(path)[1].lower()
    remedy = next((remedy for suffixes, remedy in _REMEDIES.items() if suffix in suffixes), None)
    return Why("its format is not read", f"{printable(path)} is not read: {remedy}." if remedy else "")
