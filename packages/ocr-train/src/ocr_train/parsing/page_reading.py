"""Read one page: whole, or by its layout and then each region."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from ocr_rewards.formats import Page, Region
from ocr_schema import ConfigError, SampleError, Task
from ocr_schema.images import Cut, PageImage, Pixels
from ocr_schema.parsed import DroppedRegion, Failure, PageRecord, RegionRecord
from ocr_schema.tasks import CROP_TRANSCRIPTS
from ocr_train.inference.requests import Predictor
from ocr_train.inference.tasks import all_of
from ocr_train.parsing.pages import PageRenderer
from ocr_train.parsing.reader import PageState, Reader, Result
from ocr_train.parsing.regions import UNKNOWN_TYPE, filter_layout, markdown_of
from ocr_train.parsing.result import printable


class _RenderedPage:
    """A drawn page is ten megabytes, so it is held only while something is still to be cut from it."""

    def __init__(self, renderer: PageRenderer, page: PageImage) -> None:
        self._renderer, self._page = renderer, page
        self._pixels: Pixels | None = None
        self._files: dict[Cut, bytes] = {}

    async def size(self) -> tuple[int, int]:
        self._pixels = await self._renderer.render(self._page)
        return self._pixels.shape[1], self._pixels.shape[0]

    async def prepare(self, cuts: Sequence[Cut], *, are_last: bool) -> None:
        pixels = await self._renderer.render(self._page) if self._pixels is None else self._pixels
        self._files = dict(zip(cuts, await self._renderer.cut(pixels, cuts), strict=True))
        self._pixels = None if are_last else pixels

    async def image_of(self, cut: Cut, *, is_last: bool = True) -> bytes:
        if cut not in self._files:
            await self.prepare([cut], are_last=is_last)
        return self._files[cut]


@dataclass(frozen=True)
class PageReader:
    reader: Reader
    finder: Reader | None
    """Finds the regions. It may be `reader` itself."""
    has_earlier_layouts: bool
    shows_pdf_text: bool = False

    def __post_init__(self) -> None:
        if self.finder and not (self.finder.knows("layout") or self.finder.gives_page_regions):
            raise ConfigError(
                "This profile finds no regions on a page. Take them from a model that does, with --layout-model-path "
                "or --layout-server, or from an earlier output, with --layout-from."
            )
        task: Task = "text" if self.finder or self.has_earlier_layouts else "page"
        if not self.reader.knows(task):
            remedy = "Leave the --layout flags out" if task == "text" else "Write `reads_pages: by_layout` in it"
            raise ConfigError(f"The profile has no label format for {task}. {remedy}, or choose another --profile.")

    @property
    def predictors(self) -> set[Predictor]:
        return {reader.predictor for reader in (self.reader, self.finder) if reader and reader.predictor}

    @property
    def prompts(self) -> dict[str, str]:
        if not (self.finder or self.has_earlier_layouts):
            return self.reader.prompts_for(["page"])
        layout = ["layout"] if self.finder is self.reader else []
        return self.reader.prompts_for([*layout, *CROP_TRANSCRIPTS, "seal"])

    async def read(
        self, renderer: PageRenderer, page: PageImage, state: PageState, earlier: PageRecord | None
    ) -> PageRecord:
        rendered, dropped = _RenderedPage(renderer, page), list[DroppedRegion]()
        try:
            width, height = await rendered.size()
            state.pdf_text = await renderer.text_layer(page) if self.shows_pdf_text else None
            first = _layout_in(earlier) if earlier else await self._read_whole(rendered, width, height, state)
            failures = [Failure(reason=first.failure)] if first.failure else []
            regions: Sequence[Region] | None = first.content.regions
            markdown = first.content.markdown
            if earlier or self.finder:
                regions, dropped = filter_layout(one._replace(label=None) for one in regions or ())
                failures += [
                    Failure(reason=f"A region of the type {one.category!r} is not read. Name it in `layout_types`.")
                    for one in dropped
                    if one.reason == UNKNOWN_TYPE
                ]
                regions, more = await self._read_regions(regions, rendered, state)
                markdown, failures = markdown_of(regions), failures + more
        except SampleError as error:
            return PageRecord(page=state.number, outcome="failed", failures=(Failure(reason=printable(str(error))),))
        without_failure: Literal["read", "empty"] = "read" if markdown else "empty"
        return PageRecord(
            page=state.number,
            outcome="failed" if failures else without_failure,
            failures=tuple(failures),
            width=width,
            height=height,
            rotation=first.rotation,
            markdown=markdown,
            regions=None if regions is None else tuple(map(_as_record, regions)),
            dropped_regions=tuple(dropped),
            answers=tuple(state.used),
        )

    async def _read_whole(self, rendered: _RenderedPage, width: int, height: int, state: PageState) -> Result:
        reader = self.finder or self.reader
        task: Task = "layout" if self.finder and self.finder.knows("layout") else "page"
        image_of = partial(rendered.image_of, is_last=self.finder is None)
        return await reader.read(task, reader.cut(task, (0, 0, width, height)), image_of, state)

    async def _read_regions(
        self, regions: Sequence[Region], rendered: _RenderedPage, state: PageState
    ) -> tuple[list[Region], list[Failure]]:
        asked = {}
        for at, one in enumerate(regions):
            if task := self.reader.task_for(one.category):
                asked[at] = task, self.reader.cut(task, one.box, one.rotation), replace(state, used=[])
        await rendered.prepare([cut for _, cut, _ in asked.values()], are_last=True)
        results = await all_of(self.reader.read(task, cut, rendered.image_of, own) for task, cut, own in asked.values())
        read, failures = list(regions), []
        for (at, (task, _, own)), result in zip(asked.items(), results, strict=True):
            state.used += own.used  # in reading order, and not as they came
            text = result.content.markdown
            if task == "formula" and text.startswith("\\[") and text.endswith("\\]") and text.count("\\]") == 1:
                text = text[2:-2].strip()
            read[at] = read[at]._replace(label=text)
            if result.failure:
                failures.append(Failure(region=at, reason=result.failure))
        return read, failures


def _layout_in(earlier: PageRecord) -> Result:
    failure = next((f"Its layout failed: {one.reason}" for one in earlier.failures if one.region is None), None)
    if earlier.regions is None:
        return Result(
            Page(""), 0, failure or "The earlier output has no regions. Make it with a model that finds them."
        )
    regions = (Region(one.category, one.box, one.rotation, continues=one.continues) for one in earlier.regions)
    return Result(Page("", regions=tuple(regions)), 0, failure)


def _as_record(region: Region) -> RegionRecord:
    category, box, rotation, text, continues = region
    return RegionRecord(category=category, box=box, rotation=rotation, continues=continues, text=text)
