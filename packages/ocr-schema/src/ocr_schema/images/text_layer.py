"""The text that a PDF holds for a page, where it can be trusted."""

import ctypes
import unicodedata
from dataclasses import dataclass
from typing import Self

import numpy as np
import pypdfium2
import pypdfium2.raw as pdfium
from numpy.typing import NDArray

MAX_CHARACTERS = 100_000

_MAX_UNREADABLE_SHARE = 0.02
_MAX_HIDDEN_SHARE = 0.5
_LINE_END_HYPHENS = "\x02\ufffe"  # PDFium's marks for a hyphen that it has joined two lines over


@dataclass(frozen=True)
class TextLayer:
    characters: str
    centres: NDArray[np.float64]
    """Of each character, in pixels of the drawn page."""

    @classmethod
    def read(cls, page: pypdfium2.PdfPage, width: int, height: int) -> Self | None:
        """Return None if there is no text, its fonts do not say what their glyphs mean, or OCR has hidden it there."""
        text = page.get_textpage()
        if not 0 < (count := text.count_chars()) <= MAX_CHARACTERS:
            return None
        characters, centres, drawn, unreadable, hidden = [], [], 0, 0, 0
        for at in range(count):
            character = chr(min(pdfium.FPDFText_GetUnicode(text, at), 0x10FFFF))
            if character in _LINE_END_HYPHENS:
                continue
            left, bottom, right, top = text.get_charbox(at)
            characters.append(character)
            centres.append(((left + right) / 2, (bottom + top) / 2, 1))
            if not character.isspace():
                drawn += 1
                unreadable += _is_unreadable(character) or pdfium.FPDFText_HasUnicodeMapError(text, at) == 1
                mode = pdfium.FPDFTextObj_GetTextRenderMode(pdfium.FPDFText_GetTextObject(text, at))
                hidden += mode == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE
        if not drawn or unreadable > _MAX_UNREADABLE_SHARE * drawn or hidden > _MAX_HIDDEN_SHARE * drawn:
            return None
        return cls("".join(characters), np.array(centres) @ _to_pixels(page, width, height))

    def within(self, box: tuple[float, float, float, float]) -> str:
        """Return the text in a box, in the file's order, with its lines."""
        is_inside = np.asarray(((self.centres >= box[:2]) & (self.centres <= box[2:])).all(axis=1))
        kept = "".join(
            one if inside or one.isspace() else " " for one, inside in zip(self.characters, is_inside, strict=True)
        )
        # PDFium gives a character beyond U+FFFF as two halves.
        whole = kept.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return "\n".join(filter(None, (" ".join(line.split()) for line in whole.splitlines())))


def _is_unreadable(character: str) -> bool:
    return character == "\ufffd" or unicodedata.category(character) in ("Cc", "Co", "Cn")


def _to_pixels(page: pypdfium2.PdfPage, width: int, height: int) -> NDArray[np.float64]:
    """Return the matrix from points to pixels, which takes in the page's rotation and its crop box."""
    corners, points = [(0, 0), (width, 0), (0, height)], []
    for corner in corners:
        x, y = ctypes.c_double(), ctypes.c_double()
        pdfium.FPDF_DeviceToPage(page, 0, 0, width, height, 0, *corner, x, y)
        points.append((x.value, y.value, 1))
    return np.linalg.solve(np.array(points), np.array(corners)).astype(np.float64)
