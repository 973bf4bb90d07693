"""What an adapter gives: a list of samples, and for each a document in canonical terms."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ocr_schema.images import PageImage, Points
from ocr_schema.stored import Teacher

REGIONS_PER_PAGE = 20
"""A view spends about as long on a whole page as on cutting it up, however short its label."""


Box = tuple[float, float, float, float]


def flags_for(**conditions: object) -> tuple[str, ...]:
    """Return the names of the quality flags whose condition holds."""
    return tuple(flag for flag, holds in conditions.items() if holds)


class Verdict(NamedTuple):
    """What the readers of a label made of it."""

    agreement: float | None = None
    difficulty: str | None = None


class Polygons(NamedTuple):
    """A region's shape, in pixels of the upright page."""

    outline: Points | None
    corners: Points | None


class Region(NamedTuple):
    position: int
    """Its place among the page's blocks, which is the reading order."""
    bbox: Box
    """In pixels of the upright page."""
    rotation: int
    category: str
    source_type: str
    subcategory: str | None
    label: str | None
    """None where the region gives no record."""
    quality_flags: tuple[str, ...]
    continues: bool = False
    polygons: Polygons | None = None
    """None for an upright box."""


class Page(NamedTuple):
    page_index: int
    image: PageImage
    regions: list[Region]
    layout_flags: tuple[str, ...] | None
    """None where the regions are not the whole layout, so that the page gives no layout record."""
    language: str | None = None


class Record(NamedTuple):
    """A label of a whole image, or of none."""

    task: str
    page_index: int | None
    target: dict[str, Any]
    category: str | None
    subcategory: str | None
    language: str | None
    quality_flags: tuple[str, ...]
    question: str | None
    agreement: float | None
    rejected: str | None


class Reject(NamedTuple):
    reason: str
    task: str | None
    """The task that lost a record; None where the whole region is gone."""
    page_index: int | None
    position: int | None
    detail: str


@dataclass(slots=True)
class Document:
    path: str
    """The annotation file."""
    document_type: str
    pages: list[Page] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    """One entry for each correction or assumption."""
    records: list[Record] = field(default_factory=list)
    upstream_split: str | None = None
    verdicts: dict[tuple[int, int | str], Verdict] = field(default_factory=dict)
    """By page, and then by a region's position, or `layout` or `page`."""


class Sample(Protocol):
    """A small, picklable pointer to one document's files."""

    @property
    def sample_id(self) -> str: ...

    def stamp(self) -> str:
        """Return a text that changes whenever one of the sample's files does."""

    def estimate_regions(self) -> int: ...

    def read(self) -> Document | None:
        """Return None for what turns out to be no sample, and raise `SampleError` for a bad one."""


class Listing(Protocol):
    adapter_version: int
    """Goes up whenever the same files would give other documents."""
    roots: dict[str, Path]
    """The folders that hold all of the source's files, by name."""
    sample_ids: list[str]
    """In an order that depends on the source alone."""
    teachers: tuple[Teacher, ...] = ()

    def sample(self, sample_id: str) -> Sample: ...
