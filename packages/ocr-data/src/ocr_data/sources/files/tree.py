"""Walk a dataset's folders, and match patterns of paths."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ocr_data.sources.files.access import is_archive, is_file, is_folder, list_folder


@lru_cache(maxsize=64)
def pattern_of(*patterns: str) -> re.Pattern[str]:
    """`*` stays in one name, and `**` crosses folders. A folder matches with all that is in it."""
    steps = (os.path.normpath(pattern).split("/") for pattern in patterns)
    written = (
        "".join("(?:[^/]+/)*" if step == "**" else _name_pattern(step) + "(?:/|$)" for step in own) for own in steps
    )
    return re.compile("|".join(written) or "(?!)")


def _name_pattern(step: str) -> str:
    return "[^/]*".join(map(re.escape, re.split(r"\*+", step)))


def subfolders(folder: str, names: Iterable[str]) -> list[str]:
    """Leave out a link back up, and a data root's stores, whose crops are not pages."""
    return [
        name for name in sorted(names) if not (_leads_back(folder, name) or os.path.isdir(f"{folder}/{name}/.work"))
    ]


def _leads_back(folder: str, name: str) -> bool:
    path = f"{folder}/{name}"
    if not os.path.islink(path):
        return False
    target, steps = os.path.realpath(path), folder.split("/")
    return any(os.path.realpath("/".join(steps[:end]) or "/") == target for end in range(1, len(steps) + 1))


def matching(folder: str, pattern: str, *, with_archives: bool = False, of_folders: bool = False) -> list[str]:
    """Return the paths, from `folder`, of the files or folders that match."""
    found = _matches(folder, pattern.split("/"), with_archives, of_folders)
    return sorted({os.path.normpath(path) for path in found})


def _matches(folder: str, steps: list[str], with_archives: bool, of_folders: bool) -> Iterator[str]:
    step, *rest = steps
    if "*" not in step:
        path = f"{folder}/{step}"
        is_there = is_folder(path) if rest or of_folders else is_file(path)
        names = [step] if is_there else []
    else:
        try:
            below, files = list_folder(folder, with_archives=with_archives or is_archive(step))
        except OSError:
            return
        if step == "**":
            yield from _matches(folder, rest or ["*"], with_archives, of_folders)
            names, rest = subfolders(folder, below), steps
        else:
            names = list(filter(re.compile(_name_pattern(step)).fullmatch, below if rest or of_folders else files))
    for name in names:
        inner = _matches(f"{folder}/{name}", rest, with_archives, of_folders) if rest else [""]
        yield from (f"{name}/{path}" for path in inner)
