"""Make an adapter's stream of examples a list of samples that workers can take in any order."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ocr_data.errors import SampleError, printable
from ocr_data.sources.document import REGIONS_PER_PAGE, Document, Listing
from ocr_data.sources.example import Dropped, Entry, Example
from ocr_data.sources.example_document import make_document
from ocr_data.sources.files.embedded import EmbeddedImages
from ocr_data.sources.spool import Spool
from ocr_data.units.staging import file_stamp
from ocr_schema import ids
from ocr_schema.configs import DatasetConfig

_BYTES_PER_REGION = 1000
_ENTRIES_PER_REPORT = 1000
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Entry).decode


@dataclass
class ExampleSample:
    config: DatasetConfig
    sample_id: str
    packed: list[bytes]

    @cached_property
    def entries(self) -> list[Entry]:
        try:
            return list(map(_decode, self.packed))
        except msgspec.ValidationError as error:
            detail = f"{error}. Correct the {self.config.adapter} adapter."
            return [Dropped(document=self.sample_id, file=self.sample_id, reason="malformed", detail=detail)]

    def stamp(self) -> str:
        images = [entry.image for entry in self.entries if isinstance(entry, Example)]
        files = [file_stamp(image) for image in images if isinstance(image, str)]
        return "|".join([hashlib.sha256(b"".join(self.packed)).hexdigest(), *files])

    def estimate_regions(self) -> int:
        pages = sum(isinstance(entry, Example) and entry.task == "page" for entry in self.entries)
        return max(pages * REGIONS_PER_PAGE, sum(1 + len(entry) // _BYTES_PER_REGION for entry in self.packed))

    def read(self) -> Document:
        return make_document(self.entries, self.config)


class ExampleListing(Listing):
    adapter_version = 3

    def __init__(self, config: DatasetConfig, entries: Iterable[Entry], embedded: EmbeddedImages) -> None:
        self._config, self._embedded = config, embedded
        folders = {
            "embedded": embedded.folder,
            "images": config.source_image_root,
            "annotations": config.source_path,
            **{f"data_{at}": file.parent for at, file in enumerate(config.data_file) if isinstance(file, Path)},
            "absolute": Path("/"),
        }
        self._folders: dict[str, tuple[str, Path]] = {}
        for name, path in folders.items():
            if path:
                self._folders.setdefault(str(path).rstrip("/") + "/", (name, path))
        self.roots = {}
        placed = _pairs_together(map(self._placed, entries))
        self._spool = Spool(map(_pack, _first_documents(placed, config.max_samples)))
        self.sample_ids = list(self._spool)

    def sample(self, sample_id: str) -> ExampleSample:
        return ExampleSample(self._config, sample_id, self._spool[sample_id])

    def _placed(self, entry: Entry) -> Entry:
        entry = replace(entry, file=self._rooted(entry.file))
        if isinstance(entry, Example) and entry.image is not None:
            try:
                return replace(entry, image=self._rooted(self._embedded.file_of(entry.image)))
            except SampleError as error:
                return entry.dropped("malformed", error)
        return entry

    def _rooted(self, written: str) -> str:
        """Return the whole path, noting the folder that it will be stored relative to."""
        path = os.path.abspath(written)
        for prefix, (name, folder) in self._folders.items():
            if path.startswith(prefix):
                self.roots[name] = folder
                break
        return path


def reporting(entries: Iterable[Entry], on_progress: Callable[[str, int, int], None]) -> Iterator[Entry]:
    for done, entry in enumerate(entries):
        if done % _ENTRIES_PER_REPORT == 0:
            on_progress("read", done, 0)
        yield entry


def _pack(entry: Entry) -> tuple[str, bytes]:
    try:
        return entry.document, _encode(entry)
    except UnicodeEncodeError:
        detail = "A name or label is not valid Unicode. Rename the file, or correct the text."
    except (OverflowError, RecursionError):
        detail = "A value is too large. Correct it."
    name, file = printable(entry.document), printable(entry.file)
    return name, _encode(Dropped(document=name, file=file, place=entry.place, reason="malformed", detail=detail))


def _pairs_together(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Put the preference pairs of one image and question into one document, even if each row names its own."""
    documents: dict[str, str] = {}
    for entry in entries:
        if isinstance(entry, Example) and entry.rejected and entry.task != "layout":
            subject = ids.short_hash(ascii((entry.image, entry.page_index, entry.question, entry.task, entry.split)))
            yield replace(entry, document=documents.setdefault(subject, entry.document))
        else:
            yield entry


def _first_documents(entries: Iterable[Entry], limit: int | None) -> Iterator[Entry]:
    """Stop a trial early, at one document over its limit: that one shows that it is a trial."""
    seen: set[str] = set()
    for entry in entries:
        yield entry
        if limit and not (isinstance(entry, Dropped) and entry.reason in ("no_label", "no_image")):
            seen.add(entry.document)
            if len(seen) > limit:
                return
