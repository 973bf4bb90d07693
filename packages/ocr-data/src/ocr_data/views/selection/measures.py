"""The columns that a view can choose rows by, and that no table stores."""

from collections.abc import Container, Mapping

import polars as pl

from ocr_data.canonical.part import STORED_LABEL, Part
from ocr_schema.vocabulary import DIFFICULTIES

_SIZES = ("image_width", "image_height", "image_pixels")


def with_measures(
    records: pl.LazyFrame, part: Part, wanted: Container[str], scores: Mapping[str, float] | None
) -> pl.LazyFrame:
    if "score" in wanted:
        score = pl.col("record_id").replace_strict(dict(scores or {}), default=None, return_dtype=pl.Float64)
        records = records.with_columns(score=score if scores else pl.lit(None, pl.Float64))
    if "label_length" in wanted:
        length = STORED_LABEL.str.len_chars()
        of_regions = part.transcripts().group_by("page_id").agg(of_regions=length.sum())
        composed = pl.when(pl.col("task") == "page").then("of_regions")
        records = records.join(of_regions, on="page_id", how="left").with_columns(
            label_length=pl.coalesce(length, composed)
        )
    return _with_sizes(records, part) if any(name in wanted for name in _SIZES) else records


def judged_as_pages(layouts: pl.LazyFrame, part: Part) -> pl.LazyFrame:
    """A page that is composed from its regions is as suspicious and as hard as the worst of them, and of its layout."""
    verdict = "agreement", "difficulty"
    # In Polars 1.30, a group's `max` of an Enum is null.
    hardest = pl.col("difficulty").cast(pl.Enum(DIFFICULTIES)).sort().last().cast(pl.String)
    worst = pl.concat([layouts, part.transcripts()]).group_by("page_id").agg(pl.col("agreement").min(), hardest)
    return layouts.drop(verdict).join(worst, on="page_id", how="left").select(layouts.collect_schema().names())


def _side_length(first: int, second: int) -> pl.Expr:
    start, end = (pl.col("corners").list.get(at) for at in (first, second))
    across, down = (end.list.get(axis) - start.list.get(axis) for axis in (0, 1))
    return (across**2 + down**2).sqrt()


def _with_sizes(records: pl.LazyFrame, part: Part) -> pl.LazyFrame:
    x0, y0, x1, y1 = (pl.col("bbox").list.get(at).round() for at in range(4))
    is_turned = pl.col("rotation") % 180 != 0
    top, right, bottom, left = (_side_length(at, (at + 1) % 4).round() for at in range(4))
    crops = part.shaped_regions().select(
        "region_id",
        crop_width=pl.coalesce(pl.max_horizontal(top, bottom), pl.when(is_turned).then(y1 - y0), x1 - x0),
        crop_height=pl.coalesce(pl.max_horizontal(left, right), pl.when(is_turned).then(x1 - x0), y1 - y0),
    )
    pages = part.scan("pages").select("page_id", "width", "height")
    width, height = (pl.coalesce(f"crop_{side}", side) for side in ("width", "height"))
    return (
        records.join(crops, on="region_id", how="left")
        .join(pages, on="page_id", how="left")
        .with_columns(image_width=width, image_height=height, image_pixels=width * height)
    )
