"""Summaries as rows of text, so that every terminal and page shows the same figures. The first row is the header."""

from collections.abc import Iterable
from unicodedata import category

from ocr_rewards.evaluation.error_rates import Confusion, ErrorRates
from ocr_rewards.evaluation.summary import Breakdown, Difference, Score


def score_table(scores: Breakdown[Score]) -> list[list[str]]:
    """The best response's score and the failures get a column only where there are any to show."""
    header = ["task", "source", "rows", "score", "95% interval", "best", "perfect", "loops", "cut off", "failed"]
    rows = [header]
    for task, source, one in scores.lines():
        figures = _figure(one.score, ".3f"), _interval(one.interval, ".3f"), _figure(one.best, ".3f")
        shares = (_figure(share, ".1%") for share in (one.perfect, one.loops, one.cut_off))
        rows.append([task, source, f"{one.rows:,}", *figures, *shares, f"{one.failed:,}"])
    is_shown = {"best": scores.overall.answers > scores.overall.rows, "failed": scores.overall.failed > 0}
    return [[cell for name, cell in zip(header, row, strict=True) if is_shown.get(name, True)] for row in rows]


def difference_table(differences: Breakdown[Difference]) -> list[list[str]]:
    rows = [
        [
            *(task, source, f"{one.rows:,}", f"{one.baseline:.3f}", f"{one.difference:+.3f}"),
            *(_interval(one.interval, "+.3f"), f"{one.wins:,}", f"{one.losses:,}", one.verdict),
        ]
        for task, source, one in differences.lines()
    ]
    return [["task", "source", "rows", "baseline", "change", "95% interval", "wins", "losses", "verdict"], *rows]


def error_table(rates: Breakdown[ErrorRates], *, is_change: bool = False) -> list[list[str]]:
    style, change = ("+.2%", " change") if is_change else (".2%", "")
    rows = [
        [
            *(task, source, f"{one.characters:,}", _figure(one.cer, style), _interval(one.cer_interval, style)),
            *(f"{one.words:,}", _figure(one.wer, style), _interval(one.wer_interval, style)),
        ]
        for task, source, one in rates.lines()
    ]
    header = ["task", "source", "characters", f"CER{change}", "95% interval", "words", f"WER{change}", "95% interval"]
    return [header, *rows]


def confusion_table(confusions: Iterable[Confusion]) -> list[list[str]]:
    return [
        ["ground truth", "read as", "times"],
        *([_seen(one.truth), _seen(one.read_as), f"{one.count:,}"] for one in confusions),
    ]


def _seen(text: str) -> str:
    """Show what a reader could not see: nothing at all, a space, a lone accent or a control character."""
    marks = (f"U+{ord(one):04X}" if category(one)[0] in "CM" else one.replace(" ", "␣") for one in text)
    return "".join(marks) or "(nothing)"


def _figure(value: float | None, style: str) -> str:
    return "–" if value is None else format(value, style)


def _interval(interval: tuple[float, float] | None, style: str) -> str:
    return f"{interval[0]:{style}} to {interval[1]:{style}}" if interval else "–"
