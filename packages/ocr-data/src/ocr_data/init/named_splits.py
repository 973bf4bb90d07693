"""Find the splits that only a whole dataset shows: folders such as iam_train and iam_test, and lists of names."""

import os
import re
from collections.abc import Collection
from contextlib import suppress

from ocr_data.errors import SampleError
from ocr_data.init.inventory import Inventory
from ocr_data.sources.splits import SPLIT_NAMES, listed_names, names_of

_SPLITS = SPLIT_NAMES | {"eval": "val", "evaluation": "val"}
_ANY_SPLIT = "|".join(sorted(_SPLITS, key=len, reverse=True))
_SPLIT_WORD = re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:({_ANY_SPLIT})(?:set|data)?)(?![a-z])")


def find_splits(
    inventory: Inventory, images: Collection[str], known: Collection[str], encoding: str | None
) -> dict[str, list[str]]:
    """Return a config's `splits` for the images that have none. `known` are the splits of the others."""
    return _by_folder(images, known) or _by_list(inventory, images, encoding)


def _by_folder(images: Collection[str], known: Collection[str]) -> dict[str, list[str]]:
    """`blood_test` alone is no split, but it is one beside `blood_train`."""
    families: dict[str, dict[str, str]] = {}
    for step in sorted({step for folder in set(map(os.path.dirname, images)) for step in folder.split("/")}):
        step = re.sub(r"\d{3,}", "*", step)
        if word := _SPLIT_WORD.search(step):
            rest = step[: word.start(1)] + step[word.end(1) :]
            families.setdefault(rest.lower(), {})[step] = _SPLITS[word[1].lower()]
    splits: dict[str, list[str]] = {}
    for rest, steps in families.items():
        if len({*steps.values(), *(() if rest else known)}) > 1:
            for step, split in steps.items():
                splits.setdefault(split, []).append(f"**/{step}")
    return splits


def _by_list(inventory: Inventory, images: Collection[str], encoding: str | None) -> dict[str, list[str]]:
    lists = []
    for path, why in inventory.left.items():
        if path.endswith(".txt") and why.reason != "ignored":
            words = _SPLIT_WORD.findall(os.path.basename(path))
            if len(words) == 1:
                lists.append((path, _SPLITS[words[0].lower()]))
    names = {name for image in images for name in names_of(image)} if lists else set()
    splits: dict[str, list[str]] = {}
    for path, split in lists:
        with suppress(SampleError):
            own = listed_names(inventory.whole(path), encoding)
            if 2 * len(own & names) > len(own):
                splits.setdefault(split, []).append(path)
    return splits
