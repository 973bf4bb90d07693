"""Read a source as its export would, to learn what its configs should say and which files they reach."""

import os
import re
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ocr_data.errors import SampleError, reason_of
from ocr_data.init.inventory import Why
from ocr_data.sources import list_source
from ocr_data.sources.document import Document, Sample
from ocr_data.sources.example import Example
from ocr_data.sources.example_listing import ExampleSample
from ocr_data.sources.files.embedded import EmbeddedImages
from ocr_data.units.workers import Workers, map_units
from ocr_schema import CATEGORIES, SourceConfig, tables

_UNIT_SAMPLES, _WHOLE_DOCUMENTS = 2000, 10
_LABELS_KEPT = 1000
_MIN_PAGE_SIDE = 500
_DOLLAR_LATEX = re.compile(r"\$(?=[^$\n]*+\$)[^$\n]*?(?:\\[A-Za-z]|[\^_=])|\$\$")
_CHECKS = "checks"
"""Several files may each hold some of a page's checks."""
STRAYS = ("no_label", "no_image", "other_format")
"""The reasons of files that a source only passes."""

Subject = tuple[str, int | None, str]
"""An image, its page, and what is asked of it."""


class Transcript(NamedTuple):
    file: str
    start: str
    checksum: int
    """Of all but its spaces."""


@dataclass
class Trial:
    tasks: Counter[str] = field(default_factory=Counter)
    labels: list[str] = field(default_factory=list)
    short_sides: list[int] = field(default_factory=list)
    documents: dict[str, str | None] = field(default_factory=dict)
    """The samples that gave something, each with its split."""
    images: dict[str, str] = field(default_factory=dict)
    """The first image of each of those that has one."""
    has_longer_documents: bool = False
    errors: list[str] = field(default_factory=list)
    rejects: Counter[str] = field(default_factory=Counter)
    reached: set[str] = field(default_factory=set)
    left: dict[str, Why] = field(default_factory=dict)
    transcripts: dict[Subject, Transcript] = field(default_factory=dict)
    clashes: list[tuple[Subject, Transcript, Transcript]] = field(default_factory=list)
    """Where two of its files disagree about an image."""
    is_whole: bool = True
    holds_images: bool = False

    @property
    def shows_pages(self) -> bool:
        return bool(self.short_sides) and median(self.short_sides) >= _MIN_PAGE_SIDE

    @property
    def has_dollar_maths(self) -> bool:
        return any(map(_DOLLAR_LATEX.search, self.labels)) and not any("\\(" in label for label in self.labels)

    def include(self, other: "Trial") -> None:
        self.tasks += other.tasks
        self.labels += other.labels[: max(0, _LABELS_KEPT - len(self.labels))]
        self.short_sides += other.short_sides
        self.documents |= other.documents
        self.images |= other.images
        self.has_longer_documents |= other.has_longer_documents
        self.errors += other.errors
        self.rejects += other.rejects
        self.reached |= other.reached
        self.left |= other.left
        self.clashes += other.clashes
        for subject, transcript in other.transcripts.items():
            self._note(subject, transcript)

    def read(self, sample: Sample) -> None:
        entries = sample.entries if isinstance(sample, ExampleSample) else []
        try:
            if (document := sample.read()) is None:
                return
            labelled = self._add(sample.sample_id, document)
            if labelled and not entries:
                self.reached.add(document.path)
            first = next(iter(document.rejects), None)
            why = Why(first.reason, first.detail if ": " in first.detail else "") if first else Why("no_content")
            self.left.setdefault(document.path, why)
        except SampleError as error:
            self.errors.append(str(error))
            labelled, why = set(), Why(reason_of(error), str(error))
        for entry in entries:
            image = entry.image if isinstance(entry, Example) and isinstance(entry.image, str) else ""
            if isinstance(entry, Example) and (image, entry.page_index) in labelled:
                self.reached.add(entry.file)
            for path in filter(None, (entry.file, image)):
                self.left.setdefault(path, why)

    def _add(self, sample_id: str, document: Document) -> set[tuple[str, int | None]]:
        """Return each image that gave a record: with its page, and with None."""
        self.rejects.update(reject.reason for reject in document.rejects if reject.reason not in STRAYS)
        images = {page.page_index: page.image for page in document.pages}
        texts: dict[tuple[int | None, str], list[str]] = {}
        for record in document.records:
            self.tasks[record.task] += 1
            label = record.target.get(tables.TARGET_FIELDS[record.task]) or ""
            asked = record.question or ("table" if record.task == "table" else "")
            if record.target.get("checks"):
                asked = _CHECKS
            texts.setdefault((record.page_index, asked), [label])
            if record.task != "question" and len(self.labels) < _LABELS_KEPT:
                self.labels.append(label)
        pages = {index for index, _ in texts}
        for page in document.pages:
            self.short_sides.append(min(page.image.width, page.image.height))
            regions = [region for region in page.regions if region.label and CATEGORIES[region.category]]
            is_layout = bool(page.regions and page.layout_flags is not None)
            if is_layout:
                self.tasks["layout"] += 1
            self.tasks.update(str(CATEGORIES[region.category]) for region in regions)
            if regions or is_layout:
                pages.add(page.page_index)
            if regions:
                texts[page.page_index, ""] = [str(region.label) for region in regions]
        for (index, asked), labels in texts.items():
            image, text = None if index is None else images[index], " ".join(labels)
            subject = (image.path, image.pdf_page, asked) if image else ("", None, asked)
            if asked != _CHECKS:
                self._note(subject, Transcript(document.path, text[:40], zlib.crc32("".join(text.split()).encode())))
        labelled = {("" if index is None else images[index].path, own) for index in pages for own in (index, None)}
        self.reached |= {path for path, _ in labelled if path}
        if labelled:
            self.documents[sample_id] = document.upstream_split
            if document.pages:
                self.images[sample_id] = document.pages[0].image.path
            self.has_longer_documents |= images.keys() != {0} or bool(images[0].pdf_page)
        return labelled

    def _note(self, subject: Subject, transcript: Transcript) -> None:
        earlier = self.transcripts.setdefault(subject, transcript)
        is_same_folder = os.path.dirname(earlier.file) == os.path.dirname(transcript.file)
        if earlier.checksum != transcript.checksum and not is_same_folder:
            self.clashes.append((subject, earlier, transcript))


def try_source(config: SourceConfig, workers: Workers, limit: int | None = None) -> Trial:
    """Raise `DataError` where the export would, whatever it is told to skip."""
    trial, is_by_document = Trial(), config.adapter in ("mineru", "parse")
    if limit and is_by_document:
        limit = min(limit, _WHOLE_DOCUMENTS)
    with TemporaryDirectory() as scratch:
        embedded = EmbeddedImages(Path(scratch), unpacks=False)
        listing = list_source(
            config.with_settings(max_samples=limit, checksums=False),
            embedded,
            workers.on_progress if not limit else None,
        )
        # Strays do not count towards a listing's own limit.
        names = listing.sample_ids[:limit] if is_by_document else listing.sample_ids
        starts = range(0, len(names), _UNIT_SAMPLES)
        units = (list(map(listing.sample, names[start : start + _UNIT_SAMPLES])) for start in starts)
        quiet = Workers(1) if len(starts) < 2 else workers
        for own in map_units(quiet, _try_unit, units, total=len(starts), step="try"):
            trial.include(own)
    trial.is_whole, trial.holds_images = not limit or len(listing.sample_ids) <= limit, embedded.has_written
    return trial


def _try_unit(samples: list[Sample]) -> Trial:
    trial = Trial()
    for sample in samples:
        trial.read(sample)
    return trial
