"""Signs that a label is wrong, which need no look at its pixels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from ocr_data.inspect.excerpts import SampledRow
from ocr_rewards import find_loops
from ocr_schema.tasks import TASK_KINDS

_TAG = re.compile(r"</?[a-zA-Z|][^<>]*>")
_COMMAND = re.compile(r"\\[a-zA-Z]+")
_PAIRS = [(r"\\\(", r"\\\)"), (r"\\\[", r"\\\]"), (r"\\begin\{", r"\\end\{"), (r"\\left\b", r"\\right\b")]
_PAIRS += [(rf"<{tag}\b", f"</{tag}>") for tag in ("table", "tr", "td", "th", "sup", "sub")]
_BRACES = r"(?<!\\)\{", r"(?<!\\)\}"
_NOT_DRAWN = dict.fromkeys(map(ord, "{}^_"))
_LOOPED_SHARE = 0.3
_FEWEST_PIXELS_A_CHARACTER = 20
_TIMES_DENSER, _TIMES_SPARSER = 8, 25
_ROWS_FOR_A_NORM = 10


def find_warnings(rows: Sequence[SampledRow]) -> list[list[str]]:
    """Return each row's warnings. Its length is judged against the other rows of its task and source."""
    areas = [_area_per_character(row) for row in rows]
    peers: dict[tuple[str, str], list[float]] = defaultdict(list)
    for row, area in zip(rows, areas, strict=True):
        if area:
            peers[row.task, row.source_name].append(area)
    usual = {key: median(own) for key, own in peers.items() if len(own) >= _ROWS_FOR_A_NORM}
    return [
        list(_warnings(row, area, usual.get((row.task, row.source_name))))
        for row, area in zip(rows, areas, strict=True)
    ]


def faults_of(task: str, label: str) -> Iterator[str]:
    """Say what is wrong with a label in canonical form, whatever its image shows."""
    if task == "layout":
        return
    looped = sum(loop.end - loop.start for loop in find_loops(label) if loop.has_words)
    if looped > _LOOPED_SHARE * len(label):
        yield "looping"
    text = label.replace("\\\\", " ")
    if task != "formula" and "\\" not in text and "<" not in text:
        return
    pairs = [*_PAIRS, _BRACES] if task == "formula" else _PAIRS
    if any(len(re.findall(opening, text)) != len(re.findall(closing, text)) for opening, closing in pairs):
        yield "unbalanced_markup"


def drawn_length(label: str) -> int:
    """A CJK character counts as three."""
    visible = _COMMAND.sub("x", _TAG.sub("", label)).translate(_NOT_DRAWN)
    return len("".join(visible.split()).encode())


def _warnings(row: SampledRow, area: float | None, usual_area: float | None) -> Iterator[str]:
    yield from (fault.replace("_", " ") for fault in faults_of(row.task, row.content.text))
    if area and area < max(_FEWEST_PIXELS_A_CHARACTER, (usual_area or 0) / _TIMES_DENSER):
        yield "too long for the image"
    if area and usual_area and area > usual_area * _TIMES_SPARSER:
        yield "too short for the image"


def _area_per_character(row: SampledRow) -> float | None:
    if row.size is None or not TASK_KINDS[row.task].is_transcript:
        return None
    length = drawn_length(row.content.text)
    return row.size[0] * row.size[1] / length if length else None
