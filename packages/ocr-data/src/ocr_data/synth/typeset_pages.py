"""Typeset pages whose every region, box and label is known."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import typst
from PIL import Image, ImageFont, ImageOps

from ocr_data.errors import DataError
from ocr_data.sources.document import Box
from ocr_data.synth.content import compose_page
from ocr_data.synth.prose import CHINESE, ENGLISH
from ocr_data.synth.scan_damage import damage_page
from ocr_data.synth.word_pages import write_annotation
from ocr_data.units.staging import add_up
from ocr_data.units.workers import Workers, map_units
from ocr_schema import ConfigError

_TEMPLATE = Path(__file__).with_name("page.typ")
_PAGES_A_UNIT = 20
_DPI_RANGE = (72, 600)
_CJK_SHARE = 0.5
_OVERHANG_POINTS = 3
"""How far a glyph or a rule may reach past its block. Blocks are more than twice this apart."""
_PADDING_POINTS = 1.5


@dataclass(frozen=True)
class _Job:
    folder: Path
    seed: int
    dpi: int
    damage: float
    font_folder: str | None


def synthesize_pages(
    folder: Path,
    *,
    count: int = 100,
    seed: int = 0,
    dpi: int = 150,
    damage: float = 0.5,
    cjk_font: Path | None = None,
    workers: Workers | None = None,
) -> dict[str, int]:
    """Draw pages into a new folder, as a source for the `mineru` adapter, and count their regions by type.

    A page depends only on the settings and its number. `damage` runs from 0, for clean pages, to 1. With `cjk_font`,
    half of the pages are in Chinese.
    """
    if count < 1 or not 0 <= damage <= 1 or not _DPI_RANGE[0] <= dpi <= _DPI_RANGE[1]:
        raise ConfigError(
            f"Cannot draw {count} pages at {dpi} dpi with damage {damage}. Give at least 1 page, "
            f"{_DPI_RANGE[0]} to {_DPI_RANGE[1]} dpi, and damage from 0 to 1."
        )
    if folder.exists() and any(folder.iterdir()):
        raise DataError(f"{folder} is not empty. Choose a new folder, or remove it.")
    if cjk_font:
        cjk_font = cjk_font.resolve()
        _check_glyphs(cjk_font)
    (folder / "pages").mkdir(parents=True, exist_ok=True)
    units = [range(start, min(count, start + _PAGES_A_UNIT)) for start in range(0, count, _PAGES_A_UNIT)]
    with TemporaryDirectory() as font_folder:  # the typesetter takes folders, and reads all that is in them
        if cjk_font:
            Path(font_folder, cjk_font.name).symlink_to(cjk_font)
        draw = partial(_draw_unit, _Job(folder.absolute(), seed, dpi, damage, font_folder if cjk_font else None))
        return add_up(list(map_units(workers or Workers(), draw, units, total=len(units), step="draw")))


def _check_glyphs(path: Path) -> None:
    """A missing glyph is drawn as an empty box, which no label would match."""
    try:
        font = ImageFont.truetype(path, 24)
    except OSError as error:
        raise DataError(f"{path} cannot be read as a font ({error}). Give a .ttf, .otf or .ttc file.") from None
    absent = bytes(font.getmask("\U0010ffff"))
    needed = sorted({*"".join(CHINESE.words), CHINESE.comma, CHINESE.stop, CHINESE.table, CHINESE.figure})
    if missing := [character for character in needed if bytes(font.getmask(character)) == absent]:
        raise DataError(f"{path} has no glyph for {''.join(missing[:8])}. Give a font for simplified Chinese.")


@lru_cache(maxsize=1)
def _fonts(folder: str | None) -> tuple[typst.Fonts, str | None]:
    """Leave the system's fonts out, so that every machine draws the same page."""
    fonts = typst.Fonts(include_system_fonts=False, font_paths=[folder] if folder else [])
    family = next((font.family for font in fonts.fonts() if font.path and not font.index), None)
    if folder and not family:
        raise DataError("The typesetter cannot use that font. Give a .ttf, .otf or .ttc file.")
    return fonts, family


def _draw_unit(job: _Job, numbers: range) -> dict[str, int]:
    return dict(Counter(kind for number in numbers for kind in _draw_page(job, number)))


def _draw_page(job: _Job, number: int) -> list[str]:
    random, (fonts, cjk_family) = Random(f"{job.seed}:{number}"), _fonts(job.font_folder)
    language = CHINESE if random.random() < _CJK_SHARE and cjk_family else ENGLISH
    spec, offered = compose_page(random, language, cjk_family)
    compiler = typst.Compiler(_TEMPLATE, font_paths=fonts, sys_inputs={"page": json.dumps(spec)})
    placed = sorted(json.loads(compiler.query("<placed>", field="value")), key=lambda block: block["number"])
    picture = compiler.compile(format="png", ppi=job.dpi)
    assert isinstance(picture, bytes)
    page = Image.open(BytesIO(picture)).convert("L")
    ink = ImageOps.invert(page)
    boxes = [_around_ink(ink, block["box"], job.dpi / 72) for block in placed]
    name = f"synth_{job.seed}_{number:06}"
    if job.damage:
        strength = job.damage * random.uniform(0.3, 1)
        page, boxes = damage_page(page, boxes, random, strength, job.dpi)
        page.save(job.folder / "pages" / f"{name}.jpg", quality=round(90 - 45 * strength))
    else:
        page.save(job.folder / "pages" / f"{name}.png", compress_level=3)
    items = [offered[block["number"]] for block in placed]
    blocks = [
        {"type": item["type"], "bbox": _as_fractions(box, page.size), "angle": 0, "content": item["label"]}
        for item, box in zip(items, boxes, strict=True)
    ]
    write_annotation(job.folder, name, blocks)
    return [item["type"] for item in items]


def _around_ink(ink: Image.Image, box_in_points: Box, scale: float) -> Box:
    x0, y0 = (math.floor((side - _OVERHANG_POINTS) * scale) for side in box_in_points[:2])
    x1, y1 = (math.ceil((side + _OVERHANG_POINTS) * scale) for side in box_in_points[2:])
    inked = ink.crop((x0, y0, x1, y1)).getbbox()
    assert inked is not None
    padding = round(_PADDING_POINTS * scale)
    return x0 + inked[0] - padding, y0 + inked[1] - padding, x0 + inked[2] + padding, y0 + inked[3] + padding


def _as_fractions(box: Box, size: tuple[int, int]) -> list[float]:
    return [round(side / size[axis % 2], 6) for axis, side in enumerate(box)]
