"""Adapters. Each turns a source's files into documents, and knows nothing of the store's Parquet."""

from collections.abc import Callable
from pathlib import Path

from ocr_data.sources.adapters import read_examples
from ocr_data.sources.document import Listing
from ocr_data.sources.example_listing import ExampleListing, reporting
from ocr_data.sources.mineru.listing import MineruListing
from ocr_data.sources.teachers.listing import TeacherListing
from ocr_schema import ConfigError, SourceConfig
from ocr_schema.configs.source import DatasetConfig, MineruConfig, ParseConfig


def list_source(
    config: SourceConfig, embedded_images: Path, on_progress: Callable[[str, int, int], None] | None = None
) -> Listing:
    """List a source's samples. Images that its files hold as bytes are written to `embedded_images`."""
    if isinstance(config, MineruConfig):
        return MineruListing(config)
    if isinstance(config, ParseConfig):
        return TeacherListing(config)
    if isinstance(config, DatasetConfig):
        entries = read_examples(config)
        return ExampleListing(config, reporting(entries, on_progress) if on_progress else entries, embedded_images)
    raise ConfigError(f"This config has none of the keys of {config.adapter}. Read it with `load_source_config`.")
