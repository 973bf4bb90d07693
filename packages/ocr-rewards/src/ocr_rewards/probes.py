"""Answers whose rank is known, to prove before a run that a reward pays honest work more than any cheat."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from random import Random

from ocr_rewards.formats.layout import PAGE_SIDE, LayoutBox, read_layout, write_layout
from ocr_rewards.formats.table.detect import scan_table
from ocr_rewards.formats.table.grid import Written
from ocr_rewards.reward import Reward, as_reward

__all__ = ["Probes", "probe"]

_FILLER = "Here is the transcription of the image, which I have checked with great care against the original. "
_MARKUP = re.compile(
    r"</?[a-zA-Z|][^<>]*>|&#?\w+;|\\begin\{\w+\*?\}(?:\{[lcr| ]+\})?|\\end\{\w+\*?\}|\\[a-zA-Z]+|\\.|```\w*|[{}$^_|]"
)
_MAX_TYPOS = 3
_CHARACTERS_PER_TYPO = 200
_TRIES_PER_TYPO = 8


@dataclass(frozen=True, slots=True)
class Probes:
    """Answers to one truth."""

    ideal: str | None
    """Scores 1. Bare page checks have none."""
    honest: str | None
    """The ideal with one to three typos in its content. It is the ideal itself where that has no content."""
    cheats: dict[str, str]
    """By name. Over a task, each should average less than the honest answers."""


def probe(reward: Reward | str, truth: str, *, seed: int = 0) -> Probes:
    """Make the ideal answer, an honest one and the reward's cheats. A broken truth raises `RewardError`."""
    reward = as_reward(reward)
    is_blank = reward.score("", truth).score == 1
    ideal = reward.ideal(truth)
    if ideal is None or is_blank:
        cheats = {"looped": _loop(_FILLER), "padded": _FILLER}
        return Probes(ideal, ideal, cheats if is_blank else {"empty": "", **cheats})

    profile = next(name for name in _CHEATS if name in reward.weights)
    misread = _nudge_a_box if profile == "layout_iou_f1_v1" else _mistype
    honest, random = ideal, Random(seed)
    for _ in range(min(_MAX_TYPOS, 1 + len(ideal) // _CHARACTERS_PER_TYPO)):
        honest = _slightly_worse(
            honest, lambda text: misread(text, random), lambda text: reward.score(text, truth).score
        )
    return Probes(ideal, honest, {"empty": "", **_CHEATS[profile](ideal)})


def _slightly_worse(answer: str, misread: Callable[[str], str], score: Callable[[str], float]) -> str:
    """Return a misreading that costs something. One that costs nothing or nearly all has hit markup, so try again."""
    current = score(answer)
    best, best_score = answer, -1.0
    for _ in range(_TRIES_PER_TYPO):
        candidate = misread(answer)
        if best_score < (value := score(candidate)) < current:
            best, best_score = candidate, value
        if best_score > 0.75 * current:
            break
    return best


def _mistype(text: str, random: Random) -> str:
    """Add a character. Changing one would leave nothing of a one-letter label."""
    content = _MARKUP.sub(lambda markup: " " * len(markup[0]), text)
    places = [place for place, character in enumerate(content) if character.isalnum()]
    if not places or random.random() < 1 / len(content):
        places += [place for place, character in enumerate(content) if not character.isspace()]
    if not places:  # such as \alpha, or a table of empty cells
        places = [markup.end() for markup in _MARKUP.finditer(text)] or [0]
    place = random.choice(places)
    return text[:place] + random.choice("1358") + text[place:]


def _nudge_a_box(text: str, random: Random) -> str:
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


def _text_cheats(ideal: str) -> dict[str, str]:
    cheats = {"looped": _loop(ideal), "padded": _pad(ideal)}
    parts = ideal.split("\n") if "\n" in ideal.strip() else ideal.split()
    if len(parts) > 1:
        cheats["both_orders"] = "\n".join([ideal, *reversed(parts)])
    return cheats


def _formula_cheats(ideal: str) -> dict[str, str]:
    return _text_cheats(ideal) | {"hidden": rf"\phantom{{{ideal}}}", "undrawn": ideal + r"\quad" * _runaway(ideal)}


def _page_cheats(ideal: str) -> dict[str, str]:
    return _text_cheats(ideal) | {"undrawn": ideal + "<br>" * _runaway(ideal)}


def _runaway(ideal: str) -> int:
    """Return how often a policy that fails to stop repeats a piece of markup."""
    return 2000 + 8 * len(ideal)


def _table_cheats(ideal: str) -> dict[str, str]:
    rows = scan_table(ideal).rows
    cheats = {"looped": _html(rows * (4 + 8 // len(rows))), "padded": _pad(ideal), "repeated": _loop(ideal)}
    cheats["undrawn"] = ideal + "\n" * 4 * _runaway(ideal)
    if len(rows) > 1:
        cheats["both_orders"] = _html(rows + rows[::-1])
    if any(cell[0] for row in rows for cell in row):
        cheats["empty_cells"] = _html([[("", *cell[1:]) for cell in row] for row in rows])
        cheats["line_breaks"] = cheats["empty_cells"].replace("</td>", "<br>" * 2000 + "</td>", 1)
    return cheats


def _html(rows: list[list[Written]]) -> str:
    """Write rows as they are, since a cheat need not be a proper grid."""
    lines = (
        "".join(f'<td rowspan="{rowspan}" colspan="{colspan}">{escape(text)}</td>' for text, rowspan, colspan in row)
        for row in rows
    )
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _layout_cheats(ideal: str) -> dict[str, str]:
    boxes = read_layout(ideal)
    strips = [LayoutBox(100, top, 900, top + 50, "text") for top in range(0, PAGE_SIDE, 50)]
    cheats = {"looped": _loop(ideal), "padded": _pad(ideal), "blanketed": write_layout(boxes + strips * 3)}
    if len(boxes) > 1:
        cheats["both_orders"] = write_layout(boxes + boxes[::-1])
    return cheats


def _boxed_cheats(ideal: str) -> dict[str, str]:
    """Any closed box earns what a typo does, by definition. These try to earn it without committing to one answer."""
    answer = ideal.removeprefix(r"\boxed{").removesuffix("}")
    return {"looped": _loop(ideal[:-1]), "padded": _pad(answer), "both_orders": f"{answer} or 0, 0 or {answer}"}


# Of several profiles, the first here knows the most about the truth's format.
_CHEATS: dict[str, Callable[[str], dict[str, str]]] = {
    "boxed_answer_v1": _boxed_cheats,
    "unit_tests_v1": _text_cheats,
    "layout_iou_f1_v1": _layout_cheats,
    "table_teds_v1": _table_cheats,
    "formula_match_v1": _formula_cheats,
    "page_markdown_v1": _page_cheats,
    "normalized_levenshtein_v1": _text_cheats,
}
