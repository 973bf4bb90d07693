"""Markdown pipe tables, which have no merged cells."""

import re
from collections.abc import Iterator
from html import escape

from ocr_rewards.formats.errors import FormatError
from ocr_rewards.formats.table.grid import Scan, Table, lay_out
from ocr_rewards.formats.table.inline import FENCE, IMAGE, inline_text

BOLD = re.compile(r"\*\*(?=[^\s*])([^*\n]++)(?<=\S)\*\*")

PIPE = re.compile(r"(?<!\\)\|")
_RULE = re.compile(r"\s*+\|?(?:\s*+:?-++:?\s*+(?:\||$))++\s*+")


def read_markdown(text: str) -> Table:
    """Read the one pipe table in `text`. Its header is the first row."""
    return lay_out(scan_markdown(text))


def write_markdown(table: Table) -> str:
    """Write a pipe table with the first row as its header."""
    lines = []
    for top, row in enumerate(table.rows):
        if any(cell.rowspan > 1 or cell.colspan > 1 for cell in row):
            raise FormatError(
                "merged_cells", f"Row {top + 1} has a merged cell, which Markdown cannot hold. Use HTML or OTSL."
            )
        lines.append("| " + " | ".join(_escape(cell.text) for cell in row) + " |")
    lines.insert(1, "|" + " --- |" * table.num_columns)
    return "\n".join(lines)


def scan_markdown(text: str) -> Scan:
    """Find the cells of the first pipe table in any text."""
    lines = split_lines(text.removeprefix("\ufeff"))
    start, end = next(find_pipe_tables(lines), (0, 0))
    table_lines = lines[start:end]
    del table_lines[1:2]
    return Scan(
        rows=[[(_cell_text(piece), 1, 1) for piece in _split(line)] for line in table_lines],
        outside=" ".join(FENCE.sub("", " ".join(lines[:start] + lines[end:])).split()),
        has_images=any(map(IMAGE.search, table_lines)),
    )


def split_lines(text: str) -> list[str]:
    """Split as Markdown does. `str.splitlines` also breaks at characters that a cell may hold, such as U+2028."""
    return re.split(r"\r\n?|\n", text)


def find_pipe_tables(lines: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the range of each table: a header, a rule of dashes, and the lines with a pipe that follow."""
    rule = 1
    while rule < len(lines):
        end = rule + 1
        if "|" in lines[rule] and "|" in lines[rule - 1] and _RULE.fullmatch(lines[rule]):
            while end < len(lines) and "|" in lines[end]:
                end += 1
            yield rule - 1, end
        rule = end


def _split(line: str) -> list[str]:
    return without_outer_pipes(PIPE.split(line.strip()))


def without_outer_pipes(pieces: list[str]) -> list[str]:
    """A pipe at either end of a row leaves an empty piece, which is no cell."""
    return pieces[0 if pieces[0] else 1 : None if pieces[-1] else -1]


def _cell_text(piece: str) -> str:
    return inline_text(BOLD.sub(r"\1", piece.replace("\\|", "|")))


def _escape(text: str) -> str:
    if _cell_text(text.replace("|", "\\|")) != text:
        text = escape(text, quote=False).replace("*", "&#42;")
    return text.replace("|", "\\|")
