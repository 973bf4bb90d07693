"""Small pages whose layouts differ, so that a tiny model has to look to find their words."""

import json
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

WORDS = ("bird", "cave", "fish", "gold", "hymn", "jump", "text", "wasp")
WIDTH, HEIGHT, BOX_WIDTH, BOX_HEIGHT = 250, 200, 112, 28


def draw_page(chance: random.Random) -> tuple[Image.Image, list[dict]]:
    """Draw one to three words, at the margin or indented. The blocks are in MinerU's form."""
    # The indent is half an image token wide. The tiny model hardly sees a shift by a whole token.
    page, blocks, left = Image.new("L", (WIDTH, HEIGHT), "white"), [], chance.choice((10, 72))
    for top in (20, 80, 140)[: chance.randint(1, 3)]:
        word, font = chance.choice(WORDS), ImageFont.load_default(chance.uniform(20, 22))
        centre = left + BOX_WIDTH / 2 + chance.uniform(-1.5, 1.5), top + BOX_HEIGHT / 2 + chance.uniform(-3.5, -0.5)
        ImageDraw.Draw(page).text(centre, word, fill="black", font=font, anchor="mm")
        box = [left / WIDTH, top / HEIGHT, (left + BOX_WIDTH) / WIDTH, (top + BOX_HEIGHT) / HEIGHT]
        blocks.append({"type": "text", "bbox": box, "angle": 0, "content": word})
    return page, blocks


def write_annotated_pages(folder: Path, count: int) -> None:
    chance = random.Random(0)
    (folder / "pages").mkdir(parents=True)
    for name in (f"page_{number:03}" for number in range(count)):
        page, blocks = draw_page(chance)
        page.save(folder / "pages" / f"{name}.png")
        (own := folder / "annotations" / name / "vlm").mkdir(parents=True)
        (own / f"{name}_model.json").write_text(json.dumps([blocks]))


def write_unseen_pages(path: Path, count: int) -> list[list[str]]:
    """Write a TIFF of new pages, with no annotation, and return the words of each."""
    chance = random.Random(1)
    (first, *others), blocks = zip(*(draw_page(chance) for _ in range(count)), strict=True)
    first.save(path, save_all=True, append_images=others)
    return [[block["content"] for block in own] for own in blocks]
