"""The page on which a person keeps, corrects or drops each flagged label."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import polars as pl

from ocr_data.auditing.index import FlaggedRow
from ocr_data.canonical.corrections import FORMAT_VERSION, reviewed_label
from ocr_data.canonical.part import Part, parts_of
from ocr_data.html.difference import differences
from ocr_data.html.page import write_page
from ocr_data.html.pictures import embed
from ocr_data.inspect.excerpts import view_image
from ocr_data.views.folders import sources_of
from ocr_rewards.formats.layout import scan_layout
from ocr_schema import View

REASONS = {
    "swapped": "This row and another have each other's labels.",
    "shifted": "A run of rows each have the next one's label.",
    "fits_another_row": "What is read here is another row's label, or the other way round.",
    "stops_early": "The label stops before the text does.",
    "readers_agree": "The readers agree with each other, and not with the label.",
    "looping": "The label repeats itself.",
    "unbalanced_markup": "The label opens or closes markup without its counterpart.",
    "too_short": "The label is short for an image of this size.",
    "too_long": "The label is long for an image of this size.",
    "readers_find_nothing": "No reader finds any text.",
    "reader_differs": "The only reader differs from the label. The image may just be hard.",
}
"""The most telling first."""


class _Stored(NamedTuple):
    record_id: str
    label_before: str
    image: str | None


def reviewed_records(view: View) -> set[str]:
    decided = (part.scan("corrections").collect()["record_id"] for part in _parts(view))
    record_ids = {record_id for own in decided for record_id in own}
    layouts = (record_id for record_id in record_ids if record_id.startswith("layout"))
    return record_ids | {record_id.replace("layout", "page", 1) for record_id in layouts}


def write_review(path: Path, view: View, rows: Sequence[FlaggedRow]) -> None:
    stored = _stored_records(view, rows) if rows else {}
    in_file_order = sorted(rows, key=lambda row: (row.place.shard, row.place.row_group))
    cards = {row.place: _card(row, view, stored, len(rows)) for row in in_file_order}
    write_page(
        path,
        "review.html",
        "review.js",
        title=f"Review of {view.manifest.name}",
        filters={},
        view=view.manifest.name,
        file=f"{view.manifest.name}-{view.manifest.fingerprint[:8]}.corrections.jsonl",
        cards=[cards[row.place] for row in rows],
    )


def _parts(view: View) -> Iterator[Part]:
    for source in sources_of(view).values():
        yield from parts_of(source)


def _record_ids(row: FlaggedRow) -> list[str]:
    """A page that the view composed has no record but its layout's."""
    own = row.place.record_id
    return [own, own.replace("page", "layout", 1)] if own.startswith("page:") else [own]


def _stored_records(view: View, rows: Sequence[FlaggedRow]) -> dict[str, _Stored]:
    """A decision is about the store's label, of which the view holds one model's spelling."""
    wanted = {record_id for row in rows for record_id in _record_ids(row)}
    tasks = sorted({record_id.partition(":")[0] for record_id in wanted})
    stored = {}
    for part in _parts(view):
        records = pl.concat([part.scan(task) for task in tasks]).filter(pl.col("record_id").is_in(list(wanted)))
        files = part.scan("assets").select("path", image_asset_id="asset_id")
        for record in records.join(files, on="image_asset_id", how="left").collect().to_dicts():
            image = record["path"] and PurePath(record["path"]).name
            stored[record["record_id"]] = _Stored(record["record_id"], reviewed_label(record), image)
    return stored


def _card(row: FlaggedRow, view: View, stored: dict[str, _Stored], num_cards: int) -> dict[str, Any]:
    place, case = row.place, row.case
    found = (stored[record_id] for record_id in _record_ids(row) if record_id in stored)
    record = next(found, _Stored(place.record_id, case.label, None))
    can_correct = not record.record_id.startswith("layout:")
    label = record.label_before if can_correct else case.label
    open_image = partial(view_image, Path(place.shard), place.row_group, place.position, view.images)
    return {
        "row": row,
        "reasons": [sentence for name, sentence in REASONS.items() if name in row.reasons],
        "picture": embed(open_image, one_of=num_cards),
        "boxes": scan_layout(case.label)[0] if case.task == "layout" else (),
        "label": label,
        "can_correct": can_correct,
        "answers": {reader: differences(label, answer) for reader, answer in case.answers.items()},
        "data": {
            "line": {"format_version": FORMAT_VERSION, **record._asdict()},
            "answers": list(case.answers.values()),
        },
    }
