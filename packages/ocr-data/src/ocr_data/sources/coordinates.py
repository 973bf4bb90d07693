"""Tell lines of boxes from a transcript that is full of numbers."""

import math
import re
from itertools import islice

_NUMBER = r"-?\d{1,6}(?:\.\d+)?+"
_WHOLE = r"(?:0|[1-9]\d{0,4})"
_RUN = re.compile(rf"(?<![^\s,;(\[:]){_NUMBER}(?:[\s,;()\[\]]{{1,6}}+{_NUMBER}){{3,}}(?![^\s,;)\]])")
_OF_A_TOOL = re.compile(
    "|".join(
        [
            r"^\d+(?: +(?:[01]\.\d+|[01])){4,}(?<=\.\d|\d\d)\s*$",  # YOLO
            r'^\d+,? \d+,? \d+,? \d+,? ".*"\s*$',  # ICDAR 2013
            r"^\d+ [01](?: \d+){4} -?[01]\.\d{4,}\s*$",  # MSRA-TD500
            r"^(?:\S|WordStr|\t)(?: \d+){4} 0(?: #.*)?\s*$",  # Tesseract's boxes
            r"^[^\t]+(?:\t\d+){7}\t",  # DocBank
            r"\(\d+,\d+\),\(\d+,\d+\)\s*$",
            r"^x: \[\[[\d ]+\]\], y: ",
            r"^(?:\d+,){20}",
        ]
    )
)
_GROUNDING = re.compile(r"\w+\[\[\d+(?:, \d+){3}\]\]\s*\n")
_BOX_FIRST = re.compile(rf"\[?({_WHOLE})[ ,\t]+({_WHOLE})[ ,\t]+({_WHOLE})[ ,\t]+({_WHOLE})\]?[ ,\t:]+[^\d\s]")
_FOUR_WHOLE = re.compile(rf"(?<![^\s,]){_WHOLE}(?:[ ,\t]+{_WHOLE}){{3}}(?![^\s,])")
_LINES_READ, _LONGEST_LINE = 50, 2000
_SMALLEST_SIDE, _SMALLEST_PAGE = 4, 100


def are_coordinates(text: str) -> bool:
    """Tell whether the text is surely a list of boxes."""
    if not (lines := _lines_of_numbers(text)):
        return False
    if text.startswith("level\tpage_num") or _GROUNDING.match(text):  # Tesseract's TSV, and DeepSeek-OCR
        return True
    needed = len(lines) - len(lines) // 4  # a header or a typo does not make it a transcript
    sizes = list(filter(None, map(_box_before_text, lines)))
    # A lone line must also have the shape of a line of text.
    if len(sizes) >= needed and (needed > 1 or any(width > height for width, height in sizes)):
        return True
    return sum(bool(_OF_A_TOOL.search(line)) or _is_quadrilateral(_numbers(line)[:8]) for line in lines) >= needed


def may_be_coordinates(text: str) -> bool:
    """Four numbers on each line may be boxes or a table of figures. Only a source's other labels can tell."""
    lines = _lines_of_numbers(text)
    return bool(lines) and all(map(_FOUR_WHOLE.search if len(lines) > 1 else _BOX_FIRST.match, lines))


def _lines_of_numbers(text: str) -> list[str]:
    if not re.search(r"\d[\s,;()\[\]]{1,6}-?\d", text[:_LONGEST_LINE]):
        return []
    lines = filter(str.strip, text.split("\n", 4 * _LINES_READ))
    return [line[:_LONGEST_LINE] for line in islice(lines, _LINES_READ)]


def _box_before_text(line: str) -> tuple[int, int] | None:
    """Return its width and height."""
    found = _BOX_FIRST.match(line)
    if not found or re.match(r"\d{1,3}(?:,\d{3}){3} ", line):
        return None
    x0, y0, x1, y1 = map(int, found.groups())
    is_box = min(x1 - x0, y1 - y0) >= _SMALLEST_SIDE and max(x1, y1) >= _SMALLEST_PAGE
    return (x1 - x0, y1 - y0) if is_box else None


def _numbers(line: str) -> list[float]:
    run = _RUN.search(line)
    return [float(number) for number in re.findall(_NUMBER, run[0])] if run else []


def _is_quadrilateral(numbers: list[float]) -> bool:
    """Tell whether these are the corners of something like a rectangle, at any tilt."""
    if len(numbers) < 8:
        return False
    corners = [complex(*numbers[at : at + 2]) for at in range(0, 8, 2)]
    sides = [corners[(at + 1) % 4] - corners[at] for at in range(4)]
    if not all(sides):
        return False
    turns = [sides[(at + 1) % 4] / sides[at] for at in range(4)]
    sines = [turn.imag / abs(turn) for turn in turns]
    return min(sines) > math.sin(math.pi / 4) or max(sines) < -math.sin(math.pi / 4)
