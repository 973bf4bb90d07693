"""Time each preset on a crop and on a page, beside Pillow's Gaussian blur of the same image."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import get_args

import typst
from figures import Figure, cpu_seconds, report
from PIL import Image, ImageFilter

from ocr_schema.images.damage import augment
from ocr_schema.vocabulary import Augmentation

IMAGES = 20
SIZES_AND_GOALS = {"crop": ((800, 160), 15), "page": ((995, 1288), 100)}


def presets(_: Path) -> Iterator[Figure]:
    sheet = Image.open(BytesIO(typst.compile(b"#set page(margin: 5pt)\n#lorem(700)", format="png", ppi=125))).convert(
        "RGB"
    )
    for name, (size, goal_ms) in SIZES_AND_GOALS.items():
        for preset in get_args(Augmentation):
            ours, blur = milliseconds(sheet.crop((0, 0, *size)), preset)
            detail = f"{ours / blur:.2f} times one blur"
            yield Figure(f"{preset}, ms for a {name} of {size[0]} x {size[1]}", ours, at_most=goal_ms, detail=detail)


def milliseconds(image: Image.Image, preset: Augmentation) -> list[float]:
    times = cpu_seconds(
        lambda: [augment(image, preset, seed, may_move=True) for seed in range(IMAGES)],
        lambda: [image.filter(ImageFilter.GaussianBlur(1)) for _ in range(IMAGES)],
        rounds=3,
    )
    return [seconds / IMAGES * 1000 for seconds in times]


if __name__ == "__main__":
    report(presets)
