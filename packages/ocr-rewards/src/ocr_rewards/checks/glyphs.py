"""olmOCR's math test, as near as it can be had without drawing. That test sees only glyphs and their neighbours."""

import re
from contextlib import suppress

from ocr_rewards.formats import FormatError
from ocr_rewards.formats.latex import read_latex

_BRACKETS = ((r"\(", r"\)"), (r"\[", r"\]"))
_DOLLARS = (("$$", "$$"), ("$", "$"))
_LAST_SUPERSCRIPT = re.compile(r"\^(?=\{\n[^{}]*+\}\n\Z)")
_STROKES = re.compile(r"(?:root|rows|bar|underline|vec)\{")
"""KaTeX draws these with no glyph."""


def delimited_formulas(page: str, *, dollars: bool) -> set[str]:
    """Take out each kind in turn, from an opener to the first closer, as olmOCR does. So a price opens a formula."""
    found = set()
    for opener, closer in _BRACKETS + _DOLLARS if dollars else _BRACKETS:
        rest, position = [], 0
        while 0 <= (start := page.find(opener, position)) <= (end := page.find(closer, start + len(opener) + 1)):
            found.add(page[start + len(opener) : end].strip())
            rest.append(page[position:start])
            position = end + len(closer)
        page = "".join([*rest, page[position:]])
    return found


def accepted_glyphs(latex: str) -> set[str]:
    """A superscript at the end is no glyph's neighbour, so olmOCR takes a subscript for it too."""
    glyphs = glyphs_of(latex)
    return {glyphs, _LAST_SUPERSCRIPT.sub("_", glyphs)}


def glyphs_of(latex: str) -> str:
    """Return one a line, with no font and no stroke. Empty if too deep."""
    glyphs, is_stroke = [], []
    with suppress(FormatError):
        for token in read_latex(latex, compat=True):
            if token.endswith("{") and token not in ("{", "}{"):
                is_stroke.append(bool(_STROKES.fullmatch(token)))
                glyphs += [] if is_stroke[-1] else [token]
            elif not (token == "}" and is_stroke and is_stroke.pop()):
                glyphs.append(token.rpartition(" ")[2])
    return "".join(f"\n{glyph}" for glyph in glyphs) + ("\n" if glyphs else "")
