"""The presets of augmentation."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter

import ocr_data
from ocr_schema.images.damage import augment
from ocr_schema.vocabulary import Augmentation

PRESETS = get_args(Augmentation)


def with_squares(size, corners):
    image = Image.new("RGB", size, "white")
    for x, y in corners:
        ImageDraw.Draw(image).rectangle((x, y, x + 15, y + 15), "black")
    return image


def is_dark(image):
    return np.asarray(image.convert("L")) < 100


@given(
    st.sampled_from(PRESETS),
    st.integers(1, 90),
    st.integers(1, 90),
    st.sampled_from(["L", "RGB"]),
    st.booleans(),
    st.integers(),
)
def test_an_image_keeps_its_size_and_a_seed_gives_one_image(preset, width, height, mode, may_move, seed):
    image = Image.linear_gradient("L").resize((width, height)).convert(mode)
    first, second = (augment(image, preset, seed, may_move=may_move) for _ in range(2))
    assert (first.size, first.mode, first.tobytes()) == (image.size, "RGB", second.tobytes())


@pytest.mark.parametrize("preset", PRESETS)
def test_nothing_moves_under_boxes(preset):
    image = with_squares((600, 800), [(20, 20), (560, 760)])
    square = np.s_[21:35, 21:35]
    still, moved = (
        [is_dark(augment(image, preset, seed, may_move=flag))[square].mean() for seed in range(8)]
        for flag in (False, True)
    )
    assert min(still) > 0.9 > min(moved)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("size", [(1200, 40), (300, 400), (40, 700)])
def test_no_ink_is_turned_out_of_the_image(preset, size):
    corners = [(x, y) for x in (0, size[0] - 16) for y in (0, size[1] - 16)]
    for seed in range(8):
        dark = is_dark(augment(with_squares(size, corners), preset, seed, may_move=True))
        quarters = [quarter for half in np.array_split(dark, 2) for quarter in np.array_split(half, 2, axis=1)]
        assert min(quarter.sum() for quarter in quarters) > 0.6 * 16 * 16


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("ink", "ground"), [(255, 0), (255, 120), (0, 140), (170, 255)])
def test_text_stays_visible_on_any_ground(preset, ink, ground):
    ImageDraw.Draw(mask := Image.new("1", (300, 60))).text((10, 5), "Harbour 1893", 1, font_size=40)
    image = Image.fromarray(np.where(mask, ink, ground).astype(np.uint8))
    is_beside = np.asarray(mask.convert("L").filter(ImageFilter.MaxFilter(7)), bool) & ~np.asarray(mask)
    for seed in range(6):
        pixels = np.asarray(augment(image, preset, seed, may_move=False).convert("L"), float)
        assert (pixels[np.asarray(mask)].mean() - pixels[is_beside].mean()) / (ink - ground) > 0.3


def test_the_preview_shows_a_preset(root):
    root.add("a")
    root.export()
    paths = [ocr_data.write_preview("S", output=root.path / f"{one}.html", augment=one).path for one in (None, "fax")]
    clean, faxed = (path.read_text().split("<img src=")[1][:2000] for path in paths)
    assert clean != faxed
