"""Drop the pages that overlap a benchmark: the same image, or most of the shingles of the shorter of the two."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pypdfium2
from numpy.typing import NDArray

from ocr_data.canonical.part import SUBJECT, Part, parts_of
from ocr_data.errors import SampleError
from ocr_data.units.workers import Workers, map_units
from ocr_data.views.dedup.shingles import MIN_SHINGLES, Hashes, as_words, page_keys, shingle_hashes
from ocr_data.views.folders import read_shard
from ocr_data.views.selection.records import Overlaps, Selection
from ocr_schema import ConfigError, DataRoots, Source, View
from ocr_schema.configs import did_you_mean
from ocr_schema.images import PageImage, open_page_file, open_pdf

logger = logging.getLogger(__name__)

_MIN_CONTAINMENT = 0.6
_PAGES_PER_SHINGLE = 16
"""A shingle on more benchmark pages than this, such as a header, is looked up for only so many."""
_QUOTING_KEYS = ("text", "before", "after", "math")


@dataclass(frozen=True)
class _Benchmark:
    by_content: dict[str, str]
    """Each page by its image or, for a question with none, by its words."""
    subjects: list[str]
    sizes: NDArray[np.int64]
    """The page of each text, and its number of shingles."""
    shingles: Hashes
    texts: NDArray[np.int32]
    """All shingles, sorted, and the text that each is from."""

    def page_overlapping(self, content: str, words: str) -> str | None:
        if page := self.by_content.get(content):
            return page
        own = shingle_hashes([words])
        if len(own) < MIN_SHINGLES or not self.subjects:
            return None
        starts = np.searchsorted(self.shingles, own)
        is_known = self.shingles.take(starts, mode="clip") == own
        if np.count_nonzero(is_known) < _MIN_CONTAINMENT * MIN_SHINGLES:
            return None
        places = starts[is_known, None] + np.arange(_PAGES_PER_SHINGLE)
        matches = (self.shingles.take(places, mode="clip") == own[is_known, None]) & (places < len(self.shingles))
        texts, shared = np.unique(self.texts[places[matches]], return_counts=True)
        containment = shared / np.minimum(self.sizes[texts], len(own))
        return self.subjects[texts[containment.argmax()]] if containment.max() >= _MIN_CONTAINMENT else None


def decontaminate(
    selections: list[Selection], names: tuple[str, ...], paths: tuple[Path, Path], workers: Workers
) -> list[Selection]:
    """A source that is itself named keeps its rows, so that one view can hold a benchmark as its test split."""
    benchmark = _index([page for name in names for page in _pages_named(name, *paths)])
    checked = [own for own in selections if own.source_name not in names]
    found = map_units(workers, partial(_overlaps, benchmark), checked, total=len(checked), step="decontaminate")
    overlaps = iter(list(found))
    return [own if own.source_name in names else replace(own, overlaps=next(overlaps)) for own in selections]


def _overlaps(benchmark: _Benchmark, part: Part) -> Overlaps:
    return {
        (subject, None): ("benchmark_overlap", f"It overlaps {page}.")
        for subject, image, words in page_keys(part).collect().iter_rows()
        if (page := benchmark.page_overlapping(image or words, words))
    }


_Page = tuple[str, str, list[Hashes]]
"""A subject, what identifies its content, and the shingles of each text that is known of it."""


def _index(pages: list[_Page]) -> _Benchmark:
    texts = [(subject, own) for subject, _, known in pages for own in known if len(own) >= MIN_SHINGLES]
    if wordless := len({subject for subject, _, _ in pages} - {subject for subject, _ in texts}):
        logger.warning(
            "%s of %s benchmark pages have too little text to be recognised by it. Only copies of their files are.",
            f"{wordless:,}",
            f"{len(pages):,}",
        )
    sizes = np.array([len(own) for _, own in texts], np.int64)
    shingles = np.concatenate([np.empty(0, np.uint64), *(own for _, own in texts)])
    order = np.argsort(shingles, kind="stable")
    owners = np.repeat(np.arange(len(texts), dtype=np.int32), sizes)[order]
    by_content = {content: subject for subject, content, _ in pages}
    return _Benchmark(by_content, [subject for subject, _ in texts], sizes, shingles[order], owners)


def benchmark_fingerprint(name: str, canonical_root: Path, view_root: Path) -> str:
    found = _find(name, canonical_root, view_root)
    return (found if isinstance(found, Source) else found[0]).manifest.fingerprint


def _find(name: str, canonical_root: Path, view_root: Path) -> Source | tuple[View, list[str]]:
    sources = Source.names(canonical_root)
    if name in sources:
        return Source.open(canonical_root, name)
    roots = DataRoots(canonical_root.parent)
    places = [Path(name)] if "/" in name else [view_root.parent / name, roots.views / name]
    found = next(filter(None, map(_view_and_splits, places)), None)
    if found is None:
        views = [path.parent.name for path in view_root.parent.glob(f"*/{View.CONFIG}")]
        raise ConfigError(
            f"decontaminate: {name!r} is neither an exported source nor a built view. "
            f"{did_you_mean(Path(name).name, sources + views)}"
        )
    if found[0].root == view_root.resolve():
        raise ConfigError(f"decontaminate: {name} is this view itself. Its own splits are kept apart without it.")
    return found


def _pages_named(name: str, canonical_root: Path, view_root: Path) -> Iterator[_Page]:
    found = _find(name, canonical_root, view_root)
    if isinstance(found, Source):
        yield from _pages_of(found, None)
        return
    view, splits = found
    paths = [path for split in splits for path in view.files(split)]
    subjects = {subject for path in paths for subject in read_shard(path, SUBJECT.unique()).to_series()}
    for source_name in view.manifest.sources:
        yield from _pages_of(Source.open(view.canonical_root or canonical_root, source_name), subjects)


def _view_and_splits(path: Path) -> tuple[View, list[str]] | None:
    if (path / View.MANIFEST).is_file():
        view = View.open(path)
        return view, list(view.manifest.splits)
    owner = View.containing(path) if path.is_dir() else None
    return (owner, [path.name]) if owner else None


def _pages_of(source: Source, subjects: set[str] | None) -> Iterator[_Page]:
    for part in parts_of(source):
        images = part.images(source.roots)
        checked = part.scan("page").filter(pl.col("target").struct.field("text").is_null())
        columns = "page_id", "image_asset_id", pl.col("target").struct.field("checks")
        untranscribed = {page_id: rest for page_id, *rest in checked.select(columns).collect().iter_rows()}
        for subject, image, words in page_keys(part).collect().iter_rows():
            if subjects is not None and subject not in subjects:
                continue
            known = [shingle_hashes([words])]
            if subject in untranscribed:
                asset_id, checks = untranscribed[subject]
                known = [_shingles_of(_quotations(checks)), _shingles_of([_text_layer(images[asset_id])])]
            yield subject, image or words, known


def _shingles_of(texts: list[str]) -> Hashes:
    return shingle_hashes(pl.select(as_words(pl.lit(pl.Series(texts, dtype=pl.String)))).to_series())


def _quotations(checks: str) -> list[str]:
    tests = [test for test in json.loads(checks) if test["type"] != "absent"]
    return [test[key] for test in tests for key in _QUOTING_KEYS if test.get(key)]


def _text_layer(image: PageImage) -> str:
    if image.is_pdf:
        with (
            suppress(SampleError, pypdfium2.PdfiumError),
            open_page_file(image.path) as file,
            open_pdf(file, image.path) as pdf,
        ):
            return str(pdf[image.pdf_page].get_textpage().get_text_bounded()).replace("\x02", "")  # a soft hyphen
    return ""
