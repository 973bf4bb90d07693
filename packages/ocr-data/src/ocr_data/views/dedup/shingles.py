"""A page as the set of its shingles (short runs of words), which two labels of it share in any markup."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ocr_data.canonical.part import STORED_LABEL, SUBJECT, Part

MIN_SHINGLES = 20
"""A shorter text, such as a heading, is on many different pages."""
SIGNATURE_LENGTH = 128

Hashes = NDArray[np.uint64]

_SHINGLE_BYTES = 24  # about four words, or eight Chinese characters
_ODD = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = ((np.arange(1, SIGNATURE_LENGTH + 1, dtype=np.uint64) * _ODD) ** 3 >> np.uint64(32)).astype(
    np.uint32
) | 1


def page_keys(part: Part) -> pl.LazyFrame:
    """Return each page of the part as `subject`, with what identifies its `image`, and all of its `words`."""
    whole = pl.concat([part.scan(task) for task in ("page", "question")])
    # The same question without an image is the same row, whatever was answered.
    reply = pl.when(pl.col("page_id").is_not_null()).then(STORED_LABEL)
    texts = pl.concat(
        [
            part.transcripts().sort("region_id").select(SUBJECT, text=STORED_LABEL),
            whole.select(SUBJECT, text=pl.concat_str("question", reply, separator=" ", ignore_nulls=True)),
        ]
    )
    texts = texts.group_by("subject", maintain_order=True).agg(pl.col("text").str.join(" "))
    # With checksums off, only one and the same file is known to be the same image.
    is_hashed = pl.col("checksum").str.starts_with("sha256:")
    file = pl.when(is_hashed).then("checksum").otherwise(pl.concat_str("path", "size_bytes", "checksum", separator=":"))
    images = part.scan("assets").select(
        subject="page_id", image=pl.concat_str(file, "pdf_page", separator=":", ignore_nulls=True)
    )
    keys = images.join(texts, on="subject", how="full", coalesce=True)
    return keys.select("subject", "image", words=as_words(pl.col("text").fill_null(""))).sort("subject")


def as_words(text: pl.Expr) -> pl.Expr:
    """Keep letters and digits in lower case, with single spaces between words and none between CJK characters."""
    # Normalising is slow, and changes nothing in ASCII.
    normal = pl.when(text.str.len_bytes() != text.str.len_chars()).then(text).str.normalize("NFKC").fill_null(text)
    plain = normal.str.replace_all(r"</?[a-zA-Z][^<>]*>", " ").str.to_lowercase()
    plain = plain.str.replace_all(r"\\[a-z]+|[_^{}]", "")  # LaTeX, which another label may spell otherwise
    plain = plain.str.replace_all(r"[^\p{L}\p{N}\p{M}]{2,}|[^\p{L}\p{N}\p{M} ]", " ").str.strip_chars()
    return plain.str.replace_all(r" ?([\p{Han}\p{Hiragana}\p{Katakana}]+) ?", "$1")


def shingle_hashes(texts: Iterable[str]) -> Hashes:
    """Hash the bytes from the start of each word or CJK character on. Return the distinct hashes, sorted."""
    hashes = [np.empty(0, np.uint64)]
    for text in texts:
        content = np.frombuffer(f" {text}".encode(), np.uint8)
        if (last := len(content) - _SHINGLE_BYTES) > 0:
            starts = 1 + np.flatnonzero((content[:last] == ord(" ")) | (content[1 : last + 1] >= 0xE0))
            eights = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))
            mixed = np.zeros(len(starts), np.uint64)
            for offset in range(0, _SHINGLE_BYTES, 8):
                mixed = (mixed ^ eights[starts + offset]) * _ODD
                mixed ^= mixed >> np.uint64(32)
            hashes.append(mixed)
    ordered = np.sort(np.concatenate(hashes))  # several times as fast as np.unique
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def signature(shingles: Hashes) -> NDArray[np.uint16]:
    """Return the MinHash: two pages agree in each place with the probability of their Jaccard similarity."""
    lowest: NDArray[np.uint32] = np.multiply.outer(shingles.astype(np.uint32), _MULTIPLIERS).min(axis=0)
    return (lowest ^ (lowest >> 16)).astype(np.uint16)
