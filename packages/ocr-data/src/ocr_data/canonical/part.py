"""Read the tables of one part of a source. A table that the part lacks reads as empty."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import polars as pl

from ocr_schema import TASKS, Source, StoreError, tables
from ocr_schema.images import PAGES, PageDecoder, PageImage, needs_new_export, redrawn_pixels
from ocr_schema.tasks import CROP_TRANSCRIPTS

STORED_LABEL = pl.coalesce(pl.col("target").struct.field("text", "latex", "html"))
SUBJECT = pl.coalesce("page_id", "document_id").alias("subject")
"""What a record is about: its page or, for a question with no image, its document."""


@dataclass(frozen=True)
class Part:
    source_name: str
    part: str
    files: dict[str, Path]

    def scan(self, table: str) -> pl.LazyFrame:
        """Read a whole table, which is small, so as to check it against the hash in its name."""
        rows = self._stored(table)
        if table not in TASKS:
            return rows
        if "difficulties" not in self.files:
            return rows.with_columns(difficulty=pl.lit(None, pl.String))
        return rows.join(self._stored("difficulties"), on="record_id", how="left", maintain_order="left")

    def _stored(self, table: str) -> pl.LazyFrame:
        if table not in self.files:
            return pl.DataFrame(tables.canonical_schema(table).empty_table()).lazy()
        path = self.files[table]
        content = path.read_bytes()
        if not path.stem.endswith(sha256(content).hexdigest()[:8]):
            raise StoreError(f"{path} is damaged. Export {self.source_name} again, with --overwrite-partitions.")
        return pl.scan_parquet(content)

    def shaped_regions(self) -> pl.LazyFrame:
        """Return the regions with their `outline` and `corners`, which are null for an upright box."""
        regions = self.scan("regions")
        if "polygons" not in self.files:
            points = pl.lit(None, pl.List(pl.List(pl.Float64)))
            return regions.with_columns(outline=points, corners=points)
        return regions.join(self.scan("polygons"), on="region_id", how="left", maintain_order="left")

    def images(self, roots: dict[str, Path]) -> dict[str, PageImage]:
        """Return each page's image, by its asset id."""
        assets = self.scan("assets").select("asset_id", "root", *PageImage._fields).collect()
        return {id_: PageImage(f"{roots[root]}/{path}", *rest) for id_, root, path, *rest in assets.iter_rows()}

    def redrawn_files(self, roots: dict[str, Path], asset_ids: Container[str] | None = None) -> Iterator[str]:
        """Yield the file of each page that the first release drew otherwise than a viewer does."""
        with PageDecoder() as decoder:
            for asset_id, image in self.images(roots).items():
                if asset_ids is None or asset_id in asset_ids:
                    pixels = redrawn_pixels(image, decoder)
                    if (pixels is not None and pixels.any()) or needs_new_export(image):
                        yield image.path

    def page_references(self) -> dict[str, str]:
        """Return how a view that stores no crops names each page, by its asset id."""
        reference = pl.concat_str(pl.lit(f"{PAGES}/{self.source_name}"), "root", "path", separator="/")
        return dict(self.scan("assets").select("asset_id", reference).collect().iter_rows())

    def transcripts(self) -> pl.LazyFrame:
        """Return the records of all tasks that transcribe a crop."""
        return pl.concat([self.scan(task) for task in CROP_TRANSCRIPTS])

    def labelled_regions(self) -> pl.LazyFrame:
        """Return the regions in reading order, each with its transcript as `label`, if it has one."""
        labels = self.transcripts().select("region_id", "language", label=STORED_LABEL)
        return self.scan("regions").join(labels, on="region_id", how="left").sort("page_id", "reading_order")


def parts_of(source: Source) -> Iterator[Part]:
    for name, files in source.manifest.parts.items():
        paths = {table: source.canonical_root / file.path for table, file in files.items()}
        yield Part(source.manifest.source_name, name, paths)
