"""Try each way to read a dataset, and make sources of those that are needed."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ocr_data.errors import DataError
from ocr_data.init.candidates import LIST_KEYS, Candidate, grouped
from ocr_data.init.data_file_shapes import named_stems
from ocr_data.init.inventory import Inventory, Why
from ocr_data.init.named_splits import find_splits
from ocr_data.init.repeats import without_repeats
from ocr_data.init.trial import Trial, try_source
from ocr_data.init.twin_rules import find_twins
from ocr_data.sources.files.access import suffix_of
from ocr_data.sources.files.tree import matching
from ocr_data.sources.page_images import image_stems
from ocr_data.units.workers import Workers
from ocr_schema import ConfigError
from ocr_schema.configs import DatasetConfig, config_type, did_you_mean

_FIRST_SAMPLES, _FEWEST_SAMPLES = 200, 10
_MAX_NAMED_FILES = 20


def choose_sources(
    inventory: Inventory, sources: list[Candidate], settings: Mapping[str, Any], level: str, workers: Workers
) -> list[Candidate]:
    """The files of a candidate that is not chosen are left in the inventory, with the reason."""
    _apply(settings, level, inventory, sources)
    limit = max(_FEWEST_SAMPLES, _FIRST_SAMPLES // max(1, len(sources)))
    for source in sources:
        _try(source, inventory, workers, limit)
    for source in _with_images_elsewhere(inventory, sources):
        _try(source, inventory, workers, limit)
    for source in [source for alike in grouped(sources) if _are_of_pages(alike) for source in alike]:
        source.keys["task"] = "page"
        _try(source, inventory, workers, limit)
    for source in (source for source in sources if not source.trial.is_whole):
        if source.trial.holds_images and all(suffix_of(path) in (".parquet", ".mdb") for path in source.files):
            # Reading on would copy every image.
            source.trial.reached |= set(map(inventory.whole, source.files if source.trial.tasks else ()))
        else:
            _try(source, inventory, workers)
    chosen = without_repeats(inventory, sources)
    merged = [_merged(alike, inventory, workers) for alike in grouped(chosen, apart_if_overlapping=True)]
    for source in merged:
        _keep_splits(source, inventory, workers)
    return merged


def _keep_splits(source: Candidate, inventory: Inventory, workers: Workers) -> None:
    trial, config = source.trial, source.config()
    if not isinstance(config, DatasetConfig) or config.splits or trial.holds_images:
        return
    images = [
        os.path.relpath(path, inventory.root) for sample, path in trial.images.items() if not trial.documents[sample]
    ]
    if splits := find_splits(inventory, images, set(filter(None, trial.documents.values())), config.encoding):
        source.keys["splits"] = splits
        _try(source, inventory, workers)
        source.trial.reached |= {inventory.whole(name) for own in splits.values() for name in own}


def _with_images_elsewhere(inventory: Inventory, sources: list[Candidate]) -> list[Candidate]:
    """Give twin folders to the data files that found none of their images, and return those."""
    listed = [own for own in sources if own.keys.get("data_file") == own.files]
    lost = [
        own
        for own in listed
        if not (own.trial.tasks or "twin_folders" in own.keys)
        and any(why.reason == "unreadable_image" for why in own.trial.left.values())
    ]
    if not lost:
        return []
    stems: dict[str, set[str]] = {}
    for own in sources:
        if own in listed or "label_extensions" in own.keys:
            for path in own.files:
                named = named_stems(inventory.whole(path)) | set(image_stems(path))
                stems.setdefault(os.path.dirname(path), set()).update(named)
    with suppress(DataError):  # if two folders could hold them, they stay missing
        if twins := find_twins(stems, inventory.image_stems()):
            for source in lost:
                source.keys["twin_folders"] = twins
            return lost
    return []


def _apply(settings: Mapping[str, Any], level: str, inventory: Inventory, sources: list[Candidate]) -> None:
    known = {key for source in sources for key in config_type(source.adapter).model_fields}
    if sources and (unknown := settings.keys() - known - {"ignore", "label_extensions"}):
        key = min(unknown)
        raise ConfigError(f"--set {key}: no adapter that fits has this key. {did_you_mean(key, sorted(known))}")
    ignored = [*settings.get("ignore", ()), *(inventory.unread_archives if inventory.has_archives else ())]
    own = {"archives": inventory.has_archives, "level": level, **settings, "ignore": ignored}
    own.pop("label_extensions", None)  # which has chosen the candidates
    for source in sources:
        fields = config_type(source.adapter).model_fields
        source.keys |= {key: value for key, value in own.items() if key in fields and (value or key in settings)}
        source.config()


def _try(source: Candidate, inventory: Inventory, workers: Workers, limit: int | None = None) -> None:
    try:
        source.trial = try_source(source.config(), workers, limit)
    except (DataError, ConfigError) as error:
        left = dict.fromkeys(map(inventory.whole, source.files), Why("malformed", str(error)))
        source.trial = Trial(errors=[str(error)], left=left)


def _are_of_pages(alike: list[Candidate]) -> bool:
    first, keys = Trial(), alike[0].keys
    if keys["adapter"] != "pairs" or "task" in keys:
        return False
    for source in alike:
        first.include(source.trial)
    return "text" in first.tasks and first.shows_pages


def _merged(alike: list[Candidate], inventory: Inventory, workers: Workers) -> Candidate:
    keys = dict(alike[0].keys)
    for key in keys.keys() & LIST_KEYS:
        keys[key] = sorted(value for source in alike for value in source.keys[key])
    for key in keys.keys() & {"data_file", "batches"}:
        keys[key] = _as_patterns(inventory, keys[key], of_folders=key == "batches")
    merged = Candidate(keys, [path for source in alike for path in source.files])
    for source in alike:
        merged.trial.include(source.trial)
    is_overlapping = len(merged.trial.transcripts) < sum(len(source.trial.transcripts) for source in alike)
    # Chat records are numbered through all files, and two files may disagree about an image.
    is_renumbered = len(merged.trial.documents) < sum(len(source.trial.documents) for source in alike)
    if (is_overlapping or is_renumbered) and not any(source.trial.holds_images for source in alike):
        _try(merged, inventory, workers)
    return merged


def _as_patterns(inventory: Inventory, paths: list[str], *, of_folders: bool) -> list[str]:
    """A pattern is written only if it matches just these."""
    if len(paths) < _MAX_NAMED_FILES:
        return paths
    by_name = {f"**/{os.path.basename(path)}" for path in paths}
    by_suffix = set()
    for path in paths:
        suffix = "" if of_folders and not path.endswith(".zip") else os.path.splitext(path)[1]
        by_suffix.add("*/" * path.count("/") + f"*{suffix}")
    for patterns in ({re.sub(r"\d+", "*", path) for path in paths}, by_name, by_suffix):
        if len(patterns) < _MAX_NAMED_FILES:
            matches = (
                matching(inventory.root, own, with_archives=inventory.has_archives, of_folders=of_folders)
                for own in patterns
            )
            if {path for found in matches for path in found} == set(paths):
                return sorted(patterns)
    return paths
