"""Draw a label as a reader would see it. Each is parsed and written anew, so none of its own markup gets through."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import nh3
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from ocr_data.page_markdown import HTML_TABLE, without_delimiters
from ocr_rewards import Reward
from ocr_rewards.formats import FormatError, LabelFormat, Parsed, find_formulas, label_format
from ocr_rewards.formats.table import read_html, read_otsl

MAX_DRAWN_CHARACTERS = 50_000

_MAX_FORMULA_CHARACTERS = 4000
_MATHML_TAGS = (
    "math menclose merror mfrac mi mmultiscripts mn mo mover mpadded mphantom mprescripts mroot mrow mspace msqrt "
    "mstyle msub msubsup msup mtable mtd mtext mtr munder munderover"
)
_MATHML_ATTRIBUTES = "accent columnalign display displaystyle fence form linethickness mathvariant stretchy"
_MARKDOWN = MarkdownIt("js-default").disable(["image", "link", "autolink", "reference"])
_SLOT = "\ue000"  # a private-use character, which stands in for a formula while Markdown is rendered


def canonical_form(row: Mapping[str, Any], text: str) -> Parsed:
    """Parse a label or an answer by the format of its row in a view."""
    return _format_of(row["extra_info"]["reward_profile"], row["target_format"]).parse(text)


@cache
def _format_of(reward: str, target_format: str) -> LabelFormat:
    return Reward.parse(reward).label_format or label_format(target_format)


def render_label(label: str, task: str) -> Markup | None:
    """Draw a label that is in canonical form. Return None where drawing adds nothing, or it cannot be parsed."""
    if len(label) > MAX_DRAWN_CHARACTERS or task == "layout":
        return None
    if task == "table":
        return _table(label)
    if task == "formula":
        return _maths(label, display="block")
    if task in ("page", "question"):
        return Markup().join(_page_blocks(label))
    return _with_maths(label) if find_formulas(label) else None


def _table(label: str) -> Markup | None:
    try:
        table = read_otsl(label) if label.lstrip().startswith(("<fcel>", "<ecel>")) else read_html(label)
    except FormatError:
        return None
    cell = Markup('<{0} rowspan="{1}" colspan="{2}">{3}</{0}>')
    rows = (
        Markup().join(
            cell.format("th" if (top, place) in table.headers else "td", *own[2:], _with_maths(own.text))
            for place, own in enumerate(row)
        )
        for top, row in enumerate(table.rows)
    )
    return Markup("<table>{}</table>").format(Markup().join(map(Markup("<tr>{}</tr>").format, rows)))


def _page_blocks(page: str) -> Iterator[Markup]:
    for position, piece in enumerate(HTML_TABLE.split(page)):
        if position % 2:
            yield _table(piece) or Markup("<pre>{}</pre>").format(piece)
        else:
            yield _with_maths(piece, as_markdown=True)


def _with_maths(text: str, *, as_markdown: bool = False) -> Markup:
    formulas, pieces, rest = find_formulas(text), [], text.replace(_SLOT, "\ufffd")
    for formula in formulas:
        before, _, rest = rest.partition(formula)
        pieces.append(before)
    slotted = _SLOT.join([*pieces, rest])
    first, *others = (Markup(_MARKDOWN.render(slotted)) if as_markdown else escape(slotted)).split(_SLOT)
    return first + Markup().join(_delimited(formula) + after for formula, after in zip(formulas, others, strict=False))


def _delimited(formula: str) -> Markup:
    latex, is_inline = without_delimiters(formula)
    return _maths(latex, display="inline" if is_inline else "block") or escape(formula)


def _maths(latex: str, *, display: str) -> Markup | None:
    if len(latex) > _MAX_FORMULA_CHARACTERS:
        return None
    try:
        mathml = convert(latex.replace("{aligned}", "{align*}"), display=display)
    except Exception:  # noqa: BLE001 (the library's errors share no base)
        return None
    # The converter passes \text{...} and \href through as they are.
    attributes = {"*": set(_MATHML_ATTRIBUTES.split())}
    return Markup(nh3.clean(mathml, tags=set(_MATHML_TAGS.split()), attributes=attributes))
