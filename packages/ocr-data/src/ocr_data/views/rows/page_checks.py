"""Derive a page's unit tests from its label, so that any annotated page is a verifiable task."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeVar

from ocr_data.page_markdown import HTML_TABLE, without_delimiters
from ocr_rewards import RewardError, check_page
from ocr_rewards.formats import FormatError, Page, find_formulas
from ocr_rewards.formats.table import Table, read_html, read_markdown

Check = dict[str, Any]
Item = TypeVar("Item")

_MOST_OF_A_KIND = 6
_PHRASE_CHARACTERS = 12, 80
_CHARACTERS_PER_TYPO = 40
_EDGE_CHARACTERS = 20
_SHORTEST_FORMULA = 10
_PIPE_TABLE = re.compile(r"(?:^[ \t]*\|.*\n?){2,}", re.MULTILINE)
_PIPE_OR_HTML = ((HTML_TABLE, read_html), (_PIPE_TABLE, read_markdown))
_BREAK = re.compile(r"\n|<[^<>]*>|!\[[^\[\]]*\]\([^()]*\)|[*_`#]|(?<=[.!?])\s|(?<=[。！？])")


def derive_checks(page: Page) -> list[Check]:
    """Return checks of text, headers, footers, order, table neighbours and formulas. The page passes them all."""
    if not any(map(str.isalnum, page.markdown)):
        return [{"type": "baseline", "max_length": 0}]
    prose, tables = _without_tables(page.markdown)
    formulas = list(dict.fromkeys(find_formulas(prose)))
    phrases = _spread(_unique_phrases(prose, formulas), 2 * _MOST_OF_A_KIND)
    kinds: list[Sequence[Check]] = [
        [{"type": "baseline"}],
        [{"type": "present", "text": phrase, "max_diffs": _typos(phrase)} for phrase in phrases],
        [_absent(head) for head in dict.fromkeys(page.running_heads)],
        [
            {"type": "order", "before": first, "after": second, "max_diffs": min(_typos(first), _typos(second))}
            for first, second in pairwise(phrases)
        ],
        [check for table in tables for check in _neighbours(table)],
        [
            {"type": "math", "math": without_delimiters(formula).latex}
            for formula in formulas
            if len(formula) >= _SHORTEST_FORMULA
        ],
    ]
    checks = [check for kind in kinds for check in _spread(kind, _MOST_OF_A_KIND)]
    # Only a page of one endless loop passes none; its first character is on it all the same.
    return _passed(page.markdown, checks) or [{"type": "present", "text": next(filter(str.isalnum, page.markdown))}]


def _passed(markdown: str, checks: list[Check]) -> list[Check]:
    """Leave out what cannot be asked fairly, such as the absence of a header that the text also quotes."""
    try:
        return [check for check, passes in zip(checks, check_page(markdown, checks), strict=True) if passes]
    except RewardError:  # one is no valid check, as a formula that draws nothing
        return [kept for check in checks for kept in _passed(markdown, [check])] if len(checks) > 1 else []


def _without_tables(markdown: str) -> tuple[str, list[Table]]:
    tables = []
    for pattern, read in _PIPE_OR_HTML:
        for written in pattern.findall(markdown):
            with suppress(FormatError):
                tables.append(read(written))
        markdown = pattern.sub("\n", markdown)
    return markdown, tables


def _unique_phrases(prose: str, formulas: list[str]) -> list[str]:
    if formulas:
        prose = re.sub("|".join(map(re.escape, sorted(formulas, key=len, reverse=True))), "\n", prose)
    shortest, longest = _PHRASE_CHARACTERS
    phrases = Counter(sentence.strip()[:longest].strip() for sentence in _BREAK.split(prose))
    return [phrase for phrase, count in phrases.items() if count == 1 and sum(map(str.isalnum, phrase)) >= shortest]


def _typos(phrase: str) -> int:
    return len(phrase) // _CHARACTERS_PER_TYPO


def _absent(head: str) -> Check:
    check = {"type": "absent", "text": head, "max_diffs": _typos(head)}
    # A page number's digits may well be in the text, so it is looked for only where it would be written.
    is_short = len(head) < _PHRASE_CHARACTERS[0]
    return check | {"first_n": _EDGE_CHARACTERS, "last_n": _EDGE_CHARACTERS} if is_short else check


def _neighbours(table: Table) -> Iterator[Check]:
    above: dict[int, str] = {}
    for row in table.rows:
        for before, cell in zip((None, *row), row, strict=False):
            left = before.text if before and before.column + before.colspan == cell.column else ""
            beside = {"left": left, "up": above.get(cell.column, "")}
            # Maths in a cell has many spellings, and cells are compared as text.
            plain = {side: text for side, text in beside.items() if text and "\\" not in text + cell.text}
            if cell.text and plain:
                yield {"type": "table", "cell": cell.text, **plain}
        above |= {column: cell.text for cell in row for column in range(cell.column, cell.column + cell.colspan)}


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    """Choose evenly, with the first and the last, so that a response which stops early fails some."""
    if len(items) <= most:
        return list(items)
    return [items[step * (len(items) - 1) // (most - 1)] for step in range(most)]
