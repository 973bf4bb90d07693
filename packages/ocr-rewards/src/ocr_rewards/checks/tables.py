"""The tables of a page, as olmOCR-bench finds them.

It parses HTML with BeautifulSoup's `html.parser`, where only an end tag closes an element. This is that rule alone,
at a fraction of the cost. Outside `compat`, a new cell or row also closes the open one, as in a browser.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from html import unescape
from itertools import groupby

from ocr_rewards.checks.grid import Entry, Grid
from ocr_rewards.formats.table.markdown import PIPE, without_outer_pipes
from ocr_rewards.limits import MAX_CHARACTERS

_MAX_SPAN = 1_000
# Unclosed cells and tables each hold all that follows them, and spans cover many slots. Tables past this go unread.
_WORK_BUDGET = 8 * MAX_CHARACTERS

_TAG = re.compile(
    r"""<(?:(/?)([a-zA-Z][^\s/>]{0,64}+)((?:=\s*+"[^"<]*+"|=\s*+'[^'<]*+'|[^>]){0,256}+)>"""
    r"|!--.*?(?:-->|\Z)|[!?][^<>]*+>)",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""([^\s/=]++)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*)))?""")
_ENTITY = re.compile(r"&#?\w{1,32};?")
_VOID = frozenset({"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"})
_CLOSED_BY = {"td": ("td", "th"), "th": ("td", "th"), "tr": ("td", "th", "tr"), "tbody": ("td", "th", "tr", "thead")}


@dataclass(slots=True)
class _Element:
    name: str
    start: int
    """Of a table, its first row; of anything else, its first piece of text."""
    attributes: str = ""
    end: int | None = None
    is_heading: bool = False
    cells: list["_Element"] = field(default_factory=list)


def markdown_grids(page: str, normalize: Callable[[str], str], *, compat: bool) -> list[Grid]:
    """Read each run of two or more lines with a pipe. The first row and column are headings."""
    grids = []
    for has_pipe, run in groupby(page.strip().split("\n") if "|" in page else (), key=lambda line: "|" in line):
        if has_pipe and len(lines := list(run)) > 1:
            rows = filter(None, (_split_row(line, compat) for line in _without_rules(lines, compat)))
            entries = [
                [(normalize(text), not top or not column, 1, 1) for column, text in enumerate(row)]
                for top, row in enumerate(rows)
            ]
            grids.append(Grid(entries))
    return grids


def _without_rules(lines: list[str], compat: bool) -> list[str]:
    drawn = (line.replace("|", "").strip() for line in lines)
    rule = next((index for index, text in enumerate(drawn) if text and not text.strip("- :")), None)
    # The reference also drops a later row of dashes, which is data.
    return [line for index, line in enumerate(lines) if index != rule and (not compat or line.strip("- :|"))]


def _split_row(line: str, compat: bool) -> list[str]:
    pieces = line.split("|") if compat else [piece.replace("\\|", "|") for piece in PIPE.split(line)]
    return without_outer_pipes([piece.strip() for piece in pieces])


def html_grids(page: str, normalize: Callable[[str], str], *, compat: bool) -> list[Grid]:
    """Read every table, each with the rows at any depth inside it."""
    tables, rows, texts = _parse(page, compat)
    grids: list[Grid] = []
    budget = _WORK_BUDGET
    for table in tables:
        own_rows = rows[table.start : table.end]
        entries: list[list[Entry]] = []
        for row in own_rows:
            entries.append([])
            budget -= 8
            for cell in row.cells:
                pieces = texts[cell.start : cell.end]
                text = "".join(pieces)
                spans = _spans(cell.attributes, len(own_rows) - len(entries) + 1) if cell.attributes else (1, 1)
                budget -= 8 + len(text) + len(pieces) + sum(spans) ** 2 // 4
                if budget < 0:
                    return grids
                entries[-1].append((normalize(text.strip()), row.is_heading or cell.name == "th", *spans))
        if budget < 0:
            break
        grids.append(Grid(entries))
    return grids


def _parse(page: str, compat: bool) -> tuple[list[_Element], list[_Element], list[str]]:
    """Return the tables, the rows and the pieces of text, in document order."""
    tables: list[_Element] = []
    rows: list[_Element] = []
    texts: list[str] = []
    stack = [_Element("", 0)]
    num_open: Counter[str] = Counter()

    def close() -> str:
        element = stack.pop()
        element.end = len(rows if element.name == "table" else texts)
        num_open[element.name] -= 1
        return element.name

    pieces = _TAG.split(page)
    for slash, tag, attributes, text in zip(pieces[1::4], pieces[2::4], pieces[3::4], pieces[4::4], strict=True):
        name = tag and tag.lower()
        if slash:
            while num_open[name] and close() != name:
                pass
        elif name == "br":
            texts.append("\n")
        elif name and name not in _VOID:
            while not compat and stack[-1].name in _CLOSED_BY.get(name, ()):
                close()
            element = _Element(name, len(rows if name == "table" else texts), attributes)
            if name == "table":
                tables.append(element)
            elif name == "tr":
                element.is_heading = num_open["thead"] > 0
                rows.append(element)
            elif name in ("td", "th"):
                stack[-1].cells.append(element)
            stack.append(element)
            num_open[name] += 1
            if attributes.endswith("/"):
                close()
        if text and stack[-1].name not in ("script", "style"):
            texts.append(_ENTITY.sub(lambda entity: unescape(entity[0]), text) if "&" in text else text)
    return tables, rows, texts


def _spans(attributes: str, rows_left: int) -> tuple[int, int]:
    values = {name.lower(): "".join(forms) for name, *forms in _ATTRIBUTE.findall(attributes)}
    rowspan = values.get("rowspan", "1")
    return rows_left if rowspan.strip() == "0" else _span(rowspan), _span(values.get("colspan", "1"))


def _span(value: str) -> int:
    try:
        return min(max(int(value), 1), _MAX_SPAN)
    except ValueError:
        return 1
