"""MinerU2.5's layout response: one box, type and rotation a line, in reading order."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ocr_rewards.formats.errors import FormatError

__all__ = ["CONTINUES", "PAGE_SIDE", "LayoutBox", "continuations", "read_layout", "scan_layout", "write_layout"]

PAGE_SIDE = 1000
CONTINUES = "<|txt_contd_tgt|>"
"""After a block: its text goes on from the block of text before it."""

_ANGLES = {"up": 0, "right": 90, "down": 180, "left": 270}
_DIRECTIONS = {angle: direction for direction, angle in _ANGLES.items()}
_TYPE = re.compile(r"[\w-]+")
_BLOCK = re.compile(
    r"<\|box_start\|>\s*([0-9]{1,9})\s+([0-9]{1,9})\s+([0-9]{1,9})\s+([0-9]{1,9})\s*<\|box_end\|>\s*"
    rf"<\|ref_start\|>\s*({_TYPE.pattern})\s*<\|ref_end\|>\s*"
    r"<\|rotate_(up|right|down|left)\|>(?P<continues>txt_contd_tgt|<\|txt_contd_tgt\|>)?"
)


class LayoutBox(NamedTuple):
    """A block of a page, in thousandths of its width and height from the top left."""

    x0: int
    y0: int
    x1: int
    y1: int
    type: str
    angle: int = 0
    """How far the content is turned clockwise: 0, 90, 180 or 270."""


def write_layout(boxes: Iterable[LayoutBox]) -> str:
    """Write one block a line, refusing a box that the model's own parser would drop."""
    return "\n".join(map(write_block, boxes))


def write_block(box: LayoutBox, *, digits: int = 1) -> str:
    """`digits` is the width to which each number is padded with zeros."""
    if not _is_on_page(box):
        raise FormatError("bad_box", f"{box} needs whole numbers with 0 <= x0 < x1 <= 1000, and the same for y.")
    if box.angle not in _DIRECTIONS:
        raise FormatError("bad_angle", f"{box} needs an angle of 0, 90, 180 or 270.")
    if not _TYPE.fullmatch(box.type):
        raise FormatError("bad_type", f"{box} needs a one-word type, such as table_caption.")
    corners = " ".join(f"{number:0{digits}.0f}" for number in box[:4])
    return f"<|box_start|>{corners}<|box_end|><|ref_start|>{box.type}<|ref_end|><|rotate_{_DIRECTIONS[box.angle]}|>"


def read_layout(text: str) -> list[LayoutBox]:
    """Read a label, with or without newlines and leading zeros. Anything but valid blocks is an error."""
    boxes, unreadable = scan_layout(text)
    if unreadable:
        raise FormatError(
            "bad_layout",
            f"{unreadable[0][:120]!r} is not a layout block. Write each as {write_layout([_EXAMPLE])}, "
            "with a box of some area inside 0 to 1000.",
        )
    return boxes


def continuations(text: str) -> list[bool]:
    """Tell for each block that `scan_layout` gives whether it continues a paragraph."""
    return [bool(block["continues"]) for block in _BLOCK.finditer(text) if _is_on_page(_box_of(block))]


def scan_layout(text: str) -> tuple[list[LayoutBox], list[str]]:
    """Split any text into its valid blocks and the stretches that are not."""
    text = text.removeprefix("\ufeff")
    boxes, rest, position = [], [], 0
    for block in _BLOCK.finditer(text):
        box = _box_of(block)
        rest.append(text[position : block.start()])
        position = block.end()
        if _is_on_page(box):
            boxes.append(box)
        else:
            rest.append(block[0])
    rest.append(text[position:])
    return boxes, [stretch for stretch in map(str.strip, rest) if stretch]


def _box_of(block: re.Match[str]) -> LayoutBox:
    x0, y0, x1, y1 = map(int, block.group(1, 2, 3, 4))
    return LayoutBox(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1), block[5], _ANGLES[block[6]])


def _is_on_page(box: LayoutBox) -> bool:
    x0, y0, x1, y1 = box[:4]
    return 0 <= x0 < x1 <= PAGE_SIDE and 0 <= y0 < y1 <= PAGE_SIDE and not (x0 % 1 or y0 % 1 or x1 % 1 or y1 % 1)


_EXAMPLE = LayoutBox(120, 340, 880, 410, "text")
