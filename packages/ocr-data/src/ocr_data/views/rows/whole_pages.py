"""Compose a page's Markdown from its regions, in reading order."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from ocr_data.views.drops import DroppedRowError
from ocr_rewards.formats import HEADERS_AND_FOOTERS, Page, Region, write_page_markdown
from ocr_schema import CATEGORIES
from ocr_schema.tasks import CROP_TRANSCRIPTS


class LabelledRegion(NamedTuple):
    category: str
    label: str | None
    language: str | None
    rotation: int
    bbox: list[float]

    @property
    def area(self) -> float:
        return (self.bbox[2] - self.bbox[0]) * (self.bbox[3] - self.bbox[1])

    def canonical(self) -> Region:
        x0, y0, x1, y1 = self.bbox
        return Region(self.category, (x0, y0, x1, y1), self.rotation, self.label)


def compose_page(regions: Sequence[LabelledRegion]) -> Page:
    """Raise `DroppedRowError` if a region has no label, since the page would teach a model to skip text."""
    body = [region for region in regions if region.category not in HEADERS_AND_FOOTERS and CATEGORIES[region.category]]
    written = [region for region in body if CATEGORIES[region.category] in CROP_TRANSCRIPTS]
    if holes := [region.category for region in written if region.label is None]:
        raise DroppedRowError("incomplete_page", f"{len(holes)} of its regions have no label, the first a {holes[0]}.")
    tasks, angles, languages = Counter[str | None](), Counter[int](), Counter[str]()
    for region in body:
        tasks[CATEGORIES[region.category]] += round(region.area)
        angles[region.rotation] += round(region.area)
        if region.language:
            languages[region.language] += len(region.label or "")
    return Page(
        markdown=write_page_markdown(region.canonical() for region in written),
        language=max(languages, key=languages.__getitem__, default=None),
        rotation_correction=max(angles, key=angles.__getitem__, default=0),
        is_table=2 * tasks["table"] > tasks.total(),
        is_diagram=2 * tasks["diagram"] > tasks.total(),
        running_heads=tuple(
            region.label for region in regions if region.category in HEADERS_AND_FOOTERS and region.label
        ),
        regions=tuple(region.canonical() for region in regions),
    )


def layout_regions(
    elements: Sequence[dict[str, Any]], types: Mapping[str, str | None], continuations: Container[int] = ()
) -> list[Region]:
    """Read a layout record's elements, with the model's own name for each category that has one.

    `continuations` are the places in the reading order of those that continue a paragraph.
    """
    return [
        Region(name, tuple(one["bbox"]), one["rotation"], continues=one["reading_order"] in continuations)
        for one in elements
        if (name := types.get(one["label"], one["label"])) is not None
    ]
