"""HTML tables.

Labels and model output often hold a bare `<`, as in `<LOD`. An HTML parser takes that for a tag and drops the text,
so this reader knows the tags of a table and keeps everything else.
"""

import re
from functools import lru_cache
from html import escape

from ocr_rewards.formats.table.grid import MAX_SLOTS, Scan, Table, Written, lay_out
from ocr_rewards.formats.table.inline import ATTRIBUTES, FENCE, IMAGE, inline_text

TABLE_TAG = re.compile(rf"<(/?)table{ATTRIBUTES}>", re.IGNORECASE)

_STRUCTURE = re.compile(
    rf"<(/?(?:t[dhr]|table|thead|tbody|tfoot|caption|colgroup|col|html|body|meta))({ATTRIBUTES})>", re.IGNORECASE
)
_UNSEEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<[!?](?:doctype|xml)[^<>]*>|<(head|style|script)(?:\s[^<>]*)?>(?:(?!<\1).)*?</\1>",
    re.IGNORECASE | re.DOTALL,
)
_MAY_BE_UNSEEN = re.compile(r"<(?:[!?]|head|style|script)", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""([\w:-]++)(?:\s*=\s*("[^"]*"|'[^']*'|\S*))?""")
_NUMBER = re.compile(r"""[\\"'\s+]*+0*([0-9]{1,9})""")


def read_html(text: str) -> Table:
    r"""Read the one table in `text`. `<br>` becomes a space, `<sup>3</sup>` `\(^{3}\)`, and `<eq>x</eq>` `\(x\)`."""
    return lay_out(scan_html(text))


def write_html(table: Table) -> str:
    """Write `table`, `tr` and `td` only, as MinerU does."""
    return write_scan(Scan([[(cell.text, cell.rowspan, cell.colspan) for cell in row] for row in table.rows]))


def write_scan(scan: Scan) -> str:
    """Write rows as they were found, proper grid or not, and then the text that was in no cell."""
    parts = ["<table>"]
    for top, row in enumerate(scan.rows):
        parts.append("<tr>")
        for place, (text, rowspan, colspan) in enumerate(row):
            tag = "th" if (top, place) in scan.headers else "td"
            rows = f' rowspan="{rowspan}"' if rowspan > 1 else ""
            columns = f' colspan="{colspan}"' if colspan > 1 else ""
            parts.append(f"<{tag}{rows}{columns}>{escape(text, quote=False)}</{tag}>")
        parts.append("</tr>")
    return "".join(parts) + "</table>" + escape(scan.outside, quote=False)


def scan_html(text: str) -> Scan:
    """Find the cells of the first table in any text."""
    text = text.removeprefix("\ufeff")
    if _MAY_BE_UNSEEN.search(text):
        text = _UNSEEN.sub("", text)
    scan = Scan(has_images=bool(IMAGE.search(text)))
    pieces = _STRUCTURE.split(text)
    outside = [pieces[0]]
    row: list[Written] | None = None
    depth, finished, is_in_head = 0, False, False
    nested: list[str] = []
    for tag, attributes, content in zip(map(str.lower, pieces[1::3]), pieces[2::3], pieces[3::3], strict=True):
        if depth == 1 and tag in ("td", "th"):
            if row is None:
                row = []
                scan.rows.append(row)
            if is_in_head or tag == "th":
                scan.headers[len(scan.rows) - 1, len(row)] = "column" if is_in_head else "row"
            row.append((inline_text(content), *_spans(attributes)) if attributes else (inline_text(content), 1, 1))
            continue
        if tag == "table" and finished:
            scan.note("multiple_tables", "The text holds more than one table. Give each its own label.")
            outside.append("|")  # here and below, so that a second table with no text is not free
        elif tag == "table":
            depth += 1
        elif tag == "/table" and depth:
            depth -= 1
            finished = not depth
        elif depth == 1 and tag in ("tr", "/tr"):
            row = None
            if tag == "tr":
                row = []
                scan.rows.append(row)
        elif depth == 1 and tag in ("thead", "/thead", "tbody", "tfoot"):
            is_in_head = tag == "thead"
        elif finished and tag in ("td", "th"):
            outside.append("|")
        if depth > 1 or nested:
            scan.note("nested_table", "A cell holds another table, which a grid cannot. Keep this label as HTML.")
            nested.append(content)
            if depth == 1:
                _fold_into_last_cell(nested, row, outside)
        elif content:
            outside.append(content)
    if nested:
        _fold_into_last_cell(nested, row, outside)
    if depth:
        scan.note("unclosed_table", "The table has no </table>, so it may be cut off. Complete or drop this label.")
    scan.outside = inline_text(FENCE.sub("", " ".join(outside)))
    _find_header_rows(scan)
    return scan


def _find_header_rows(scan: Scan) -> None:
    """Outside `thead`, the first rows head their columns if they hold only `th` and empty cells."""
    for top, row in enumerate(scan.rows):
        if not scan.headers or any(text and (top, place) not in scan.headers for place, (text, *_) in enumerate(row)):
            return
        scan.headers.update({(top, place): "column" for place in range(len(row)) if (top, place) in scan.headers})


def _fold_into_last_cell(nested: list[str], row: list[Written] | None, outside: list[str]) -> None:
    """Make the text of a nested table part of the cell that holds it."""
    if row:
        text, rowspan, colspan = row[-1]
        row[-1] = f"{text} {inline_text(' '.join(nested))}".strip(), rowspan, colspan
    else:
        outside += nested
    nested.clear()


@lru_cache(maxsize=256)
def _spans(attributes: str) -> tuple[int, int]:
    """Read (rowspan, colspan) as a browser does: what is no number is 1, and rowspan 0 runs to the last row."""
    spans: dict[str, int] = {}
    for name, value in _ATTRIBUTE.findall(attributes):
        if number := _NUMBER.match(value):
            spans.setdefault(name.lower(), int(number[1]))
    return spans.get("rowspan", 1) or MAX_SLOTS, spans.get("colspan") or 1
