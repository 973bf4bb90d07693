"""Give examples the splits that a config's `splits` states for their images."""

import os
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ocr_data.sources.example import Entry, Example
from ocr_data.sources.files.text import read_text
from ocr_data.sources.files.tree import pattern_of
from ocr_schema.configs import DatasetConfig


def with_stated_splits(config: DatasetConfig, entries: Iterable[Entry]) -> Iterator[Entry]:
    root = str(config.source_path or config.source_image_root or "/")
    patterns = {split: pattern_of(*own) for split, own in config.splits.items()}
    lists = ((split, f"{root}/{name}") for split, own in config.splits.items() for name in own if name.endswith(".txt"))
    listed = [(split, listed_names(path, config.encoding)) for split, path in lists]
    for entry in entries:
        if isinstance(entry, Example):
            path = os.path.relpath(entry.image if isinstance(entry.image, str) else entry.file, root)
            splits = {split for split, pattern in patterns.items() if pattern.match(path)}
            splits |= {split for split, names in listed if not names.isdisjoint(names_of(path))}
            if len(splits) > 1:
                entry = entry.dropped(
                    "malformed", f"`splits` puts {path} in {' and '.join(sorted(splits))}. Keep it in one."
                )
            elif splits:
                entry = replace(entry, split=splits.pop())
        yield entry


def listed_names(path: str, encoding: str | None) -> set[str]:
    lines = read_text(path, encoding).splitlines()
    return {line.strip().replace("\\", "/").removeprefix("./") for line in lines} - {""}


def names_of(image: str) -> list[str]:
    """A list may name an image by any ending of its path, with or without its extension."""
    steps = image.split("/")
    endings = ["/".join(steps[start:]) for start in range(len(steps))]
    return endings + [os.path.splitext(ending)[0] for ending in endings]
