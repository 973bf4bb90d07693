"""Read a view's rows as the requests and responses of an evaluation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any, NamedTuple

from ocr_rewards.evaluation import truth_of
from ocr_schema import ConfigError, Profile, View
from ocr_train.data.augmentation import SeededPreset, augmented_files
from ocr_train.data.files import open_parquet
from ocr_train.data.images import resolve_image
from ocr_train.inference.requests import Request

_ROWS_PER_READ = 64


class Example(NamedTuple):
    id: str
    request: Request
    """With the options and the limit that the view's profile has for this row's task."""
    ground_truth: str


def read_rows(view: View, split: str, limit: int | None, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Stream the split. A limit takes rows at even distances, since a view is ordered by task and source."""
    files, total = view.files(split), view.manifest.split_counts[split]
    wanted, start = min(limit or total, total), 0
    for file in files:
        with open_parquet(file) as parquet:
            present = [name for name in columns if name in parquet.schema_arrow.names]
            for batch in parquet.iter_batches(_ROWS_PER_READ, columns=present):
                if chosen := [at for at in range(len(batch)) if (start + at) * wanted % total < wanted]:
                    yield from batch.take(chosen).to_pylist()
                start += len(batch)


def read_examples(
    view: View, split: str, limit: int | None = None, preset: SeededPreset | None = None
) -> Iterator[Example]:
    profile = view.profile or Profile()
    columns = "id", "task", "prompt", "images", "label", "reward_model", "target_format"
    for row in read_rows(view, split, limit, columns):
        images = [resolve_image(entry, view.images) for entry in row["images"] or ()]
        if preset:
            images = augmented_files(images, row, preset._replace(seed=f"{preset.seed}:{row['id']}"))
        options, decoding = profile.processor.get(row["task"], {}), profile.decoding.get(row["task"])
        limit_of_task = decoding.max_new_tokens if decoding else None
        yield Example(row["id"], Request(row["prompt"], images, row["task"], options, limit_of_task), truth_of(row))


def with_shuffled_images(examples: Iterator[Example]) -> Iterator[Example]:
    """Give each row the last image before it that is not its own, and the first rows the last. Rows may share one."""

    def showing(example: Example, images: list[dict[str, Any]]) -> Example:
        shown = list(islice(cycle(images), len(example.request.images)))
        return example._replace(request=replace(example.request, images=shown))

    first: list[Example] = []
    current: list[dict[str, Any]] = []
    previous: list[dict[str, Any]] = []
    for example in examples:
        images = example.request.images
        if images and images != current:
            previous, current = current, images
        if images and not previous:
            first.append(example)
        else:
            yield showing(example, previous)
    if not previous:
        raise ConfigError("Images can be shuffled only among two or more. Raise --limit, or use another split.")
    yield from (showing(example, previous if example.request.images == current else current) for example in first)
