"""Find a sample's image or PDF in one listing of a folder, by the rules that MinerU names its outputs with."""

import os
import re
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple
from unicodedata import normalize

from ocr_data.sources.mineru.file_names import PAINTED_PDFS

_STEM_BYTES = 200
"""MinerU cuts longer stems, and further still to fit a suffix such as `_2`."""
_NUMBERED = re.compile(r"(.+)_([2-9]|[1-9][0-9]{1,3})", re.DOTALL)
_MAX_CANDIDATES = 10_000

# macOS writes accents as separate characters.
_composed = partial(normalize, "NFC")


class Match(NamedTuple):
    paths: tuple[str, ...] = ()
    """More than one is ambiguous."""
    is_exact: bool = True


class PageFolder:
    def __init__(self, path: str, names: Iterable[str], extensions: tuple[str, ...], samples: Container[str]) -> None:
        self._folder, self._samples = path, samples
        usable = (name for name in names if name.lower().endswith((*extensions, ".pdf")) and name[0] != ".")
        self._names = sorted(usable, key=_composed)

    def named(self, stem: str) -> Match:
        """Match the files with exactly this stem."""
        names = self._with_stem(stem)
        # `a.jpg` and `a.png` became the samples `a` and `a_2`.
        clashed = len(names) > 1 and f"{stem}_2" in self._samples and not self._with_stem(f"{stem}_2")
        return self._match(names[:1] if clashed else names, is_exact=True)

    def renamed(self, sample_id: str) -> Match:
        """Match the file whose name MinerU cut short, or numbered because it clashed with another."""
        if names := self._unclaimed(sample_id):
            second = sample_id.encode(errors="replace")[: _STEM_BYTES - 2].decode(errors="ignore") + "_2"
            clashed = second in self._samples and not self._with_stem(second)
            return self._match(names[:1] if clashed else names, is_exact=False)
        if (numbered := _NUMBERED.fullmatch(sample_id)) and (numbered[1] in self._samples or _was_cut(sample_id)):
            names, number = self._with_stem(numbered[1]) or self._unclaimed(numbered[1]), int(numbered[2])
            return self._match(names[number - 1 : number], is_exact=False)
        return Match()

    def _match(self, names: list[str], *, is_exact: bool) -> Match:
        return Match(tuple(f"{self._folder}/{name}" for name in names[:5]), is_exact)

    def _with_stem(self, stem: str) -> list[str]:
        prefix = _composed(stem) + "."
        return [name for name in self._starting_with(prefix) if "." not in _composed(name)[len(prefix) :]]

    def _unclaimed(self, prefix: str) -> list[str]:
        prefix = _composed(prefix)
        # `page_10.png` is not the image of `page_1`.
        ends_in_number = prefix[-1:].isdigit() and not _was_cut(prefix)
        return [
            name
            for name in islice(self._starting_with(prefix), _MAX_CANDIDATES)
            if os.path.splitext(name)[0] not in self._samples
            and not name.endswith(PAINTED_PDFS)
            and not (ends_in_number and _composed(name)[len(prefix) :][:1].isdigit())
        ]

    def _starting_with(self, prefix: str) -> Iterator[str]:
        for position in range(bisect_left(self._names, prefix, key=_composed), len(self._names)):
            if not _composed(self._names[position]).startswith(prefix):
                return
            yield self._names[position]


def _was_cut(stem: str) -> bool:
    return len(stem.encode(errors="replace")) > _STEM_BYTES - 10
