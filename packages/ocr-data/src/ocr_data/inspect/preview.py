"""One offline page that shows what a source or a view holds."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from random import Random
from typing import NamedTuple, get_args

import numpy as np

from ocr_data.canonical.folders import settled_source_names
from ocr_data.errors import DataError, SampleError
from ocr_data.html.page import thumbnail, write_page
from ocr_data.inspect.excerpts import Excerpt, SampledRow, excerpt_of_source, excerpt_of_view
from ocr_data.inspect.label_warnings import find_doubts
from ocr_data.views.folders import settled_view
from ocr_schema import SPLITS, DataRoots, Source, StoreError, View
from ocr_schema.configs import did_you_mean
from ocr_schema.images import augment
from ocr_schema.source import source_in_use
from ocr_schema.tasks import may_move_pixels
from ocr_schema.view import view_places
from ocr_schema.vocabulary import Augmentation

_BARS = 24
_SUSPICIOUS_SHOWN = 24


@dataclass(frozen=True)
class Preview:
    path: Path
    sampled_rows: int
    suspicious: dict[str, int]
    """How many of the sampled rows raise each doubt."""


class _Card(NamedTuple):
    row: SampledRow
    doubts: list[str]
    image: str | None
    image_error: str | None


class _Plot(NamedTuple):
    title: str
    edges: list[int]
    bars: list[Counter[tuple[str, str]]]


def write_preview(
    subject: str | Path,
    *,
    output: Path | None = None,
    samples: int = 48,
    seed: int = 0,
    augment: Augmentation | None = None,
    roots: DataRoots | None = None,
) -> Preview:
    """Write the preview of a source, given by name, or of a view. By default it goes to `<name>.preview.html`.

    With `augment`, each image is shown as that preset damages it.
    """
    if augment not in (None, *get_args(Augmentation)):
        raise DataError(f"{augment!r} is no preset. {did_you_mean(str(augment), get_args(Augmentation))}")
    roots, random = roots or DataRoots.from_environment(), Random(seed)
    output = Path(output or f"{Path(subject).resolve().name}.preview.html")
    if output.suffix.lower() not in (".html", ".htm"):
        raise DataError(f"{output} is no name for a web page. End it with .html.")
    sources = settled_source_names(roots.canonical) if roots.canonical_root or roots.dataset_root else []
    if (name := str(subject).removeprefix("sources/").rstrip("/")) in sources:
        with source_in_use(roots.canonical, name):
            return _write(
                excerpt_of_source(Source.open(roots.canonical, name), random), output, samples, random, augment
            )
    places = view_places(subject, roots)
    if sources and not any((place / View.LOCK).exists() or (place / View.MANIFEST).exists() for place in places):
        views = [path.parent.name for path in places[-1].parent.glob(f"*/{View.CONFIG}")]
        raise StoreError(
            f"{subject} is neither an exported source nor a built view. {did_you_mean(name, sources + views)}"
        )
    with settled_view(subject, roots) as view:
        return _write(excerpt_of_view(view, random), output, samples, random, augment)


def _write(excerpt: Excerpt, output: Path, samples: int, random: Random, preset: Augmentation | None) -> Preview:
    rows, doubts = excerpt.rows, find_doubts(excerpt.rows)
    shuffled = random.sample(range(len(rows)), len(rows))
    ordinary = _in_turns(shuffled, lambda at: (rows[at].task, rows[at].source_name), samples)
    doubted = _in_turns(
        [at for at in shuffled if doubts[at]], lambda at: (doubts[at][0], rows[at].task), _SUSPICIOUS_SHOWN
    )
    cards = {
        at: _card(rows[at], doubts[at], preset, random) for at in sorted({*ordinary, *doubted})
    }  # in the order of the files
    tally = dict(Counter(chain.from_iterable(doubts)).most_common())
    columns = {name for counts in excerpt.counts.values() for name in counts}
    write_page(
        output,
        "preview.html",
        title=f"{excerpt.title}, augmented: {preset}" if preset else excerpt.title,
        filters={name: sorted({key[at] for key in excerpt.counts}) for at, name in enumerate(("task", "source"))},
        counts=excerpt.counts,
        columns=[name for name in (*SPLITS, "records") if name in columns],
        total=sum(sum(counts.values()) for counts in excerpt.counts.values()),
        sampled=len(rows),
        plots=[
            _plot("Characters in a label", ((row, len(row.label)) for row in rows if row.label)),
            *[_plot("Pixels in an image", ((row, row.size[0] * row.size[1]) for row in rows if row.size))]
            * any(row.size for row in rows),
        ],
        rejects=excerpt.rejects,
        reject_examples=excerpt.reject_examples,
        doubts=tally,
        suspicious=[cards[at] for at in doubted],
        samples=[cards[at] for at in ordinary],
    )
    return Preview(output, len(rows), tally)


def _in_turns(positions: Sequence[int], kind: Callable[[int], Hashable], count: int) -> list[int]:
    """Take one of each kind in turn, so that a rare kind is shown too."""
    by_kind: dict[Hashable, list[int]] = {}
    for at in positions:
        by_kind.setdefault(kind(at), []).append(at)
    return list(islice((at for turn in zip_longest(*by_kind.values()) for at in turn if at is not None), count))


def _card(row: SampledRow, doubts: list[str], preset: Augmentation | None, random: Random) -> _Card:
    try:
        image = row.open_image() if row.open_image else None
    except SampleError as error:
        return _Card(row, doubts, None, str(error))
    if image and preset:
        image = augment(
            image,
            preset,
            random.random(),
            may_move=may_move_pixels(row.task, holds_boxes=row.writes_a_box or bool(row.content.boxes)),
        )
    return _Card(row, doubts, thumbnail(image) if image else None, None)


def _plot(title: str, measured: Iterable[tuple[SampledRow, int]]) -> _Plot:
    """Count values in bins of equal ratio, since crops and pages differ a thousandfold."""
    values = [(row, max(1, value)) for row, value in measured]
    sizes = [value for _, value in values] or [1]
    edges = np.geomspace(min(sizes), max(sizes) + 1, _BARS + 1)
    bars = [Counter[tuple[str, str]]() for _ in range(_BARS)]
    for (row, _), bar in zip(values, np.digitize(sizes, edges[1:-1]), strict=False):
        bars[bar][row.task, row.source_name] += 1
    return _Plot(
        title, [round(float(f"{edge:.2g}")) for edge in edges], [Counter(dict(sorted(bar.items()))) for bar in bars]
    )
