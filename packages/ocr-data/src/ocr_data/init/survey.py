"""From a folder, a file or an address to the sources that read it, and the count of its files."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ocr_data.errors import DataError
from ocr_data.init.account import FileCount, count_files
from ocr_data.init.candidates import Candidate
from ocr_data.init.choice import choose_sources
from ocr_data.init.inventory import Inventory, is_image, take_inventory
from ocr_data.init.recognise import recognise, recognise_file
from ocr_data.sources.data_files import data_files
from ocr_data.sources.files.access import is_file, is_folder
from ocr_data.units.workers import Workers
from ocr_schema.configs import PairsConfig
from ocr_schema.parsed import SUFFIX

_CAUSES_SHOWN = 3


def survey(
    location: str, settings: Mapping[str, Any], level: str, workers: Workers
) -> tuple[str, list[Candidate], FileCount]:
    """Return the dataset's folder, its sources and the count. `level` is the default of the adapters that have one."""
    path = os.path.abspath(os.path.expanduser(location))
    is_on_hub = location.startswith("hf://")
    is_whole_folder = not is_on_hub and is_folder(path)
    if is_whole_folder:
        inventory = take_inventory(path, settings.get("ignore", ()))
        candidates = recognise(inventory, settings)
    else:
        inventory, candidates = _on_hub(location, settings) if is_on_hub else _one_file(path, settings)
    sources = choose_sources(inventory, candidates, settings, level, workers)
    if not is_whole_folder:  # its images are what it names
        named = {path for source in sources for path in source.trial.reached if is_image(path) and is_file(path)}
        inventory.folders[""] += sorted(os.path.relpath(path, inventory.root) for path in named)
    files = count_files(inventory, (source.trial for source in sources))
    if not sources:
        raise _nothing_to_read(location, inventory, candidates, files)
    return inventory.root, sources, files


def _on_hub(address: str, settings: Mapping[str, Any]) -> tuple[Inventory, list[Candidate]]:
    files = data_files(PairsConfig(dataset_name="Hub", data_file=(address,)), "")
    inventory = Inventory(files[0].dataset_folder, {"": [file.name for file in files]})
    adapter = recognise_file(inventory, files[0].name, settings).adapter
    return inventory, [Candidate({"adapter": adapter, "data_file": [address]}, list(inventory))]


def _one_file(path: str, settings: Mapping[str, Any]) -> tuple[Inventory, list[Candidate]]:
    if not is_file(path):
        raise DataError(f"There is no {path}. Give a dataset's folder, or its file of labels.")
    if is_image(path):
        raise DataError(f"{path} holds no labels. Give the folder that holds them too. {_labelling(path)}")
    if path.endswith(SUFFIX):
        raise DataError(f"{path} is one record of `ocr-train parse`. Give the folder that was its --output.")
    inventory = Inventory(os.path.dirname(path), {"": [os.path.basename(path)]})
    return inventory, [recognise_file(inventory, os.path.basename(path), settings)]


def _nothing_to_read(location: str, inventory: Inventory, candidates: list[Candidate], files: FileCount) -> DataError:
    if adapters := list(dict.fromkeys(candidate.adapter for candidate in candidates)):
        article = "an" if adapters[0][0] in "aeiou" else "a"
        start = f"{location} looks like {article} {' or '.join(adapters)} source, but gives nothing to train on."
    else:
        kinds = Counter(Path(path).suffix.lower() or "other" for path in inventory)
        found = ", ".join(f"{count:,} {suffix}" for suffix, count in kinds.most_common(6)) or "no"
        start = f"No adapter fits {location}, which holds {found} files."
    # A cause that comes with its place is the likeliest to help.
    groups = ([group for group in files.left if group.detail] or list(files.left))[:_CAUSES_SHOWN]
    causes = list(
        dict.fromkeys(group.detail or f"{group.paths[0]}{_and_more(group.paths)}: {group.reason}." for group in groups)
    )
    if any("`" in group.detail for group in groups):
        causes.append("To give `init` a key of the config, add --set KEY=VALUE.")
    elif files.found["images"] and not (files.found["labels"] or groups[0].detail):
        causes.append(
            "Put a .md or .txt file of the same name beside each image, or list them in a CSV file with the columns "
            f"image and text. The manual lists the other formats.\n{_labelling(inventory.root)}"
        )
    return DataError(f"{start} " + "\n".join(causes))


def _and_more(paths: tuple[str, ...]) -> str:
    return f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""


def _labelling(pages: str) -> str:
    return (
        "If there are no labels yet, have a model write them, and then give `--from labels`:\n"
        f"  ocr-train parse {shlex.quote(pages)} --model-path MODEL --profile PROFILE --output labels"
    )
