"""Read the start of a source, to learn what its configs should say before they are written."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from ocr_data.errors import DataError, SampleError
from ocr_data.sources import list_source
from ocr_data.sources.document import Document
from ocr_schema import CATEGORIES, SourceConfig

_SAMPLES = 200
_WHOLE_DOCUMENTS = 10
_MIN_PAGE_SIDE = 500
_DOLLAR_LATEX = re.compile(r"\$[^$\n]*(?:\\[A-Za-z]|[\^_=])[^$\n]*\$|\$\$")
_BOXES = {
    "YOLO": re.compile(r"(?:\d+(?: +[01]\.\d+){4,}\s*)+"),
    "PaddleOCR": re.compile(r'\[\]|\[\{(?=.*"transcription")(?=.*"points").*'),
}


@dataclass
class Trial:
    tasks: Counter[str] = field(default_factory=Counter)
    labels: list[str] = field(default_factory=list)
    short_sides: list[int] = field(default_factory=list)
    splits: set[str] = field(default_factory=set)
    documents: list[str] = field(default_factory=list)
    """The samples that gave something."""
    errors: list[str] = field(default_factory=list)

    @property
    def shows_pages(self) -> bool:
        return bool(self.short_sides) and median(self.short_sides) >= _MIN_PAGE_SIDE

    @property
    def has_dollar_maths(self) -> bool:
        return any(map(_DOLLAR_LATEX.search, self.labels)) and not any("\\(" in label for label in self.labels)

    def add(self, document: Document) -> None:
        self.splits.update(filter(None, [document.upstream_split]))
        self.tasks.update(record.task for record in document.records)
        self.labels += [
            record.target.get("text") or record.target.get("html") or ""
            for record in document.records
            if record.task != "question"
        ]
        for page in document.pages:
            self.short_sides.append(min(page.image.width, page.image.height))
            self.tasks.update(["layout"] * bool(page.regions and page.layout_flags is not None))
            self.tasks.update(task for region in page.regions if region.label and (task := CATEGORIES[region.category]))


def try_source(config: SourceConfig, location: str) -> Trial:
    trial, limit = Trial(), _WHOLE_DOCUMENTS if config.adapter in ("mineru", "parse") else _SAMPLES
    rejects: list[str] = []
    with TemporaryDirectory() as scratch:
        listing = list_source(config.with_settings(max_samples=limit, checksums=False), Path(scratch))
        for sample_id in listing.sample_ids:
            if len(trial.documents) + len(trial.errors) == limit:
                break
            try:
                if document := listing.sample(sample_id).read():
                    trial.add(document)
                    trial.documents += [sample_id] * bool(document.pages or document.records)
                    rejects += [f"{reject.detail} ({reject.reason})" for reject in document.rejects]
            except SampleError as error:
                trial.errors.append(str(error))
    if not trial.tasks:
        cause = next(iter(trial.errors + rejects), "It has no samples.")
        raise DataError(f"{location} looks like a {config.adapter} source, but gives nothing to train on. {cause}")
    for tool, boxes in _BOXES.items():
        if any(trial.labels) and all(map(boxes.fullmatch, filter(None, trial.labels))):
            raise DataError(f"The labels in {location} are {tool} boxes, not text. Convert them to COCO.")
    return trial
