"""Read a run's rows in batches, and tell each one's length or what is wrong with it. No image is decoded."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import pyarrow.parquet as pq
from PIL import Image

from ocr_schema.images import ImageFinder
from ocr_schema.view import image_finder_for
from ocr_train.checks.tokens import TokenCounter
from ocr_train.data.files import processor_options
from ocr_train.data.images import SIZE_KEYS, resolve_image
from ocr_train.models.family import ImageShape

Fault = Literal["malformed", "placeholders", "missing image", "unusable image", "lost page", "image for a text model"]

RECORD_ID = "canonical_record_id"
_ROWS_PER_READ = 4096
_EMBEDDED_ROWS_PER_READ = 128
# On a network disk, looking a file up is mostly waiting.
_LOOKUP_THREADS = 16
_ROWS_PER_LOOKUP = 256


@dataclass(frozen=True)
class Columns:
    turns: str
    images: str = "images"
    others: tuple[str, ...] = ()
    ends_with_response: bool = False
    responses: tuple[str, ...] = ()
    """Columns of text, each of which follows the turns in a sequence of its own."""


@dataclass(slots=True)
class ScannedRow:
    file: Path
    number: int
    values: dict[str, Any]
    turns: tuple[tuple[str, str], ...] = ()
    responses: tuple[str, ...] = ()
    images: Sequence[Mapping[str, Any]] = ()
    in_parts: bool = False
    """A turn's content is a list of parts, which VERL hands to the processor as it is."""
    tokens: int | None = None
    """The length of the row's longest sequence."""
    fault: tuple[Fault, str] | None = None

    @property
    def ground_truth(self) -> Any:
        reward_model = self.values.get("reward_model")
        return reward_model.get("ground_truth") if isinstance(reward_model, dict) else None

    @property
    def name(self) -> str:
        place = f"row {self.number} of {self.file}"
        return f"{self.values['id']} ({place})" if self.values.get("id") else place


def scan_rows(
    file: Path, columns: Columns, counter: TokenCounter | None, numbers: Sequence[int] | None = None
) -> Iterator[list[ScannedRow]]:
    """Yield the file's rows, or those with these numbers. Without a counter, their tokens stay unknown."""
    finder = image_finder_for(file)
    options = {task: json.dumps(own) for task, own in processor_options([file])[0].items()}
    wanted = None if numbers is None else set(numbers)
    end = None if wanted is None else max(wanted, default=-1) + 1
    with (
        pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as parquet,
        ThreadPoolExecutor(_LOOKUP_THREADS) as pool,
    ):
        present = parquet.schema_arrow.names
        embedded = columns.images in present and "binary" in str(parquet.schema_arrow.field(columns.images).type)
        names = dict.fromkeys(["id", "task", RECORD_ID, "image_sizes", columns.turns, columns.images, *columns.others])
        names |= dict.fromkeys(columns.responses)
        batches = parquet.iter_batches(
            _EMBEDDED_ROWS_PER_READ if embedded else _ROWS_PER_READ, columns=[name for name in names if name in present]
        )
        start = 0
        for batch in batches:
            if end is not None and start >= end:
                break
            taken = [number for number in range(start, start + len(batch)) if wanted is None or number in wanted]
            values = batch if wanted is None else batch.filter([start + at in wanted for at in range(len(batch))])
            start += len(batch)
            rows = [ScannedRow(file, number, row) for number, row in zip(taken, values.to_pylist(), strict=True)]
            for row in rows:
                _read_row(row, columns, finder)
            shares = (rows[at : at + _ROWS_PER_LOOKUP] for at in range(0, len(rows), _ROWS_PER_LOOKUP))
            list(pool.map(_find_images, shares))
            if counter:
                _count_tokens([row for row in rows if not (row.fault or row.in_parts)], counter, options)
            yield rows


def _read_row(row: ScannedRow, columns: Columns, finder: ImageFinder) -> None:
    try:
        row.turns = tuple((turn["role"], turn["content"]) for turn in row.values[columns.turns])
        row.images = [resolve_image(entry, finder) for entry in row.values.get(columns.images) or ()]
    except (TypeError, KeyError, ValueError, AttributeError):
        row.fault = "malformed", f"{columns.turns} is no list of roles and contents, or an image entry is empty"
        return
    row.responses = tuple(row.values[name] for name in columns.responses)
    read_by_sft = columns.ends_with_response or bool(row.responses)
    if not all(isinstance(response, str) for response in row.responses):
        row.fault = "malformed", f"{' or '.join(columns.responses)} is not text"
    elif any(isinstance(text, list) for _, text in row.turns):
        row.in_parts, row.turns = True, tuple((role, repr(text)) for role, text in row.turns)
    elif not row.turns or not all(isinstance(role, str) and isinstance(text, str) for role, text in row.turns):
        row.fault = "malformed", f"{columns.turns} is empty, or a role or content is not text"
    elif columns.ends_with_response and row.turns[-1][0] != "assistant":
        row.fault = "malformed", "the last turn is not the assistant's"
    elif row.responses and row.turns[-1][0] == "assistant":
        row.fault = "malformed", "the prompt ends with a turn of the assistant's"
    elif row.images or (read_by_sft and columns.images in row.values):
        text = "\n".join([*(text for _, text in row.turns), *row.responses])
        if any("<image>" in response for response in row.responses):
            row.fault = "placeholders", "<image> in a response"
        elif text.count("<image>") != len(row.images):
            row.fault = "placeholders", f"{text.count('<image>')} <image> for {len(row.images)} images"
        elif "<video>" in text or (not read_by_sft and "<audio>" in text):
            row.fault = "placeholders", "<video> or <audio> in the text"


def _find_images(rows: Sequence[ScannedRow]) -> None:
    """Look each image up, and read its header if the row has no stored sizes."""
    for row in rows:
        if row.fault:
            continue
        stored = row.values.get("image_sizes")
        is_sized = isinstance(stored, list) and len(stored) == len(row.images) and all(map(_is_size, stored))
        sizes = []
        for image in row.images:
            page = image["cut"].source if "cut" in image else None
            path = page.page if page else image.get("image", "").removeprefix("file://")
            if path and not path.startswith("/"):  # a URL
                continue
            try:
                size_bytes = os.stat(path).st_size if path else len(image["bytes"])  # noqa: PTH116 (once for each image)
                if size_bytes == 0:
                    row.fault = "unusable image", f"{path or 'the image'} is empty"
                elif page and size_bytes != page.size_bytes:
                    row.fault = "lost page", f"{path} has changed since the export"
                elif not is_sized:
                    with Image.open(path or BytesIO(image["bytes"])) as header:
                        sizes.append({"width": header.width, "height": header.height})
            except (FileNotFoundError, NotADirectoryError):
                row.fault = "lost page" if page else "missing image", path
            except (OSError, ValueError, Image.DecompressionBombError) as cause:
                reason = getattr(cause, "strerror", None) or "not a picture that Pillow opens"
                row.fault = "unusable image", f"{path or 'the image'}: {reason}"
        if not is_sized:
            row.values["image_sizes"] = sizes


def _is_size(size: object) -> bool:
    return isinstance(size, dict) and bool(size.get("width") and size.get("height"))


def _count_tokens(rows: Sequence[ScannedRow], counter: TokenCounter, options: Mapping[Any, str]) -> None:
    counted, texts = [], []
    for row in rows:
        if row.images and not counter.has_vision:
            row.fault = "image for a text model", ""
            continue
        task = row.values["task"] if isinstance(row.values.get("task"), str) else None
        sequences = [(*row.turns, ("assistant", response)) for response in row.responses] or [row.turns]
        try:
            rendered = [counter.render(turns, task, with_images=bool(row.images)) for turns in sequences]
        except ValueError as refusal:
            row.fault = "malformed", str(refusal)
            continue
        placeholders = {"".join(segments).count(counter.image_token) for segments in rendered}
        if counter.counts_images and placeholders != {len(row.images)}:
            row.fault = "placeholders", f"{counter.image_token} in the text"
        elif len(row.values["image_sizes"]) == len(row.images):
            tokens = 0
            for image, size in zip(row.images, row.values["image_sizes"], strict=True):
                width, height = image.get("resized_width", size["width"]), image.get("resized_height", size["height"])
                try:
                    limits = image.get("min_pixels"), image.get("max_pixels")
                    shape = ImageShape(width, height, *limits, is_asked_for=not image.keys().isdisjoint(SIZE_KEYS))
                    tokens += counter.image_tokens(shape, options.get(task, "{}")) - 1
                except ValueError as refusal:
                    row.fault = "unusable image", f"{width} x {height} pixels: {refusal}"
            if not row.fault:
                counted += [(row, tokens, len(segments)) for segments in rendered]
                texts += [text for segments in rendered for text in segments]
    lengths = iter(counter.text_tokens(texts))
    for row, image_tokens, count in counted:
        row.tokens = max(row.tokens or 0, image_tokens + sum(islice(lengths, count)))
