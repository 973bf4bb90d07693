"""Label Studio's exports: JSON, and JSON-MIN and CSV, which flatten it."""

import cmath
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from ocr_data.errors import DataError, SampleError, UnreadableImageError
from ocr_data.sources.adapters.icdar import text_box
from ocr_data.sources.data_files import DataFile, data_files
from ocr_data.sources.document import flags_for
from ocr_data.sources.example import Entry, Example
from ocr_data.sources.image_finder import FoundImage, ImageFinder, page_extensions
from ocr_data.sources.labels import task_of
from ocr_data.sources.placement import Block
from ocr_data.sources.reading_order import in_reading_order
from ocr_data.sources.region_types import category_of
from ocr_data.sources.rows import convert_rows, read_rows
from ocr_data.sources.rows.json_stream import decode_json
from ocr_data.sources.rows.row import USUAL_NAMES, Row, as_shape, as_text
from ocr_data.sources.spool import Spool
from ocr_data.sources.transcription import shaped
from ocr_schema.configs import LabelStudioConfig, as_list
from ocr_schema.images import Points

_ADDRESS = re.compile(r"^(?:\w+://[^/]*)?/(?:data/local-files/\?d=/?)?")
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")
_TRANSCRIPT_NAMES = {"caption", *USUAL_NAMES["label"]} - {"label"}
_ABOUT_THE_TASK = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")


class _Region(Struct):
    """A rectangle or a polygon, in percent of the image."""

    original_width: float = 0
    original_height: float = 0
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0
    rotation: float = 0
    points: Points = ()
    labels: list[str] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    text: list[str] | str = ""


class _Result(Struct):
    type: str
    id: str | None = None
    from_name: str = ""
    value: dict[str, Any] = {}
    original_width: float = 0
    original_height: float = 0
    item_index: int | None = None


class _Annotation(Struct):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str = ""


class _Task(Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def is_label_studio(values: dict[str, Any]) -> bool:
    is_full = isinstance(values.get("data"), dict) and isinstance(values.get("annotations"), list)
    return is_full or {"annotation_id", "annotator"} <= values.keys()


def read_label_studio(config: LabelStudioConfig) -> Iterator[Entry]:
    for file in data_files(config, "*.json"):
        dates, text_column = _survey(config, file)
        convert = partial(_example, config, ImageFinder(config, file), dates, text_column)
        yield from convert_rows(read_rows(file), convert)


def _survey(config: LabelStudioConfig, file: DataFile) -> tuple[Spool, str]:
    """A flat export has a row for each annotation. Return their dates by task, and the column of transcripts."""
    names: dict[str, None] = {}

    def dated_rows() -> Iterator[tuple[str, bytes]]:
        for row in read_rows(file):
            if "annotator" in row.values and not config.columns.label:
                names.update({name: None for name, value in row.values.items() if _may_be_text(config, name, value)})
            yield str(row.values.get("id")), _date(row)

    dates = Spool(dated_rows())
    return dates, config.columns.label or _text_column(file, list(names))


def _may_be_text(config: LabelStudioConfig, name: str, value: object) -> bool:
    return (
        name not in _ABOUT_THE_TASK and bool(value) and not (_are_shapes(_decoded(value)) or _is_image(config, value))
    )


def _text_column(file: DataFile, names: list[str]) -> str:
    """A flat export does not say which columns are the task's data, which are choices, and which is the transcript."""
    usual = [name for name in names if name.lower() in _TRANSCRIPT_NAMES]
    if chosen := [name for name in usual if name.lower().startswith("transcri") or len(names) == 1]:
        return chosen[0]
    if names:
        raise DataError(
            f"{file.path}: any of {names!r:.200} could be the transcript. Choose with "
            "`columns: {label: NAME}`, or write `none` for NAME."
        )
    return ""


def _date(row: Row) -> bytes:
    return ascii((str(row.values.get("updated_at")), row.place)).encode()


def _example(config: LabelStudioConfig, images: ImageFinder, dates: Spool, text_column: str, row: Row) -> Entry:
    flags: tuple[str, ...] = ()
    if isinstance(row.values.get("data"), dict):
        task = as_shape(row.values, _Task)
        if not (annotations := [one for one in task.annotations if one.result and not one.was_cancelled]):
            return row.dropped("no_label", "the task has no annotation")
        results = max(annotations, key=lambda one: (one.ground_truth, one.updated_at)).result
        if any(result.item_index for result in results):
            return row.dropped("several_images")
        data, flags = task.data, flags_for(latest_annotation=len(annotations) > 1)
        regions, transcript = _from_results(config, results)
    elif row.values.get("id") is not None and _date(row) != max(dates[str(row.values["id"])]):
        return row.dropped("second_annotation")
    else:
        data = row.values
        regions, texts = _from_columns(row, text_column)
        if regions and texts and len(regions) != len(texts):
            return row.dropped("transcripts_unmatched", f"{len(regions)} regions have {len(texts)} texts")
        regions = [replace(region, text=text) for region, text in zip(regions, texts, strict=False)] or regions
        transcript = "\n".join(texts)
    image = _image(config, images, data, row)
    example = row.example("layout", image, split=row.file.split, flags=flags + image.flags)
    if regions and (any(region.text for region in regions) or not transcript):
        return _with_regions(config, example, regions)
    return replace(example, task=task_of(transcript), label=transcript)


def _from_results(config: LabelStudioConfig, results: list[_Result]) -> tuple[list[_Region], str]:
    """A region's shape, label and text are results that share an id."""
    areas = list(dict.fromkeys(result.from_name for result in results if result.type == "textarea"))
    chosen = config.columns.label or _text_area(areas)
    merged: dict[str | int, dict[str, Any]] = {}
    for at, result in enumerate(results):
        if result.type != "textarea" or result.from_name == chosen:
            size = {"original_width": result.original_width, "original_height": result.original_height}
            merged.setdefault(result.id or at, {}).update(result.value | (size if result.original_width else {}))
    regions = [as_shape(values, _Region) for values in merged.values() if _has_shape(values)]
    texts = [_text(values["text"]) for values in merged.values() if "text" in values and not _has_shape(values)]
    return regions, "\n".join(texts)


def _from_columns(row: Row, text_column: str) -> tuple[list[_Region], list[str]]:
    """Each tool of the project is a column, and only their order tells which text is whose."""
    columns = {name: _decoded(value) for name, value in row.values.items() if value not in (None, "")}
    shapes = {name: own for name, own in columns.items() if _are_shapes(own)}
    written = [] if text_column in shapes else columns.get(text_column, [])
    texts = [_text(one) for one in as_list(written)]
    with_texts = [own for own in shapes.values() if "text" in own[0]]
    # The column of labels repeats the shapes of all the others.
    best: list[dict[str, Any]] = max(
        with_texts or shapes.values(), key=lambda own: (len(own), any("label" in key for key in own[0])), default=[]
    )
    return [as_shape(values, _Region) for values in best], [] if with_texts else texts


def _decoded(value: object) -> Any:
    if isinstance(value, str) and value.startswith(('["', "[{", "[[", '{"text"')):
        with suppress(SampleError):
            return decode_json(value)
    return value


def _text_area(names: list[str]) -> str | None:
    likely = [name for name in names if name.lower() in _TRANSCRIPT_NAMES] or names
    if len(likely) > 1:
        raise SampleError(f"any of {likely!r:.200} could be the transcript. Choose with `columns: {{label: NAME}}`.")
    return next(iter(likely), None)


def _are_shapes(values: object) -> bool:
    return isinstance(values, list) and bool(values) and all(map(_has_shape, values))


def _is_image(config: LabelStudioConfig, value: object) -> bool:
    parts = value.lower().split("?") if isinstance(value, str) else [""]
    return parts[0].startswith("data:image") or any(part.endswith(page_extensions(config)) for part in parts)


def _has_shape(values: object) -> bool:
    return isinstance(values, dict) and ("points" in values or {"x", "y", "height"} <= values.keys())


def _text(written: object) -> str:
    written = written.get("text") if isinstance(written, dict) else written
    return "\n".join(as_text(line, "transcript") or "" for line in as_list(written))


def _image(config: LabelStudioConfig, images: ImageFinder, data: dict[str, Any], row: Row) -> FoundImage:
    names = [config.columns.image] if config.columns.image else [name for name in data if _is_image(config, data[name])]
    names = [name for name in names if name in ("image", "ocr")] or names
    if len(names) != 1 or not isinstance(address := data.get(names[0]), str):
        raise SampleError(f"not just one of {list(data)!r:.200} is an image. Choose with `columns: {{image: NAME}}`.")
    if address.startswith("data:"):
        return images.find(address)
    path = unquote(_ADDRESS.sub("/", address, count=1).partition("?")[0])
    try:
        return images.find(path, row.file.split)
    except UnreadableImageError:
        # An upload gets a random prefix. It stays in the path, so that two uploads of one name are told apart.
        if prefix := _UPLOAD_PREFIX.search(path):
            with suppress(UnreadableImageError):
                return images.find(f"/{prefix[0]}/{path[prefix.end() :]}", row.file.split)
        raise


def _with_regions(config: LabelStudioConfig, example: Example, regions: list[_Region]) -> Example:
    width, height = regions[0].original_width, regions[0].original_height
    if not (0 < width < math.inf and 0 < height < math.inf):
        raise SampleError("a region has no original_width and original_height. Export the project again.")
    blocks = [_block(config, region, width / 100, height / 100) for region in regions]
    # Boxes that are all text, each with its words, are lines.
    is_layout = any(block.category != "text" for block in blocks) or not any(block.content for block in blocks)
    blocks = in_reading_order(blocks) if is_layout else blocks
    flags = example.flags + flags_for(order_from_position=is_layout)
    return replace(example, blocks=blocks, size=(width, height), is_layout=is_layout, flags=flags)


def _block(config: LabelStudioConfig, region: _Region, across: float, down: float) -> Block:
    if region.points:
        block = shaped(tuple((x * across, y * down) for x, y in region.points), content=_text(region.text))
    else:
        # It turns clockwise about its top left corner, in pixels.
        turn = cmath.rect(1, math.radians(region.rotation) if math.isfinite(region.rotation) else math.nan)
        start, width, height = complex(region.x * across, region.y * down), region.width * across, region.height * down
        corners = (start + turn * offset for offset in (0, width, complex(width, height), complex(0, height)))
        block = text_box(tuple((corner.real, corner.imag) for corner in corners), _text(region.text))
    name = next(iter(region.labels + region.rectanglelabels + region.polygonlabels), "text")
    category = category_of(name, config.categories) or ("text" if block.content else "unknown")
    return replace(block, source_type=name, category=category, flags=flags_for(unknown_category=category == "unknown"))
