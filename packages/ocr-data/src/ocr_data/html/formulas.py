"""Draw LaTeX as MathML, which browsers lay out with no script."""

import re

from lxml import etree
from markupsafe import Markup
from math_core import LatexError, LatexToMathML

from ocr_data.page_markdown import without_delimiters

_MAX_CHARACTERS = 4000
# The converter's \boldsymbol leaves digits and upright letters thin. So a colour marks it for the style sheet.
_HEAVY = re.compile(r"(?<!\\)((?:\\\\)*)\\(?:boldsymbol|bm|pmb)(?![a-zA-Z])")
_MACROS = {
    "heavy": r"{\color[HTML]{010203}\boldsymbol{#1}}",
    "mbox": r"\text{#1}",
    "substack": r"\begin{subarray}{c}#1\end{subarray}",
}
_CONVERTER = LatexToMathML(macros=_MACROS, allow_unreliable_rendering=True, fancy_error=False)
# A drawing would leave out a comment, a label or a reference, and a macro can grow without end.
_UNDRAWABLE = re.compile(r"(?<!\\)(?:\\\\)*(%|\\(?:[egx]?def|let|\w*command|label|eqref|ref)(?![a-zA-Z]))")
_NUMBERED = re.compile(r"(\\(?:begin|end)\{(?:equation|align|gather|multline))\}")
_LINES_OR_TAG = re.compile(r"\\\\|\\tag\b")
_REDRAWN = {
    # Chromium draws the bracket of `\big)^2` small and low, unless it stands in a row with something else.
    r"(<msu(?:b|p|bsup)>)(<mo [^>]*minsize[^>]*>[^<]*</mo>)": r"\1<mrow>\2<mi></mi></mrow>",
    # It also puts the glyph of `\overline` over the wrong characters, so the style sheet draws that bar.
    '<mo stretchy="true">\u0332</mo>': '<mspace class="bar"></mspace>',
    '<mrow style="color:#010203;"': '<mrow class="heavy"',
    # No reward sees a colour, and it could hide a symbol or pass for a mark.
    r'<mrow style="color:#\w+;"': "<mrow",
}
_ELEMENTS = {
    *("math", "mrow", "mstyle", "mi", "mn", "mo", "mtext", "mspace", "mpadded", "mphantom", "menclose", "mfrac"),
    *("msqrt", "mroot", "msub", "msup", "msubsup", "mover", "munder", "munderover", "mmultiscripts", "mprescripts"),
    *("none", "mtable", "mtr", "mtd", "b", "i", "em", "s", "u", "code", "span"),
}


def draw_formula(latex: str, *, is_inline: bool = False, source: str | None = None) -> Markup:
    """Where the formula cannot be drawn in full, show `source`, or else the formula itself, and the reason."""
    try:
        return Markup(_mathml(latex, is_inline))
    except LatexError as error:
        reason = re.sub(r"^\d+: ", "", str(error))
        return Markup('<code class="undrawn" title="Not drawn. {}">{}</code>').format(reason, source or latex)


def draw_delimited(formula: str) -> Markup:
    latex, is_inline = without_delimiters(formula)
    return draw_formula(latex, is_inline=is_inline, source=formula)


def _mathml(latex: str, is_inline: bool) -> str:
    if len(latex) > _MAX_CHARACTERS:
        raise LatexError(f"It has over {_MAX_CHARACTERS:,} characters.")
    if found := _UNDRAWABLE.search(latex):
        raise LatexError(f'It holds "{found[1]}".')
    # The converter would invent equation numbers, and it knows `split` only as `aligned`.
    latex = re.sub(r"(\\(?:begin|end))\{split\}", r"\1{aligned}", _NUMBERED.sub(r"\1*}", latex))
    if _LINES_OR_TAG.search(latex):  # outside an environment, lines would be joined and a tag refused
        latex = rf"\begin{{gather*}}{latex} \end{{gather*}}"
    mathml = _CONVERTER.convert_with_local_state(_HEAVY.sub(r"\1\\heavy ", latex), displaystyle=not is_inline)
    if not _is_only_mathml(mathml):
        raise LatexError("It is nested too deep, or a browser would take some of its text for markup.")
    for pattern, replacement in _REDRAWN.items():
        mathml = re.sub(pattern, replacement, mathml)
    return mathml


def _is_only_mathml(mathml: str) -> bool:
    r"""Inside an environment, the converter writes the name of an `\operatorname` without escaping it."""
    try:
        math = etree.fromstring(re.sub(r"&\w+;", "", mathml))  # XML lacks HTML's entities
    except etree.XMLSyntaxError:
        return False
    return "<!" not in mathml and math.find(".//mo/*") is None and all(one.tag in _ELEMENTS for one in math.iter())
