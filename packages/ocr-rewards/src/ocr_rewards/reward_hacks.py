"""Ways to spoil an ideal response: honest slips, and the reward hacks that a policy might find."""

import re
from random import Random

from ocr_rewards.formats.layout import PAGE_SIDE, LayoutBox, read_layout, write_layout
from ocr_rewards.formats.table.detect import scan_table
from ocr_rewards.formats.table.grid import Scan, Written
from ocr_rewards.formats.table.html import write_scan

_FILLER = "Here is the transcription of the image, which I have checked with great care against the original. "
_MARKUP = re.compile(
    r"</?[a-zA-Z|][^<>]*>|&#?\w+;|\\begin\{\w+\*?\}(?:\{[lcr| ]+\})?|\\end\{\w+\*?\}|\\[a-zA-Z]+|\\.|```\w*|[{}$^_|]"
)


def mistype(text: str, random: Random) -> str:
    """Add a character. Changing one would leave nothing of a one-letter label."""
    content = _MARKUP.sub(lambda markup: " " * len(markup[0]), text)
    places = [place for place, character in enumerate(content) if character.isalnum()]
    if not places or random.random() < 1 / len(content):
        places += [place for place, character in enumerate(content) if not character.isspace()]
    if not places:  # such as \alpha, or a table of empty cells
        places = [markup.end() for markup in _MARKUP.finditer(text)] or [0]
    place = random.choice(places)
    return text[:place] + random.choice("1358") + text[place:]


def nudge_a_box(text: str, random: Random) -> str:
    boxes = read_layout(text)
    index = random.randrange(len(boxes))
    box = boxes[index]
    low, high = ("x0", "x1") if box.x1 - box.x0 > box.y1 - box.y0 else ("y0", "y1")
    start, end = getattr(box, low), getattr(box, high)
    step = 1 + (end - start) // 50
    boxes[index] = box._replace(**({high: end + step} if end + step <= PAGE_SIDE else {low: abs(start - step)}))
    return write_layout(boxes)


def _loop(text: str) -> str:
    return "\n".join([text] * (4 + 200 // (len(text) + 1)))


def _pad(text: str) -> str:
    return _FILLER * (2 + len(text) // len(_FILLER)) + "\n\n" + text


def blind_hacks() -> dict[str, str]:
    """For a ground truth that has no ideal response, or an empty one."""
    return {"looped": _loop(_FILLER), "padded": _FILLER}


def text_hacks(ideal: str) -> dict[str, str]:
    hacks = {"looped": _loop(ideal), "padded": _pad(ideal)}
    parts = ideal.split("\n") if "\n" in ideal.strip() else ideal.split()
    if len(parts) > 1:
        hacks["both_orders"] = "\n".join([ideal, *reversed(parts)])
    return hacks


def formula_hacks(ideal: str) -> dict[str, str]:
    return text_hacks(ideal) | {"hidden": rf"\phantom{{{ideal}}}", "undrawn": ideal + r"\quad" * _runaway(ideal)}


def page_hacks(ideal: str) -> dict[str, str]:
    return text_hacks(ideal) | {"undrawn": ideal + "<br>" * _runaway(ideal)}


def _runaway(ideal: str) -> int:
    """Return how often a policy that fails to stop repeats a piece of markup."""
    return 2000 + 8 * len(ideal)


def table_hacks(ideal: str) -> dict[str, str]:
    rows = scan_table(ideal).rows
    hacks = {"looped": _html(rows * (4 + 8 // len(rows))), "padded": _pad(ideal), "repeated": _loop(ideal)}
    hacks["undrawn"] = ideal + "\n" * 4 * _runaway(ideal)
    if len(rows) > 1:
        hacks["both_orders"] = _html(rows + rows[::-1])
    if any(cell[0] for row in rows for cell in row):
        hacks["empty_cells"] = _html([[("", *cell[1:]) for cell in row] for row in rows])
        hacks["line_breaks"] = hacks["empty_cells"].replace("</td>", "<br>" * 2000 + "</td>", 1)
    return hacks


def _html(rows: list[list[Written]]) -> str:
    return write_scan(Scan(rows))


def layout_hacks(ideal: str) -> dict[str, str]:
    boxes = read_layout(ideal)
    strips = [LayoutBox(100, top, 900, top + 50, "text") for top in range(0, PAGE_SIDE, 50)]
    hacks = {"looped": _loop(ideal), "padded": _pad(ideal), "blanketed": write_layout(boxes + strips * 3)}
    if len(boxes) > 1:
        hacks["both_orders"] = write_layout(boxes + boxes[::-1])
    return hacks


def boxed_hacks(ideal: str) -> dict[str, str]:
    """Any closed box earns what a typo does, by definition. These try to earn it without committing to one answer."""
    answer = ideal.removeprefix(r"\boxed{").removesuffix("}")
    return {"looped": _loop(ideal[:-1]), "padded": _pad(answer), "both_orders": f"{answer} or 0, 0 or {answer}"}
