"""One offline page that shows what a source or a view holds."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod
from pathlib import Path
from random import Random
from typing import get_args

import numpy as np

from ocr_data.canonical.folders import source_names_in
from ocr_data.errors import DataError
from ocr_data.html.page import take_in_turns, write_page
from ocr_data.html.pictures import Picture, embed
from ocr_data.inspect.excerpts import Excerpt, SampledRow, excerpt_of_source, excerpt_of_view
from ocr_data.inspect.label_warnings import find_warnings
from ocr_data.views.folders import locked_view
from ocr_schema import SPLITS, DataRoots, Source, StoreError, View
from ocr_schema.configs import did_you_mean
from ocr_schema.images import augment
from ocr_schema.source import source_in_use
from ocr_schema.tasks import may_move_pixels
from ocr_schema.view import view_places
from ocr_schema.vocabulary import Augmentation

_BARS = 24
_WARNINGS_SHOWN = 24


@dataclass(frozen=True)
class Preview:
    path: Path
    sampled_rows: int
    suspicious: dict[str, int]
    """How many of the sampled rows have each label warning."""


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
    sources = source_names_in(roots.canonical) if roots.canonical_root or roots.dataset_root else []
    name = str(subject).removeprefix("sources/").rstrip("/")
    if name in sources:
        with source_in_use(roots.canonical, name):
            excerpt = excerpt_of_source(Source.open(roots.canonical, name), random)
            return _write(excerpt, output, samples, random, augment)
    places = view_places(subject, roots)
    if sources and not any((place / View.LOCK).exists() or (place / View.MANIFEST).exists() for place in places):
        views = [path.parent.name for path in places[-1].parent.glob(f"*/{View.CONFIG}")]
        raise StoreError(
            f"{subject} is neither an exported source nor a built view. {did_you_mean(name, sources + views)}"
        )
    with locked_view(subject, roots) as view:
        return _write(excerpt_of_view(view, random), output, samples, random, augment)


def _write(excerpt: Excerpt, output: Path, samples: int, random: Random, preset: Augmentation | None) -> Preview:
    rows, warnings = excerpt.rows, find_warnings(excerpt.rows)
    kinds = [(row.task, row.source_name) for row in rows]
    shuffled = random.sample(range(len(rows)), len(rows))
    warned = [at for at in shuffled if warnings[at]]
    chosen = {
        "samples": take_in_turns(shuffled, kinds.__getitem__, samples),
        "warnings": take_in_turns(warned, lambda at: (warnings[at][0], kinds[at]), _WARNINGS_SHOWN),
    }
    in_file_order = sorted({*chosen["samples"], *chosen["warnings"]})
    pictures = {at: _picture(rows[at], preset, random, len(in_file_order)) for at in in_file_order}
    tally = dict(Counter(chain.from_iterable(warnings)).most_common())
    sizes = {
        "Characters in a label": [len(row.label) for row in rows],
        "Pixels in an image": [prod(row.size) if row.size else 0 for row in rows],
    }
    dropped: Counter[tuple[None, str | None]] = Counter()
    for drop in excerpt.drops:
        dropped[None, drop.source_name] += drop.count
    write_page(
        output,
        "preview.html",
        title=f"{excerpt.title}, augmented: {preset}" if preset else excerpt.title,
        filters={
            "task": sorted({task for task, _ in excerpt.counts}),
            "source": sorted({source for _, source in excerpt.counts}),
        },
        excerpt=excerpt,
        columns=[name for name in (*SPLITS, "records") if any(name in own for own in excerpt.counts.values())],
        totals={kind: sum(by_split.values()) for kind, by_split in excerpt.counts.items()},
        dropped=dropped,
        sampled=Counter(kinds),
        warned=Counter(kinds[at] for at in warned),
        warnings={name: Counter(kinds[at] for at in warned if name in warnings[at]) for name in tally},
        histograms={title: _histogram(kinds, own) for title, own in sizes.items() if any(own)},
        shown={name: Counter(kinds[at] for at in own) for name, own in chosen.items()},
        cards={name: [(rows[at], warnings[at], pictures[at]) for at in own] for name, own in chosen.items()},
    )
    return Preview(output, len(rows), tally)


def _picture(row: SampledRow, preset: Augmentation | None, random: Random, num_pictures: int) -> Picture:
    open_image = row.open_image
    if open_image is None:
        return Picture()
    if preset is None:
        return embed(open_image, one_of=num_pictures)
    may_move = may_move_pixels(row.task, holds_boxes=row.writes_a_box or bool(row.content.boxes))
    return embed(lambda: augment(open_image(), preset, random.random(), may_move=may_move), one_of=num_pictures)


def _histogram(kinds: Sequence[Hashable], sizes: Sequence[int]) -> tuple[list[int], list[Counter[Hashable]]]:
    """Return the edges and the bars. The bins are of equal ratio, since crops and pages differ a thousandfold."""
    edges = np.geomspace(min(size for size in sizes if size), max(sizes) + 1, _BARS + 1)
    bars: list[Counter[Hashable]] = [Counter() for _ in range(_BARS)]
    for kind, size, bar in zip(kinds, sizes, np.digitize(sizes, edges[1:-1]), strict=True):
        if size:
            bars[bar][kind] += 1
    return [round(float(f"{edge:.2g}")) for edge in edges], bars
