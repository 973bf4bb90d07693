"""Which rows are augmented in which epoch, and how. It is a function of the seed, the epoch and the row."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from random import Random
from typing import Any, NamedTuple, Self

from PIL import Image

from ocr_rewards.formats import label_format
from ocr_schema import SampleError
from ocr_schema.images import augment
from ocr_schema.tasks import may_move_pixels
from ocr_schema.vocabulary import Augmentation
from ocr_train.data.images import SIZE_KEYS, as_served, open_image

COLUMNS = ("task", "label", "target_format")
"""The columns from which `augmented` tells whether a row's label holds boxes."""


class IndexInEpoch(NamedTuple):
    """What a training sampler asks a dataset for. Validation asks with a plain number, and so is never augmented."""

    item: int
    epoch: int


class SeededPreset(NamedTuple):
    preset: Augmentation
    seed: str


class Schedule(NamedTuple):
    presets: Sequence[Augmentation]
    probability: float
    seed: int

    @classmethod
    def of(cls, data_config: Mapping[str, Any]) -> Self | None:
        given = data_config.get("augmentation")
        return cls(tuple(given["presets"]), given["probability"], given["seed"]) if given else None

    def draw(self, epoch: int, row: int) -> SeededPreset | None:
        seed = f"{self.seed}:{epoch}:{row}"
        random = Random(seed)
        return SeededPreset(random.choice(self.presets), seed) if random.random() < self.probability else None


def augmented(entries: Sequence[dict[str, Any]], row: Mapping[str, Any], preset: SeededPreset) -> list[dict[str, Any]]:
    """Take and return a row's images as `resolve_image` does."""
    # A row of another tool does not say what its label holds.
    is_known = all(row.get(column) is not None for column in COLUMNS)
    may_move = is_known and may_move_pixels(
        row["task"], holds_boxes=label_format(row["target_format"]).holds_boxes(row["label"])
    )
    return [
        {key: entry[key] for key in SIZE_KEYS if key in entry}
        | {"image": augment(as_served(open_image(entry)), preset.preset, (preset.seed, at), may_move=may_move)}
        for at, entry in enumerate(entries)
    ]


def augmented_files(
    entries: Sequence[dict[str, Any]], row: Mapping[str, Any], preset: SeededPreset
) -> list[dict[str, Any]]:
    """The same, as files. An image that cannot be read stays as it is, for its next reader to report."""
    try:
        return [{"bytes": _as_jpeg(entry.pop("image"))} | entry for entry in augmented(entries, row, preset)]
    except (SampleError, OSError):
        return list(entries)


def _as_jpeg(image: Image.Image) -> bytes:
    file = BytesIO()
    image.save(file, "JPEG", quality=95)  # noise makes a PNG slow and large
    return file.getvalue()
