"""What goes on a page: blocks for `page.typ` to set, each with its label."""

from itertools import product
from random import Random
from typing import Any

from ocr_data.synth.formulas import equation
from ocr_data.synth.prose import Language, number
from ocr_rewards.formats.table import Cell, Table, write_html

Item = dict[str, Any]
"""A block's `type` and `label`, with what the template needs to draw it."""

_PAPER_POINTS = ((595, 842), (612, 792))
_LATIN_FONTS = ("Libertinus Serif", "New Computer Modern")
_GROUPS_OFFERED = 26


def compose_page(random: Random, language: Language, cjk_family: str | None) -> tuple[Item, list[Item]]:
    """Return the template's input, and its blocks by number, in reading order. More are offered than will fit."""
    width, height = random.choice(_PAPER_POINTS)
    num_columns = random.choice((1, 2, 2, 3))
    heads = _headers_and_footers(random, language)
    title = _line("title", language.phrase(random, 3, 8), 1.7)
    across = [[title]] if random.random() < 0.5 else []
    if num_columns > 1 and random.random() < 0.4:
        across.append(_captioned_table(random, language, 7))
    groups = [_group(random, language, {1: 7, 2: 4, 3: 3}[num_columns]) for _ in range(_GROUPS_OFFERED)]
    items = [
        *(head for head in heads if head["is_at_top"]),
        *(item for group in across + groups for item in group),
        *(head for head in heads if not head["is_at_top"]),
    ]
    for position, item in enumerate(items):
        item["number"] = position
    return {
        "width": width,
        "height": height,
        "margin": random.randint(52, 72),
        "gap": random.randint(10, 13),
        "fonts": [random.choice(_LATIN_FONTS), *filter(None, [cjk_family])],
        "font_size": random.uniform(9, 12 - num_columns / 2),
        "leading": random.uniform(0.1, 0.35),
        "justify": num_columns < 3 and random.random() < 0.7,
        "language": language.code,
        "num_columns": num_columns,
        "headers_and_footers": heads,
        "across_columns": across,
        "groups": groups,
    }, items


def _line(kind: str, text: str, scale: float) -> Item:
    return {"type": kind, "label": text, "spans": [{"text": text, "is_maths": False}], "scale": scale}


def _headers_and_footers(random: Random, language: Language) -> list[Item]:
    heads = [
        _line("header", language.phrase(random, 2, 5), 0.85)
        | {"is_at_top": True, "across": random.choice((0, 0.5, 1))},
        _line("footer", language.phrase(random, 2, 3), 0.8) | {"is_at_top": False, "across": 0},
        _line("page_number", str(random.randint(1, 480)), 0.9)
        | {"is_at_top": False, "across": random.choice((0.5, 1))},
    ]
    return [head for head, share in zip(heads, (0.8, 0.4, 0.9), strict=True) if random.random() < share]


def _group(random: Random, language: Language, max_table_columns: int) -> list[Item]:
    """Return blocks that stay together, such as a table and its caption."""
    match random.choices(("text", "section", "formula", "table", "chart"), (9, 3, 4, 3, 1))[0]:
        case "section":
            heading = f"{random.randint(1, 9)}.{random.randint(1, 9)} {language.phrase(random, 1, 4)}"
            return [_line("title", heading, 1.15), _paragraph(random, language)]
        case "formula":
            formula = equation(random, depth=2)
            return [{"type": "equation", "label": formula.latex, "maths": formula.typst}]
        case "table":
            return _captioned_table(random, language, max_table_columns)
        case "chart":
            bars = [random.randint(12, 80) for _ in range(random.randint(4, 8))]
            chart = {"type": "image", "label": None, "bars": bars}
            return [chart, _caption(random, language, "image_caption", language.figure)]
    return [_paragraph(random, language)]


def _caption(random: Random, language: Language, kind: str, word: str) -> Item:
    return _line(kind, f"{word} {random.randint(1, 12)}: {language.phrase(random, 3, 9)}", 0.9)


def _paragraph(random: Random, language: Language) -> Item:
    pieces: list[tuple[str, str | None]] = []
    for position in range(random.randint(2, 6)):
        space = language.space if position else ""
        if random.random() < 0.12:
            formula = equation(random, depth=0)
            opening = f"{space}{language.phrase(random, 2, 6)} "
            pieces += [(opening, None), (f"\\({formula.latex}\\)", formula.typst), (language.stop, None)]
        else:
            pieces.append((space + language.sentence(random), None))
    spans = [{"text": maths or label, "is_maths": maths is not None} for label, maths in pieces]
    return {"type": "text", "label": "".join(label for label, _ in pieces), "spans": spans, "scale": 1}


def _captioned_table(random: Random, language: Language, max_columns: int) -> list[Item]:
    num_rows, num_columns = random.randint(3, 8), random.randint(max(2, max_columns - 3), max_columns)
    # Only rules show where a cell ends, so a table without them has no spans.
    is_ruled = random.random() < 0.7
    rows = _cells(random, language, num_rows, num_columns, span_share=0.2 if is_ruled else 0)
    table = {
        "type": "table",
        "label": write_html(Table(tuple(map(tuple, rows)))),
        "num_columns": num_columns,
        "cells": [cell._asdict() for row in rows for cell in row],
        "is_ruled": is_ruled,
        "is_shaded": random.random() < 0.3,
    }
    return [_caption(random, language, "table_caption", language.table), table]


def _cells(random: Random, language: Language, num_rows: int, num_columns: int, span_share: float) -> list[list[Cell]]:
    """The last row and the last column have no spans, so that every line of the grid can be seen."""
    styles = [random.randrange(100) for _ in range(num_columns)]
    covered: set[tuple[int, int]] = set()
    rows: list[list[Cell]] = [[] for _ in range(num_rows)]
    for y, x in product(range(num_rows), range(num_columns)):
        if (y, x) in covered:
            continue
        may_span = y < num_rows - 1 and x < num_columns - 1
        rowspan = 2 if may_span and y < num_rows - 2 and random.random() < span_share else 1
        may_widen = may_span and x < num_columns - 2 and (y, x + 1) not in covered
        colspan = 2 if may_widen and random.random() < span_share else 1
        covered.update(product(range(y, y + rowspan), range(x, x + colspan)))
        if x == 0 or y == 0:
            text = language.phrase(random, 1, 1)
        else:
            text = "" if random.random() < 0.06 else number(random, styles[x])
        rows[y].append(Cell(text, x, rowspan, colspan))
    return rows
