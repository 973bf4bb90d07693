"""Put the images of one book into one document, by their names."""

import os
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ocr_data.sources.example import Entry, Example
from ocr_schema.configs import DatasetConfig


def by_pattern(config: DatasetConfig, name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the document that `document_pattern` finds in an image's name, or a flag if it finds none."""
    if not config.document_pattern:
        return None, ()
    found = config.document_pattern.search(name)
    document = found[min(1, found.re.groups)] if found else None
    return (document, ()) if document else (None, ("document_pattern_unmatched",))


def grouped(config: DatasetConfig, entries: Iterable[Entry]) -> Iterator[Entry]:
    """An entry with a page number already has its place in a document."""
    root = str(config.source_path or config.source_image_root or "/")
    for entry in entries:
        if isinstance(entry, Example) and isinstance(entry.image, str) and entry.page_index is None:
            document, flags = by_pattern(config, os.path.relpath(entry.image, root))
            yield replace(entry, document=document or entry.document, flags=entry.flags + flags)
        else:
            yield entry
