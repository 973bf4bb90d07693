"""Adapters. Each turns a source's files into documents, and knows nothing of the store's Parquet."""

from collections.abc import Callable

from ocr_data.sources.adapters import read_examples
from ocr_data.sources.document import Listing
from ocr_data.sources.example_listing import ExampleListing, reporting
from ocr_data.sources.files.embedded import EmbeddedImages
from ocr_data.sources.mineru.batches import BatchListing, has_batches
from ocr_data.sources.mineru.listing import MineruListing
from ocr_data.sources.teachers.listing import TeacherListing
from ocr_schema import ConfigError, SourceConfig
from ocr_schema.configs import DatasetConfig, MineruConfig, ParseConfig


def list_source(
    config: SourceConfig, embedded: EmbeddedImages, on_progress: Callable[[str, int, int], None] | None = None
) -> Listing:
    if isinstance(config, MineruConfig):
        return BatchListing(config, embedded) if has_batches(config) else MineruListing(config)
    if isinstance(config, ParseConfig):
        return TeacherListing(config)
    if isinstance(config, DatasetConfig):
        entries = read_examples(config)
        return ExampleListing(config, reporting(entries, on_progress) if on_progress else entries, embedded)
    raise ConfigError(f"This config has none of the keys of {config.adapter}. Read it with `load_source_config`.")
