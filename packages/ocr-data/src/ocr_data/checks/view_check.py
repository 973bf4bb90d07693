"""Validate a view against everything that would stop VERL in the middle of a run."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ocr_data.canonical.part import parts_of
from ocr_data.checks.findings import Findings, check_for_strays, check_stored_file
from ocr_data.errors import SampleError, UnreadableImageError
from ocr_data.units.workers import Workers, map_units
from ocr_data.views.folders import locked_view, read_shard, shard_paths, sources_of
from ocr_rewards import Reward, RewardError
from ocr_schema import SPLITS, DataRoots, StoreError, View, ids, load_profile, tables
from ocr_schema.images import MAX_ASPECT_RATIO, ImageFinder, PageCut, RowImage, breaks_the_processor, open_image
from ocr_schema.manifests import StoredFile
from ocr_schema.profiles import IMAGE_PLACEHOLDER, MEDIA_TOKENS

logger = logging.getLogger(__name__)

_REMEDY = "Build the view again, with --overwrite."
_REMEDIES = {
    "missing_image": "Build the view again with --overwrite, or copy it here with `ocr-data sync`.",
    "bad_image": "Build the view again with --recut.",
    "bad_page": "Restore the page, or export its source and build the view again.",
    "aspect_ratio": "Set image_policy.filter.max_aspect_ratio, and build the view again.",
}


@dataclass(frozen=True)
class _Shard:
    view_root: Path
    split: str
    file: StoredFile
    schema: pa.Schema
    images: ImageFinder
    opens_files: bool
    max_aspect_ratio: float
    chat_tokens: tuple[str, ...]


def validate_view(
    view: str | Path,
    *,
    require_images: bool = True,
    image_root: Path | None = None,
    max_aspect_ratio: float = MAX_ASPECT_RATIO,
    allow_split_documents: bool = False,
    roots: DataRoots | None = None,
    workers: Workers | None = None,
) -> Findings:
    """Check every file, row and image of a view, and that no document is in two splits."""
    findings = Findings()
    with locked_view(view, roots) as opened:
        manifest = opened.manifest
        schema = tables.view_schema(manifest.stage, manifest.image_mode)
        images = ImageFinder(image_root or opened.image_root, opened.images.page_folders)
        tokens = MEDIA_TOKENS + (opened.profile or load_profile("default")).chat_tokens
        shards = [
            _Shard(opened.root, split, file, schema, images, require_images, max_aspect_ratio, tokens)
            for split, files in manifest.splits.items()
            for file in files
        ]
        hashes: list[tuple[Path, NDArray[np.uint64]]] = []
        documents_in = {split: set[str]() for split in SPLITS}
        results = map_units(workers or Workers(), _check_shard, shards, total=len(shards), step="check")
        for shard, (found, id_hashes, document_ids) in zip(shards, results, strict=True):
            findings.merge(found)
            hashes.append((opened.root / shard.file.path, id_hashes))
            documents_in[shard.split] |= document_ids
        _check_ids_are_unique(findings, hashes)
        if not allow_split_documents:
            _check_documents_stay_together(findings, opened, documents_in)
        if manifest.mixture:
            check_stored_file(findings, opened.root, manifest.mixture.order, None, _REMEDY)
        check_for_strays(findings, opened.root, SPLITS, (shard.file for shard in shards))
        if stale := opened.stale_sources():
            logger.warning("The view is stale: %s changed since it was built. Build it again.", ", ".join(stale))
        elif require_images and (file := next(_redrawn_files(opened), None)):
            logger.warning("The view is stale: this release draws %s as a viewer does. Build it again.", file)
    return findings


def _redrawn_files(view: View) -> Iterator[str]:
    """Find the pages that an earlier release drew wrongly for this view, such as a form without its values."""
    if "drawing" in view.manifest.codecs or not view.canonical_root:
        return
    used = set[str]()
    for path in shard_paths(view):
        with suppress(StoreError):  # a damaged one is a finding
            used.update(read_shard(path, pl.col("canonical_image_asset_id").unique()).to_series())
    for source in sources_of(view).values():
        for part in parts_of(source):
            with suppress(StoreError, OSError):  # `validate-canonical` reports a damaged part
                yield from part.redrawn_files(source.roots, used)


def _check_ids_are_unique(findings: Findings, hashes: list[tuple[Path, NDArray[np.uint64]]]) -> None:
    everything = np.concatenate([own for _, own in hashes])
    everything.sort()
    repeated = everything[1:][everything[1:] == everything[:-1]]
    if not len(repeated):
        return
    for path, own in hashes:
        rows = np.flatnonzero(np.isin(own, repeated))
        if len(rows):
            findings.add("duplicate_id", f"{path}, row {rows[0]}", _REMEDY, count=len(rows))


def _check_documents_stay_together(findings: Findings, view: View, documents_in: dict[str, set[str]]) -> None:
    remedy = _REMEDY
    if view.manifest.split_level != "document":
        remedy = "Set split_policy.level to document, or pass --allow-split-documents if this is meant."
    shared = [first & second for first, second in combinations(documents_in.values(), 2)]
    for document_id in set[str]().union(*shared):
        names = [split for split, own in documents_in.items() if document_id in own]
        findings.add("document_in_two_splits", f"{document_id} is in {' and '.join(names)}", remedy)


def _check_shard(shard: _Shard) -> tuple[Findings, NDArray[np.uint64], set[str]]:
    findings, hashes, document_ids = Findings(), list[int](), set[str]()
    path = shard.view_root / shard.file.path
    try:
        if check_stored_file(findings, shard.view_root, shard.file, shard.schema, _REMEDY):
            for batch in pq.ParquetFile(path).iter_batches(batch_size=256):
                for row in batch.to_pylist():
                    for kind, detail in (*_text_faults(row, shard), *_image_faults(row, shard)):
                        place = f"{path}, row {len(hashes)} ({row['id']})"
                        findings.add(kind, f"{place}: {detail}", _REMEDIES.get(kind, _REMEDY))
                    hashes.append(int(ids.short_hash(str(row["id"])), 16))
                    document_ids.add(row["document_id"])
            if not hashes:
                findings.add("empty_shard", str(path), _REMEDY)
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        findings.add("unreadable_file", f"{path}: {error}", _REMEDY)
    findings.rows = len(hashes)
    return findings, np.array(hashes, np.uint64), document_ids


def _text_faults(row: dict[str, Any], shard: _Shard) -> Iterator[tuple[str, str]]:
    label, prompt = row["label"] or "", row["prompt"] or []
    if missing := [column for column in ("id", "task", "data_source", "document_id", "extra_info") if not row[column]]:
        yield "missing_value", f"{', '.join(missing)} is empty"
    if row["split"] != shard.split:
        yield "wrong_split", f"its split is {row['split']!r}"
    if not label.strip() and row["task"] != "page":  # which may be blank, or have only checks
        yield "empty_label", "the label is empty"
    if tokens := [token for token in shard.chat_tokens if token in label]:
        yield "reserved_token", f"the label holds {tokens[0]}"
    if not prompt or not all(turn and turn["content"] for turn in prompt) or prompt[-1]["role"] != "user":
        yield "bad_prompt", "the prompt must end with a user turn, and no turn may be empty"
    else:
        text, num_images = "".join(turn["content"] for turn in prompt), len(row["images"] or [])
        if text.count(IMAGE_PLACEHOLDER) != num_images or any(token in text for token in MEDIA_TOKENS[1:]):
            yield "placeholder_count", f"the prompt {text[:80]!r} does not have one <image> for each of {num_images}"
    if "messages" in row and row["messages"] != [*prompt, {"role": "assistant", "content": label}]:
        yield "bad_messages", "messages must be the prompt, then the label as the assistant's turn"
    if "reward_model" in row:
        truth = (row["reward_model"] or {}).get("ground_truth")
        if truth is None or not (truth or row["task"] == "page"):
            yield "missing_value", "reward_model.ground_truth is empty"
    if "chosen" in row:
        pair = row["chosen"], row["rejected"]
        if None in pair or pair[0] == pair[1]:
            yield "bad_pair", "chosen and rejected must be two different responses"
        elif any(token in answer for answer in pair for token in shard.chat_tokens):
            yield "reserved_token", "chosen or rejected holds a media or chat token"
    try:
        Reward.parse((row["extra_info"] or {}).get("reward_profile") or "")
    except RewardError as error:
        yield "bad_reward", str(error)


def _image_faults(row: dict[str, Any], shard: _Shard) -> Iterator[tuple[str, str]]:
    images, sizes = row["images"] or [], row["image_sizes"] or []
    if len(images) != len(sizes) or not all(size and size["width"] and size["height"] for size in sizes):
        yield "bad_image", "image_sizes must give a size for each image"
        return
    for image, stated in zip(images, sizes, strict=True):
        size = stated["width"], stated["height"]
        if breaks_the_processor(size) or 0 < shard.max_aspect_ratio < max(size) / min(size):
            yield "aspect_ratio", f"the image is {size[0]} x {size[1]}"
        if not any((image or {}).get(key) for key in ("bytes", "image", "page")):
            yield "missing_image", "it has neither bytes nor a path"
            continue
        found = shard.images.find(image)
        if found.file is None or shard.opens_files:
            is_page = isinstance(found.source, PageCut)
            try:
                real = found.open().size if is_page else _verified_size(found)
                if real != size:
                    yield "bad_image", f"{found.name} is {real[0]} x {real[1]}, not {size[0]} x {size[1]}"
            except SampleError as error:
                kind = "missing_image" if isinstance(error, UnreadableImageError) else "bad_image"
                yield "bad_page" if is_page else kind, str(error)


def _verified_size(stored: RowImage) -> tuple[int, int]:
    with open_image(BytesIO(stored.read()), stored.name) as image:
        size = image.size
        if image.format == "PNG":
            image.verify()  # its checksums say as much as decoding would
        else:
            image.load()
    return size
