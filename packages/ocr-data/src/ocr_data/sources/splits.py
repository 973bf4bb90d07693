"""Which split and which document an example is in, by its path or by the source config."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec.structs import replace

from ocr_data.sources.example import Entry, Example
from ocr_data.sources.files.text import read_text
from ocr_data.sources.files.tree import pattern_of
from ocr_schema.configs import DatasetConfig

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_OF_DATASETS = re.compile(
    "(?:data)?sets?|data|splits?|images?|imgs?|labels?|annotations?|gts?|texts?|txt|pages?|lines?|words?|crops?|xml|"
    "ch|task|part|batch|shard|of|localization|transcriptions?|zip|tar|gz|tgz|bz|xz|lmdb"
)


@lru_cache(maxsize=256)
def split_in_path(relative_path: str) -> str | None:
    """Find the split that a path such as `val/labels.csv`, `train-00001.parquet` or `train_data/test.txt` names."""
    steps = relative_path.lower().split("/")
    for step in [step for step in steps if step in SPLIT_NAMES] or reversed(steps):
        if named := {SPLIT_NAMES[word] for word in re.findall("[a-z]+", step) if word in SPLIT_NAMES}:
            return named.pop() if len(named) == 1 else None
    return None


@lru_cache(maxsize=256)
def split_of_folder(relative_path: str) -> str | None:
    """Find the folder that is named for a split, as `val` and `train_images` are, and `test_reports` is not."""
    steps = relative_path.lower().split("/")
    for step in [step for step in steps if step in SPLIT_NAMES] or reversed(steps):
        words = [word for word in re.findall(r"[^\W\d_]+", step) if not _OF_DATASETS.fullmatch(word)]
        if len(words) == 1 and words[0] in SPLIT_NAMES:
            return SPLIT_NAMES[words[0]]
    return None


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


def by_pattern(config: DatasetConfig, name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the document that `document_pattern` finds in an image's name, or a flag if it finds none."""
    if not config.document_pattern:
        return None, ()
    found = config.document_pattern.search(name)
    document = found[min(1, found.re.groups)] if found else None
    return (document, ()) if document else (None, ("document_pattern_unmatched",))


def grouped_by_pattern(config: DatasetConfig, entries: Iterable[Entry]) -> Iterator[Entry]:
    """An entry with a page number already has its place in a document."""
    root = str(config.source_path or config.source_image_root or "/")
    for entry in entries:
        if isinstance(entry, Example) and isinstance(entry.image, str) and entry.page_index is None:
            document, flags = by_pattern(config, os.path.relpath(entry.image, root))
            yield replace(entry, document=document or entry.document, flags=entry.flags + flags)
        else:
            yield entry
