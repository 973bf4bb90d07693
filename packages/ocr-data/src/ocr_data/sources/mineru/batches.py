"""Several roots of MinerU's output as one source. Each is a folder or an archive."""

import os
from dataclasses import dataclass
from pathlib import Path

from ocr_data.sources.document import Document, Listing
from ocr_data.sources.files.access import archive_of, is_folder
from ocr_data.sources.files.embedded import EmbeddedImages
from ocr_data.sources.files.tree import matching
from ocr_data.sources.files.twins import twins_of
from ocr_data.sources.mineru.listing import MineruListing
from ocr_data.sources.mineru.sample import MineruSample
from ocr_data.sources.splits import split_of_folder
from ocr_schema import ConfigError
from ocr_schema.configs import MineruConfig
from ocr_schema.images import read_page_file


def has_batches(config: MineruConfig) -> bool:
    """An archive is a batch too, since its pages must be copied out."""
    roots = config.mineru_root, config.source_image_root, config.source_path
    return bool(config.batches) or any(archive_of(str(root)) for root in roots if root)


@dataclass
class BatchSample:
    sample_id: str
    batch: str
    own: MineruSample
    embedded: EmbeddedImages

    def stamp(self) -> str:
        return self.own.stamp()

    def estimate_regions(self) -> int:
        return self.own.estimate_regions()

    def read(self) -> Document | None:
        if not (document := self.own.read()):
            return None
        document.upstream_split = split_of_folder(self.batch)
        packed = document.pages[0].image.path if document.pages else None
        if packed and (copy := self.embedded.file_of(packed)) != packed:
            with open(copy, "rb") as file:
                os.fsync(file.fileno())
            images = read_page_file(copy, checksums=self.own.config.checksums).pages
            document.pages = [page._replace(image=images[page.page_index]) for page in document.pages]
        return document


class BatchListing(Listing):
    adapter_version = MineruListing.adapter_version

    def __init__(self, config: MineruConfig, embedded: EmbeddedImages) -> None:
        self._embedded, self.roots = embedded, {"annotations": config.mineru_root, "embedded": embedded.folder}
        if images := config.source_image_root or config.source_path:
            self.roots["images"] = images
        self._samples: dict[str, tuple[str, MineruListing, str]] = {}
        batches = _batches(config)
        # A batch in another batch's folder is no sample of that one, and neither is a folder of pages.
        pages = {batch: _pages_of(config, batch) for batch in batches}
        others = {
            folder
            for path in (*(config.mineru_root / name for name in batches), *pages.values())
            if path
            for folder in (path, *path.parents)
        }
        for batch in batches:
            keys = {"mineru_root": config.mineru_root / batch, "source_image_root": pages[batch]}
            listing = MineruListing(config.model_copy(update=keys))
            for name in listing.sample_ids:
                if config.mineru_root / batch / name not in others:
                    self._samples[os.path.normpath(f"{batch}/{name}")] = batch, listing, name
        self.sample_ids = sorted(self._samples)

    def sample(self, sample_id: str) -> BatchSample:
        batch, listing, name = self._samples[sample_id]
        return BatchSample(sample_id, batch, listing.sample(name), self._embedded)


def _batches(config: MineruConfig) -> list[str]:
    batches = []
    for pattern in config.batches or ["."]:
        if not (found := matching(str(config.mineru_root), pattern, of_folders=True)):
            raise ConfigError(f"There is no folder {config.mineru_root / pattern}. Correct mineru_root or batches.")
        batches += found
    return sorted(set(batches))


def _pages_of(config: MineruConfig, batch: str) -> Path | None:
    images = config.source_image_root
    twins = [config.mineru_root / twin for twin in twins_of(batch, config.twin_folders)]
    return next((folder for folder in twins + ([images / batch] if images else []) if is_folder(str(folder))), images)
