"""Time the search for duplicates and benchmark pages, and count what it finds. docs/benchmarks.md has the figures.

python benchmarks/overlaps.py [scaling] [peer]
"""

import os
import time
from collections.abc import Iterator
from hashlib import sha256
from io import BytesIO
from pathlib import Path

os.environ["POLARS_MAX_THREADS"] = "1"

import numpy as np
import polars as pl
from figures import Figure, cpu_seconds, report

from ocr_data import Workers
from ocr_data.views.dedup import decontamination
from ocr_data.views.dedup.duplicates import group_duplicates
from ocr_data.views.dedup.shingles import as_words, page_keys, shingle_hashes, signature
from ocr_data.views.selection.records import Selection
from ocr_schema import tables
from ocr_schema.configs.rows import RowFilter, SplitPolicy

PART_PAGES, PAGE_WORDS, PLANTED_A_PART = 2000, 300, 20
SHARED_WORDS = 45
"""A running head and a licence, the same on every page."""
LETTERS = np.random.default_rng(0).choice(list("eeettaaooiinnsshrdlcumwfgypb"), (30_000, 9))
VOCABULARY = pl.Series(["".join(letters[: 2 + rank % 8]) for rank, letters in enumerate(LETTERS)])


def draw_words(seed: int, pages: int) -> np.ndarray:
    """Words fall off in frequency as in real text, so that different pages share short phrases."""
    words = (len(VOCABULARY) ** np.random.default_rng(seed).random((pages, PAGE_WORDS))).astype(np.int64) - 1
    words[:, :SHARED_WORDS] = np.arange(SHARED_WORDS) * 37
    return words


def as_texts(words: np.ndarray) -> pl.Series:
    return VOCABULARY.gather(words.ravel()).reshape(words.shape).arr.join(" ")


def write_part(folder: Path, number: int) -> Selection:
    """The first pages of each part but the first repeat pages of the first, with 2% of their words changed."""
    words, random = draw_words(number, PART_PAGES), np.random.default_rng([1, number])
    if number:
        words[:PLANTED_A_PART] = draw_words(0, PART_PAGES)[random.integers(0, PART_PAGES, PLANTED_A_PART)]
        for page in words[:PLANTED_A_PART]:
            page[random.choice(PAGE_WORDS, PAGE_WORDS // 50, replace=False)] = random.integers(len(VOCABULARY))
    ids = pl.Series([f"{number:04}:{page:04}" for page in range(PART_PAGES)])
    values = {
        "task": "text",
        "checksum": "sha256:" + ids,
        "target": pl.DataFrame({"text": as_texts(words)}).to_struct(),
    }
    values = pl.DataFrame(values | dict.fromkeys(("record_id", "document_id", "page_id"), ids))
    files = {}
    for table in ("documents", "assets", "text"):
        empty = pl.DataFrame(tables.canonical_schema(table).empty_table())
        own = values.select(name for name in values.columns if name in empty.columns)
        pl.concat([empty, own], how="diagonal_relaxed").write_parquet(content := BytesIO(), compression="lz4")
        files[table] = folder / f"{table}-{number}-{sha256(content.getvalue()).hexdigest()[:8]}.parquet"
        files[table].write_bytes(content.getvalue())
    return Selection("S", str(number), files, tasks=("text",), include=(RowFilter(),))


def scaling(work: Path) -> Iterator[Figure]:
    parts = [write_part(work, number) for number in range(500_000 // PART_PAGES)]
    known = page_keys(parts[0]).collect().iter_rows()
    benchmark = decontamination._index([(subject, image, [shingle_hashes([words])]) for subject, image, words in known])
    searches = {
        "duplicates": lambda some: [
            part.overlaps for part in group_duplicates(some, SplitPolicy(duplicates="drop"), Workers(1))
        ],
        "decontaminate": lambda some: [decontamination._overlaps(benchmark, part) for part in some[1:]],
    }
    for name, search in searches.items():
        seconds = []
        for count in (len(parts) // 10, len(parts)):
            started = time.process_time()
            dropped = {subject for overlaps in search(parts[:count]) for subject, _ in overlaps}
            seconds.append(time.process_time() - started)
        planted = {f"{number:04}:{page:04}" for number in range(1, count) for page in range(PLANTED_A_PART)}
        yield Figure(
            f"{name}: time, 50,000 to 500,000", seconds[1] / seconds[0], at_most=12, detail=f"{seconds[1]:.0f} s"
        )
        yield Figure(f"{name}: planted pages caught, %", 100 * len(dropped & planted) / len(planted), at_least=100)
        yield Figure(f"{name}: distinct pages dropped", len(dropped - planted), at_most=0)


def peer(_: Path) -> Iterator[Figure]:
    """Sign 2,000 pages, beside rensa on word 5-grams."""
    from rensa import RMinHash

    texts = as_texts(draw_words(0, PART_PAGES))

    def ours() -> None:
        for words in pl.select(as_words(pl.lit(texts))).to_series():
            signature(shingle_hashes([words]))

    def theirs() -> None:
        for words in (text.lower().split() for text in texts):
            (sketch := RMinHash(128, 0)).update([" ".join(words[at : at + 5]) for at in range(len(words) - 4)])
            sketch.digest()

    own, other = cpu_seconds(ours, theirs)
    yield Figure("signatures: time over rensa's", own / other, detail=f"{own / len(texts) * 1e6:.0f} us a page")


if __name__ == "__main__":
    report(scaling, peer)
