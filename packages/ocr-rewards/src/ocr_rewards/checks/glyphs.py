"""olmOCR's math test, as near as it can be had without drawing. That test sees only glyphs and their neighbours."""

import re
from contextlib import suppress

from ocr_rewards.formats import FormatError
from ocr_rewards.formats.latex import SCRIPTS, read_latex

_BRACKETS = ((r"\(", r"\)"), (r"\[", r"\]"))
_DOLLARS = (("$$", "$$"), ("$", "$"))
_STROKES = re.compile(r"(?:root|rows|bar|underline|vec)\{")
"""KaTeX draws these with no glyph."""


def delimited_formulas(page: str, *, dollars: bool) -> set[str]:
    """Take out each kind in turn, from an opener to the first closer, as olmOCR does. So a price opens a formula."""
    found = set()
    for opener, closer in _BRACKETS + _DOLLARS * dollars:
        rest, position = [], 0
        while 0 <= (start := page.find(opener, position)) <= (end := page.find(closer, start + len(opener) + 1)):
            found.add(page[start + len(opener) : end].strip())
            rest.append(page[position:start])
            position = end + len(closer)
        page = "".join([*rest, page[position:]])
    return found


def glyphs_of(latex: str) -> str:
    """Return one a line, with no font, no stroke, and no difference between raised and lowered. Empty if too deep."""
    glyphs, is_stroke = [], []
    with suppress(FormatError):
        for token in read_latex(latex):
            if token.endswith("{") and token not in ("{", "}{"):
                is_stroke.append(bool(_STROKES.fullmatch(token)))
                glyphs += [] if is_stroke[-1] else ["script{" if token in SCRIPTS else token]
            elif not (token == "}" and is_stroke and is_stroke.pop()):
                glyphs.append(token.rpartition(" ")[2])
    return "".join(f"\n{glyph}" for glyph in glyphs) + "\n" * bool(glyphs)
