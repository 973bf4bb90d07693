"""Make an image look scanned, photographed or faxed. Its size stays, and so does a model's count of its tokens."""

import math
from collections.abc import Callable
from io import BytesIO
from random import Random

import numpy as np
from PIL import Image, ImageFilter

from ocr_schema.vocabulary import Augmentation

_MAX_SHRINK = 0.08
"""A skewed image is shrunk until its corners fit, so a long line is skewed less than a page."""


def augment(image: Image.Image, preset: Augmentation, seed: object, *, may_move: bool) -> Image.Image:
    """Return an RGB image, the same one for the same `seed`. Without `may_move`, all stays where it is."""
    return _PRESETS[preset](image, Random(f"{preset}:{seed}"), may_move).convert("RGB")


def wear(page: Image.Image, random: Random, strength: float, blur_pixels: float) -> Image.Image:
    """Blur, fade, shade and speckle a grey image, by up to `strength` from 0 to 1."""
    page = page.filter(ImageFilter.GaussianBlur(strength * random.uniform(0.4, 1) * blur_pixels))
    noise = np.random.default_rng(random.getrandbits(64))
    ink, paper = strength * random.uniform(0, 60), 255 - strength * random.uniform(5, 35)
    pixels = ink + np.asarray(page, np.float32) * ((paper - ink) / 255)
    pixels *= 1 - 0.15 * strength * _unevenness(page.size, noise)
    pixels += noise.standard_normal(pixels.shape, np.float32) * (strength * random.uniform(2, 10))
    pixels.flat[noise.integers(0, pixels.size, int(pixels.size * strength * random.uniform(0, 2e-4)))] = ink
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _scan(image: Image.Image, random: Random, may_move: bool) -> Image.Image:
    grey = _moved(image.convert("L"), random, degrees=1.5) if may_move else image.convert("L")
    return _compressed(wear(grey, random, random.uniform(0.4, 1), blur_pixels=0.9), random.randint(50, 90))


def _photo(image: Image.Image, random: Random, may_move: bool) -> Image.Image:
    """Lower resolution, uneven and tinted light, and a sensor's noise."""
    size, scale = image.size, random.uniform(0.65, 0.9)
    small = image.convert("RGB").resize([max(1, round(side * scale)) for side in size], Image.Resampling.BOX)
    small = _moved(small, random, degrees=3, slant=0.03) if may_move else small
    noise = np.random.default_rng(random.getrandbits(64))
    light = random.uniform(0.85, 1) - random.uniform(0.1, 0.4) * _unevenness(small.size, noise)
    haze = random.uniform(0, 40) + (noise.random(light.shape, np.float32) - 0.5) * random.uniform(5, 25)
    bands = (np.asarray(band) * (light * random.uniform(0.85, 1)) + haze for band in small.split())
    lit = Image.merge("RGB", [Image.fromarray(band.clip(0, 255).astype(np.uint8)) for band in bands])
    return _compressed(lit, random.randint(40, 85)).resize(size, Image.Resampling.BILINEAR)


def _fax(image: Image.Image, random: Random, may_move: bool) -> Image.Image:
    """Black and white, with ragged edges, fewer lines, specks and streaks."""
    grey = _moved(image.convert("L"), random, degrees=1) if may_move else image.convert("L")
    lines = max(1, round(grey.height * random.uniform(0.7, 1)))
    coarse = grey.resize((grey.width, lines), Image.Resampling.BOX)
    pixels, around = (np.asarray(one, np.int16) for one in (coarse, coarse.filter(ImageFilter.BoxBlur(6))))
    noise = np.random.default_rng(random.getrandbits(64))
    # Near a stroke the threshold follows its surroundings, or faint text and text on a dark ground would be lost.
    is_stroke = abs(pixels - around) > 10
    ragged = pixels + noise.integers(-25, 26, pixels.shape, np.int16) + random.randint(-10, 15)
    is_white = np.where(is_stroke, ragged >= around, pixels >= 110)
    is_white.flat[noise.integers(0, pixels.size, int(pixels.size * random.uniform(0, 2e-3)))] = False
    for _ in range(random.randint(0, 2)):
        is_white[:, random.randrange(grey.width)] = random.random() < 0.5
    return Image.fromarray(is_white).resize(grey.size, Image.Resampling.NEAREST)


def _moved(image: Image.Image, random: Random, *, degrees: float, slant: float = 0) -> Image.Image:
    """Skew it, and pull each corner by up to `slant`. No part leaves the image."""
    width, height = image.size
    stretch = max(width / height, height / width)
    angle = random.uniform(-1, 1) * min(math.radians(degrees), _MAX_SHRINK / stretch)
    turn = complex(math.cos(angle), math.sin(angle)) * (1 + abs(angle) * stretch)
    corners: list[float] = []
    for x, y in ((-1, -1), (-1, 1), (1, 1), (1, -1)):
        pulled = (side * (1 + 2 * random.uniform(0, slant)) / 2 for side in (x * width, y * height))
        corner = complex(*pulled) * turn + complex(width, height) / 2
        corners += corner.real, corner.imag
    return image.transform(image.size, Image.Transform.QUAD, corners, Image.Resampling.BILINEAR, fillcolor="white")


def _unevenness(size: tuple[int, int], noise: np.random.Generator) -> np.ndarray:
    return np.asarray(Image.fromarray(noise.random((4, 3), np.float32)).resize(size, Image.Resampling.BICUBIC))


def _compressed(image: Image.Image, quality: int) -> Image.Image:
    if max(image.size) > 65_000:  # JPEG's limit
        return image
    file = BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


_PRESETS: dict[Augmentation, Callable[[Image.Image, Random, bool], Image.Image]] = {
    "scan": _scan,
    "photo": _photo,
    "fax": _fax,
}
