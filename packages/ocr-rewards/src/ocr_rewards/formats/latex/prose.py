r"""Running text as a reader sees it, so that `$5 \pm 2$ bar` and `5 ± 2 bar` are the same.

LaTeX decides the spaces in and around a formula, so there the source does not say whether a reader sees one. Such a
gap takes on the reading of the other text's gap at that place.
"""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cache

from rapidfuzz.distance import Levenshtein

from ocr_rewards.formats.latex import symbols
from ocr_rewards.formats.latex.inline import ESCAPE, spans
from ocr_rewards.formats.latex.parser import read_latex
from ocr_rewards.formats.unseen import without_unseen

_MAX_ALIGNED_PAIRS = 50_000**2

SPACE, ROW = " ", "\\\\"
_OPTIONAL, _BESIDE_FORMULA = "optional", "beside formula"
"""Gaps that count as nothing. The second is whitespace at a formula's edge."""
_FREE_OPPOSITE = {_OPTIONAL: (SPACE,), _BESIDE_FORMULA: (SPACE, ROW), SPACE: (ROW,), ROW: (SPACE,)}

_CHINESE_OR_JAPANESE = "[\u3001-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff！（），：；？\U00020000-\U000323af]"
_THAI_OR_KIN = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"
# These scripts put no space between words, so a line may break anywhere.
_IDLE_SPACE = re.compile(
    rf" (?:(?<={_CHINESE_OR_JAPANESE} )|(?={_CHINESE_OR_JAPANESE})|(?<={_THAI_OR_KIN} )(?={_THAI_OR_KIN}))"
)
_MATHS_SIGN = re.compile("[−·•°℃℉′″‴µ∆∗∣‖∥∼…⋯≪≫⩽⩾≦≧⟶⟵⟷⟹⟸⟺∬∭¼-¾⅐-⅞ℂℕℙℚℝℤ①-⑳Ⅰ-ⅿ\U0001d400-\U0001d7ff]")
_SHAPED_LETTERS = re.compile("[\ufb00-\ufb04\ufb50-\ufdff\ufe70-\ufefc]+")
"""Ligatures such as ﬁ, and Arabic letters in the form that their place in a word gives them."""
_ACCENTS = {symbols.MARKS[command]: mark for mark, command in reversed(symbols.COMBINING_MARKS.items())}
_ACCENTED = re.compile(rf"(?m)^({'|'.join(_ACCENTS)})\{{\n([^\W\d_])\n\}}\n")
_AS_TYPED = {r"\{": "{", r"\}": "}", r"\&": "&", "∼": "~"}
_PRIMES = re.compile(r"\^\{\n((?:′\n)++)\}\n")


@dataclass(slots=True)
class Prose:
    glyphs: list[str] = field(default_factory=list)
    """Characters and formula tokens, without whitespace."""
    gaps: list[str] = field(default_factory=lambda: [""])
    """What stands before each glyph, and after the last."""
    formulas: list[str] = field(default_factory=list)
    """The glyphs that are in formulas."""

    @property
    def has_open_gaps(self) -> bool:
        return not {_OPTIONAL, _BESIDE_FORMULA, ROW}.isdisjoint(self.gaps)

    def tokens(self) -> list[str]:
        return _interleave(self.glyphs, self.gaps)

    def text(self) -> str:
        """Return it on one line, with the spaces that were written around formulas."""
        spaces = [SPACE if gap in (SPACE, ROW, _BESIDE_FORMULA) else "" for gap in self.gaps]
        return "".join(_interleave(self.glyphs, spaces))

    def add(self, text: str) -> None:
        r"""Read Markdown. The ² of `m²` counts as a formula, and an escape such as `\$` as its character."""
        if not text.isascii():
            text = _SHAPED_LETTERS.sub(lambda shaped: unicodedata.normalize("NFKC", shaped[0]), without_unseen(text))
            text = unicodedata.normalize("NFC", text)
        position, last = 0, ""
        for kind, start, end in spans(text):
            between, source = text[position:start], text[start:end]
            self._add_text(ESCAPE.sub(r"\1", between), after_formula=last not in ("", "code"))
            if kind == "code":
                self._add_text(source, after_formula=False)
            else:
                is_next_line = last == "display" and _is_display(source) and not between.strip()
                self._add_formula(source, is_next_line=is_next_line, is_script=kind == "script")
            position, last = end, "display" if kind == "formula" and _is_display(source) else kind
        self._add_text(ESCAPE.sub(r"\1", text[position:]), after_formula=last not in ("", "code"))

    def add_mark(self, mark: str) -> None:
        """Add a token that stands for a block, such as a table."""
        self.gaps[-1:] = _BESIDE_FORMULA, _BESIDE_FORMULA
        self.glyphs.append(mark)

    def _add_text(self, text: str, *, after_formula: bool) -> None:
        if text[:1].isspace():
            self.gaps[-1] = _BESIDE_FORMULA if after_formula or self.gaps[-1] == _BESIDE_FORMULA else SPACE
        elif after_formula and text and self.glyphs and _run_together(self.glyphs[-1], text[0]):
            self.gaps[-1] = ""
        line = " ".join(text.split())
        for word in (line if line.isascii() else _IDLE_SPACE.sub("", line)).split():
            glyphs = word if word.isascii() or not _MATHS_SIGN.search(word) else _with_signs_read(word)
            self.glyphs += glyphs
            self.gaps += [""] * (len(glyphs) - 1) + [SPACE]
        if line and not text[-1].isspace():
            self.gaps[-1] = ""

    def _add_formula(self, source: str, *, is_next_line: bool, is_script: bool) -> None:
        tokens = _as_typed(read_latex(source))
        if is_next_line:
            self.gaps[-1] = ROW
        elif self.gaps[-1] == SPACE:
            self.gaps[-1] = _BESIDE_FORMULA
        elif not self.gaps[-1] and not (tokens and self.glyphs and _run_together(self.glyphs[-1], tokens[0])):
            self.gaps[-1] = _OPTIONAL
        # Letters that touch in the source are one word, or \text{thequick} would pass for two.
        touching, last = set(map(str.__add__, source, source[1:])), ""
        for token in tokens:
            if token == ROW:
                self.gaps[-1] = ROW
                continue
            if last + token in touching and _run_together(last, token) and self.gaps[-1] != ROW:
                self.gaps[-1] = ""
            last = token
            self.glyphs.append(last)
            self.gaps.append(_OPTIONAL)
            self.formulas += [] if is_script else [token]


def is_plain(line: str) -> bool:
    """Tell quickly whether a line reads just as it is written."""
    return line.isascii() and "\\" not in line and "$" not in line


def prose_of(text: str) -> Prose:
    prose = Prose()
    prose.add(text)
    return prose


def read_prose(text: str) -> list[str]:
    """Return the characters of `text`, with each formula and the spaces around it replaced by its tokens."""
    return prose_of(text).tokens()


def comparable(first: Prose, second: Prose) -> tuple[list[str], list[str]]:
    """Return the tokens of each text, less the gaps that the other one leaves open."""
    ours, theirs = first.gaps.copy(), second.gaps.copy()
    is_quick = len(first.glyphs) * len(second.glyphs) <= _MAX_ALIGNED_PAIRS or first.glyphs == second.glyphs
    if is_quick and (first.has_open_gaps or second.has_open_gaps):
        for start, other_start, size in Levenshtein.editops(first.glyphs, second.glyphs).as_matching_blocks():
            for i, j in zip(range(start, start + size + 1), range(other_start, other_start + size + 1), strict=True):
                one, other = ours[i], theirs[j]
                if one != other and (other in _FREE_OPPOSITE.get(one, ()) or one in _FREE_OPPOSITE.get(other, ())):
                    ours[i] = theirs[j] = ""
    return _interleave(first.glyphs, ours), _interleave(second.glyphs, theirs)


def _interleave(glyphs: list[str], gaps: list[str]) -> list[str]:
    tokens = glyphs[:1]
    for gap, glyph in zip(gaps[1:], glyphs[1:], strict=False):
        if gap in (SPACE, ROW):
            tokens.append(gap)
        tokens.append(glyph)
    return tokens


def _is_display(formula: str) -> bool:
    return formula.startswith(("$$", r"\[", r"\begin"))


def _run_together(left: str, right: str) -> bool:
    """Tell whether two glyphs with no space between them are one word or one number."""
    is_greek = "\u0370" <= max(left, right) <= "\u03ff"
    return (left.isalpha() and right.isalpha() and not is_greek) or (left.isdigit() and right.isdigit())


def _with_signs_read(word: str) -> list[str]:
    return [glyph for one in word for glyph in (_read_sign(one) if _MATHS_SIGN.match(one) else one)]


@cache
def _read_sign(sign: str) -> list[str]:
    return _as_typed(read_latex(sign))


def _as_typed(tokens: tuple[str, ...]) -> list[str]:
    """Write primes, accented letters and braces as plain text has them."""
    lines = _PRIMES.sub(lambda primes: primes[1].replace("′", "'"), "\n".join([*tokens, ""]))
    lines = _ACCENTED.sub(lambda one: "\n".join(unicodedata.normalize("NFC", one[2] + _ACCENTS[one[1]])) + "\n", lines)
    return [_AS_TYPED.get(token, token) for token in lines.split("\n")[:-1]]
