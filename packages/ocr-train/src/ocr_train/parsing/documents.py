"""Find the documents among the inputs, and name what is written for each."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from ocr_schema import ConfigError
from ocr_schema.disk import list_folder
from ocr_train.inference.requests import seed_of
from ocr_train.parsing.result import Totals, printable

Benchmark = Literal["olmocr-bench", "omnidocbench"]

SUFFIXES = ".pdf .png .jpg .jpeg .tif .tiff .webp .bmp .gif .jp2 .ppm .pgm .pbm .avif .heic .heif".split()  # noqa: SIM905


class Document(NamedTuple):
    path: str
    name: str
    """Its path, relative to the input folder."""
    stem: str
    """The path of its output files, relative to the output folder and without their endings."""

    @property
    def key(self) -> str:
        return sha256(os.fsencode(self.stem)).hexdigest()[:32]


def find_documents(
    inputs: Sequence[Path], output: Path, benchmark: Benchmark | None, shard: str | None, totals: Totals
) -> list[Document]:
    number, shards = shard_numbers(shard)
    by_stem = defaultdict[str, list[Document]](list)
    for given in (Path(os.path.abspath(one.expanduser())) for one in inputs):  # noqa: PTH100 (links keep their names)
        if not given.exists():
            raise ConfigError(f"There is no file or folder {given}. Give PDFs, images, or folders of them.")
        if benchmark == "olmocr-bench" and (given / "pdfs").is_dir():
            given /= "pdfs"
        base = given if given.is_dir() else given.parent
        if benchmark == "olmocr-bench":
            base = next((folder for folder in (base, *base.parents) if folder.name == "pdfs"), base)
        paths = _files_in(given, {output.resolve()} - {given.resolve()}, totals) if given.is_dir() else [given]
        for path in paths:
            name = path.relative_to(base)
            # OmniDocBench's scorer drops four characters, whatever the ending is.
            stem = name.name[:-4] if benchmark == "omnidocbench" else str(name.with_suffix(""))
            if not any(path.samefile(other.path) for other in by_stem[stem] if path.exists()):
                by_stem[stem].append(Document(str(path), str(name), stem))
    if not by_stem:
        more = f" {totals.unreadable_files[0]}" if totals.unreadable_files else ""
        raise ConfigError(f"{', '.join(map(str, inputs))} holds no file that ends in {', '.join(SUFFIXES)}.{more}")
    # scan.pdf and scan.png keep their endings.
    named = [
        one._replace(stem=one.name) if own[1:] and not benchmark else one for own in by_stem.values() for one in own
    ]
    _refuse_equal_stems(named, benchmark)
    return [one for one in named if seed_of(printable(one.name)) % shards == number]


def shard_numbers(shard: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", "0/1" if shard is None else shard)
    if not match or int(match[1]) >= int(match[2]):
        raise ConfigError(f"--shard is {shard!r}. Write I/N, with I from 0 to N - 1: four jobs are 0/4 to 3/4.")
    return int(match[1]), int(match[2])


def _files_in(folder: Path, left_out: set[Path], totals: Totals) -> Iterator[Path]:
    real = folder.resolve()
    if real in left_out:  # the output, or a link that leads back
        return
    try:
        folders, files = list_folder(folder)
    except OSError as error:
        totals.unreadable_files.append(printable(f"Cannot list {folder}: {error.strerror}. Allow reading it."))
        return
    for name in sorted(files):
        suffix = PurePath(name).suffix.lower()
        if suffix in SUFFIXES:
            yield folder / name
        else:
            totals.other_files[printable(suffix)] += 1
    for name in sorted(folders):
        yield from _files_in(folder / name, left_out | {real}, totals)


def _refuse_equal_stems(documents: list[Document], benchmark: Benchmark | None) -> None:
    first: dict[str, Document] = {}
    for one in documents:
        other = first.setdefault(one.stem, one)
        if other is not one:
            remedy = "Leave one out" if benchmark else "Give a folder that holds both, or give each its own --output"
            raise ConfigError(printable(f"{other.path} and {one.path} would be written to the same file. {remedy}."))
