"""Draw a label as a reader would see it. Each is parsed and written anew, so none of its own markup gets through."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any
from unicodedata import bidirectional

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from ocr_data.html.formulas import draw_delimited, draw_formula
from ocr_rewards.evaluation import Scan, split_tables
from ocr_rewards.formats import find_formulas

MAX_DRAWN_CHARACTERS = 50_000

_RIGHT_TO_LEFT_SHARE = 0.4
_MAX_NESTING = 16
_WORD = re.compile(r"[^\W\d_]+")
_TAG_OR_COMMAND = re.compile(r"<[^<>]*>|\\[A-Za-z]+")
# A noncharacter stands in for each formula while Markdown is rendered. Old prints use the private-use characters.
_SLOT = "\ufdd0"
_NUMBERED_SLOT = re.compile(f"{_SLOT}([0-9]+){_SLOT}")


def draw_label(label: str, task: str) -> Markup:
    """Draw a label or a response that is in canonical form."""
    if len(label) > MAX_DRAWN_CHARACTERS:
        note = Markup(
            '<p class="warning">This is too long to draw. Here are the first {:,} of its {:,} characters.</p>'
        )
        return note.format(MAX_DRAWN_CHARACTERS, len(label)) + _lines(label[:MAX_DRAWN_CHARACTERS])
    if task == "formula":
        return draw_formula(label)
    if task not in ("table", "page", "question"):
        return _lines(label)
    blocks = (_table(block) if isinstance(block, Scan) else _markdown(block) for block in split_tables(label))
    return Markup('<div dir="{}">{}</div>').format(direction(label), Markup().join(blocks))


def direction(text: str) -> str:
    """Return `rtl` or `ltr`, by all the words. A browser's `auto` goes by the first letter alone.

    Without a word, return nothing, so that the text takes the direction of what is around it.
    """
    for formula in set(find_formulas(text)):
        text = text.replace(formula, " ")
    classes = Counter(bidirectional(word[0]) for word in _WORD.findall(_TAG_OR_COMMAND.sub(" ", text)))
    if not classes:
        return ""
    return "rtl" if classes["R"] + classes["AL"] >= _RIGHT_TO_LEFT_SHARE * classes.total() else "ltr"


def _lines(text: str) -> Markup:
    return Markup('<div class="lines" dir="{}">{}</div>').format(direction(text), _with_formulas(text))


def _markdown(text: str) -> Markup:
    # The parser leaves out what is nested too deep, and a long row of spaced dashes is a list in a list in a list.
    if any(token.level > _MAX_NESTING for token in _MARKDOWN.parse(text)):
        return _lines(text)
    return _with_formulas(text, as_markdown=True)


def _table(table: Scan) -> Markup:
    """Draw the cells as they were written, even if they make no proper grid."""
    cell = Markup('<{0} rowspan="{1}" colspan="{2}"><bdi dir="{3}">{4}</bdi></{0}>')
    rows = []
    for top, row in enumerate(table.rows):
        cells = Markup()
        for place, (text, rowspan, colspan) in enumerate(row):
            tag = "th" if (top, place) in table.headers else "td"
            cells += cell.format(tag, rowspan, colspan, direction(text), _with_formulas(text))
        rows.append(Markup("<tr>{}</tr>").format(cells))
    words = " ".join(text for row in table.rows for text, _, _ in row)
    drawn = Markup('<table dir="{}">{}</table>').format(direction(words), Markup().join(rows))
    return drawn + _lines(table.outside) if table.outside else drawn


def _with_formulas(text: str, *, as_markdown: bool = False) -> Markup:
    rest = text.replace(_SLOT, "\ufffd")
    formulas, slotted = find_formulas(rest), ""
    for number, formula in enumerate(formulas):
        before, _, rest = rest.partition(formula)
        slotted += f"{before}{_SLOT}{number}{_SLOT}"
    html = _MARKDOWN.render(slotted + rest) if as_markdown else str(escape(slotted + rest))
    return Markup(_NUMBERED_SLOT.sub(lambda slot: draw_delimited(formulas[int(slot[1])]), html))


def _open_block(_: object, tokens: Sequence[Token], at: int, *__: Any) -> str:
    return f'<{tokens[at].tag} dir="{direction(tokens[at + 1].content)}">'


def _open_list_item(_: object, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """Show the item's own number. A browser would count on from the first, and show 2019, 2021 as 2019, 2020."""
    item, text = tokens[at], tokens[at + 2].content
    return f'<li dir="{direction(text)}"><span class="marker">{item.info}{item.markup}</span>'


def _emphasis(_: object, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """Keep its marks in view, or 2*3*4 would read as 234."""
    token = tokens[at]
    mark = f"<small>{token.markup}</small>"
    return f"<{token.tag}>{mark}" if token.nesting > 0 else f"{mark}</{token.tag}>"


def _fence(_: object, tokens: Sequence[Token], at: int, *__: Any) -> str:
    return f'<pre dir="ltr"><small>{escape(tokens[at].info)}</small>{escape(tokens[at].content)}</pre>'


_MARKDOWN = MarkdownIt("js-default", {"breaks": True})
_MARKDOWN.disable(["image", "link", "autolink", "reference", "table", "code", "blockquote"])
_MARKDOWN.add_render_rule("paragraph_open", _open_block)
_MARKDOWN.add_render_rule("paragraph_close", lambda *_: "</p>")
_MARKDOWN.add_render_rule("heading_open", _open_block)
_MARKDOWN.add_render_rule("list_item_open", _open_list_item)
_MARKDOWN.add_render_rule("fence", _fence)
for _rule in ("em_open", "em_close", "strong_open", "strong_close"):
    _MARKDOWN.add_render_rule(_rule, _emphasis)
