"""What a response left out of its ground truth and what it added, as text and in the drawings of both."""

import re
from typing import Literal, NamedTuple

from markupsafe import Markup
from rapidfuzz.distance import Indel

MAX_COMPARED_CHARACTERS = 20_000

# A whole word of an alphabet, since a mark inside one would break its joins; or else one character, as suits Chinese.
_WORD = r"[0-9A-Za-z\u00c0-\u0dff\u1e00-\u1fff]+|."
_PIECE = re.compile(rf"<[^<>\s]{{1,20}}>|\\[A-Za-z]+|{_WORD}", re.DOTALL)
_DRAWN_PIECE = re.compile(
    rf"<(?P<symbol>mi|mn|mo|mtext)\b[^>]*>(?P<text>[^<]*)</(?P=symbol)>|<(?P<tag>/?\w+)[^>]*>|&#?\w+;|{_WORD}",
    re.DOTALL,
)
_STRUCTURE = {
    *("table", "tr", "td", "h1", "h2", "h3", "h4", "h5", "h6", "em", "strong", "s"),
    *("mfrac", "msqrt", "mroot", "msub", "msup", "msubsup", "mover", "munder", "munderover", "menclose"),
}
_SPANS = re.compile(r'span="[0-9]+')

Kind = Literal["same", "missing", "extra"]


def differences(truth: str, prediction: str) -> list[tuple[Kind, str]]:
    """Return stretches that spell the truth without the `extra` ones, and the prediction without the `missing`."""
    true, predicted = (_PIECE.findall(text[:MAX_COMPARED_CHARACTERS]) for text in (truth, prediction))
    stretches: list[tuple[Kind, str]] = []
    missing: list[str] = []
    extra: list[str] = []
    for step in Indel.opcodes(true, predicted):
        old, new = "".join(true[step.src_start : step.src_end]), "".join(predicted[step.dest_start : step.dest_end])
        # A space that two wrong phrases happen to share would only chop them up.
        if step.tag == "equal" and (old != " " or not (missing or extra) or step.src_end == len(true)):
            stretches += [("missing", "".join(missing)), ("extra", "".join(extra)), ("same", old)]
            missing, extra = [], []
        else:
            missing.append(old)
            extra.append(new)
    stretches += [("missing", "".join(missing)), ("extra", "".join(extra))]
    return [stretch for stretch in stretches if stretch[1]]


class _Piece(NamedTuple):
    key: str
    """What is compared."""
    start: int
    end: int


def mark_differences(truth: Markup, prediction: Markup) -> tuple[Markup, Markup]:
    """Mark, in two results of `draw_label`, the words, symbols and cells that the other one lacks."""
    true, predicted = _pieces(truth), _pieces(prediction)
    if len(true) * len(predicted) > MAX_COMPARED_CHARACTERS**2:  # the comparison takes a bit for each pair
        return truth, prediction
    steps = Indel.editops([piece.key for piece in true], [piece.key for piece in predicted])
    missing = [true[step.src_pos] for step in steps if step.tag == "delete"]
    extra = [predicted[step.dest_pos] for step in steps if step.tag == "insert"]
    return _marked(str(truth), missing), _marked(str(prediction), extra)


def _pieces(drawing: str) -> list[_Piece]:
    pieces, opened = [], []
    for found in _DRAWN_PIECE.finditer(drawing):
        tag = re.sub(r"\bth$", "td", found["tag"] or "")  # several formats cannot tell a header cell
        if tag in _STRUCTURE:
            opened.append(found.span())
            pieces.append(_Piece(f"<{tag}{_SPANS.findall(found[0])}", *found.span()))
        elif tag[1:] in _STRUCTURE and tag.startswith("/"):
            pieces.append(_Piece(f"<{tag}", *opened.pop()))  # a mark goes on the opening tag
        elif not tag and not found[0].isspace():
            pieces.append(_Piece(found["text"] or found[0], *found.span()))
    return pieces


def _marked(drawing: str, pieces: list[_Piece]) -> Markup:
    parts: list[str] = []
    position = 0
    for start, end in sorted({(piece.start, piece.end) for piece in pieces}):
        piece = drawing[start:end]
        marked = piece.replace(">", " data-differs>", 1) if piece.startswith("<") else f"<mark>{piece}</mark>"
        parts += drawing[position:start], marked
        position = end
    return Markup(re.sub("</mark>( *)<mark>", r"\1", "".join(parts) + drawing[position:]))
