"""Keep pages with the same image, or nearly the same text, on one side of the split."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ocr_data.canonical.part import SUBJECT
from ocr_data.units.workers import Workers, map_units
from ocr_data.views.dedup.clusters import components, equal_pairs, similar_pairs
from ocr_data.views.dedup.shingles import MIN_SHINGLES, SIGNATURE_LENGTH, page_keys, shingle_hashes, signature
from ocr_data.views.selection.records import Selection
from ocr_schema import SPLITS, ids
from ocr_schema.configs import SplitPolicy

logger = logging.getLogger(__name__)

_LARGE_GROUP = 100


def group_duplicates(selections: list[Selection], policy: SplitPolicy, workers: Workers) -> list[Selection]:
    """Give duplicates one split. Where some are held out by their source, drop the copies that are not."""
    by_ratio = {split for split, ratio in policy.ratios.items() if ratio}
    reachable = {split for own in selections for split in ({own.held_out_as} if own.held_out_as else by_ratio)}
    is_one_sided = len(reachable) == 1 and not policy.upstream
    if not selections or policy.duplicates == "ignore" or (policy.duplicates == "together" and is_one_sided):
        return selections
    pages = _duplicated_pages(selections, policy, workers)
    grouped = [replace(own, overlaps=dict(own.overlaps), shared_splits={}) for own in selections]
    # Sorted so that each group begins with its most held-out page.
    pages = pages.sort("fixed", "subject", descending=[True, False], nulls_last=True)
    pages = pages.with_columns(
        side=pl.col("fixed").first().over("group"), first=pl.col("subject").first().over("group")
    )
    leaks = pl.col("side").is_not_null() & pl.col("fixed").ne_missing(pl.col("side"))
    for at, subject, first, side in pages.filter(leaks).select("at", "subject", "first", "side").iter_rows():
        grouped[at].overlaps[subject, None] = "duplicate_across_splits", f"It repeats {first}, in {SPLITS[side]}."
    pages = pages.filter(~leaks)
    if policy.duplicates == "drop":
        # Two sources may annotate one image for different tasks, or ask different things about it.
        rows = pages.explode("tasks").with_columns(first=pl.col("subject").first().over("group", "tasks", "asked"))
        copies = rows.filter(pl.col("subject") != pl.col("first")).select("at", "subject", "tasks", "first")
        for at, subject, task, first in copies.iter_rows():
            grouped[at].overlaps[subject, task] = "duplicate", f"It repeats {first}."
        pages = rows.filter(pl.col("subject") == pl.col("first"))
    for at, key, leader in _leaders(pages.filter(pl.col("side").is_null()), policy).iter_rows():
        grouped[at].shared_splits[key] = policy.split_of(leader)
    return grouped


def _duplicated_pages(selections: list[Selection], policy: SplitPolicy, workers: Workers) -> pl.DataFrame:
    """Return the pages that have a duplicate, each with the number of its `group`."""
    jobs = ((at, selection, policy.upstream) for at, selection in enumerate(selections))
    parts = list(map_units(workers, _page_keys, jobs, total=len(selections), step="duplicates"))
    pages, signatures = pl.concat([keys for keys, _ in parts]), np.concatenate([own for _, own in parts])
    del parts
    near = np.flatnonzero(pages["is_long"].to_numpy())[similar_pairs(signatures, policy.similarity)]
    groups = components(len(pages), np.concatenate([equal_pairs(pages["content"].to_numpy()), near], axis=1))
    return pages.with_columns(group=groups).filter(pl.col("group").is_duplicated())


def _page_keys(job: tuple[int, Selection, bool]) -> tuple[pl.DataFrame, NDArray[np.uint16]]:
    """Return the keys of the part's pages, and the signatures of those that have `is_long` set."""
    at, selection, keeps_upstream = job
    fixed = pl.col("upstream_split") if keeps_upstream else pl.lit(None, pl.String)
    fixed = pl.coalesce(pl.lit(selection.held_out_as, pl.String), fixed).cast(pl.Enum(SPLITS)).to_physical()
    dropped = pl.Series([subject for subject, _ in selection.overlaps], dtype=pl.String)
    pages = (
        selection.records()
        .filter(pl.col("deselected").is_null() & ~SUBJECT.is_in(dropped.implode()))
        .with_columns(fixed=fixed, asked=pl.when(pl.col("page_id").is_not_null()).then("question"))
        .group_by(SUBJECT)
        .agg(
            pl.col("document_id", "fixed").first(),
            pl.col("asked").unique().sort().str.join("\n"),
            tasks=pl.col("task").unique().sort(),
        )
        .join(page_keys(selection), on="subject")
        .sort("subject")
        .collect()
    )
    shingles = [shingle_hashes([words]) for words in pages["words"]]
    contents = pages.select(pl.coalesce("image", "words")).to_series()
    keys = pages.drop("image", "words").with_columns(
        at=pl.lit(at, pl.Int32),
        content=pl.Series([int(ids.short_hash(content), 16) for content in contents], dtype=pl.UInt64),
        is_long=pl.Series([len(own) >= MIN_SHINGLES for own in shingles], dtype=pl.Boolean),
    )
    signatures = np.array([signature(own) for own in shingles if len(own) >= MIN_SHINGLES], np.uint16)
    return keys, signatures.reshape(-1, SIGNATURE_LENGTH)


def _leaders(pages: pl.DataFrame, policy: SplitPolicy) -> pl.DataFrame:
    """Join the documents or pages that share a group, and give each the lowest id among them as its leader."""
    pages = pages.with_columns(key=pl.col("document_id" if policy.level == "document" else "subject"))
    pages = pages.filter(pl.col("subject").n_unique().over("group") > 1)
    keys = pages.select("at", "key").unique().sort("key")
    number = pl.col("key").rank("dense").cast(pl.Int64) - 1
    pairs = pages.with_columns(number=number).select("number", first=pl.col("number").min().over("group"))
    leaders = components(len(keys), pairs.to_numpy().T)
    if (largest := np.bincount(leaders).max(initial=0)) >= _LARGE_GROUP:
        logger.warning(
            "%s %ss go to one split, being linked by duplicate pages such as a shared cover. One is %s. "
            "To part them, set split_policy.duplicates to drop.",
            f"{largest:,}",
            policy.level,
            keys["key"][int(np.bincount(leaders).argmax())],
        )
    return keys.with_columns(leader=keys["key"].gather(leaders))
