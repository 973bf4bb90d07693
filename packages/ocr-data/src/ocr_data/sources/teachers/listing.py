"""List the documents that the teachers have read, each with every reader's file of it."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath

from ocr_data.sources.document import Listing
from ocr_data.sources.mineru.listing import MineruListing
from ocr_data.sources.teachers.sample import AnswerFile, LeftOut, TeacherSample
from ocr_schema import ConfigError, StoreError
from ocr_schema.configs import MineruConfig, ParseConfig
from ocr_schema.disk import list_folder
from ocr_schema.parsed import BENCHMARK_RECORDS, SUFFIX, WORK, DocumentRecord
from ocr_schema.stored import Teacher


class TeacherListing(Listing):
    adapter_version = 1

    def __init__(self, config: ParseConfig) -> None:
        folders = config.teachers or tuple(filter(None, [config.source_path]))
        if len({folder.resolve() for folder in folders}) < max(1, len(folders)):
            raise ConfigError("Under `teachers`, name each --output of `ocr-train parse` once.")
        self._config, self._num_teachers = config, len(folders)
        self._samples: dict[str, TeacherSample] = {}
        self._by_content: dict[str, list[TeacherSample]] = {}
        self._left_out: dict[str, LeftOut] = {}
        teachers: list[list[Teacher]] = [[] for _ in folders]
        readers = list(enumerate([*folders, *filter(None, [config.student])]))
        parsed = [(at, folder) for at, folder in readers if _is_output(folder)]
        if not any(at < len(folders) for at, _ in parsed):
            raise ConfigError(f"{folders[0]} holds no *{SUFFIX} file. Give an --output of `ocr-train parse`.")
        for at, folder in parsed:
            for teacher in self._add_output(at, folder):
                if at < len(folders) and teacher not in teachers[at]:
                    teachers[at].append(teacher)
        for at, folder in (reader for reader in readers if reader not in parsed):
            self._add_mineru(at, folder)
            if at < len(folders):
                teachers[at].append(Teacher(model=f"MinerU, in {folder.name}"))
        self.teachers = tuple(teacher for own in teachers for teacher in own)
        self.sample_ids = sorted(self._samples.keys() | self._left_out.keys())
        self.roots = {f"teacher_{at}": folder for at, folder in enumerate(folders)} | self._page_roots()

    def sample(self, sample_id: str) -> TeacherSample | LeftOut:
        return self._samples.get(sample_id) or self._left_out[sample_id]

    def _add_output(self, reader: int, folder: Path) -> Iterator[Teacher]:
        is_teacher = reader < self._num_teachers
        for path in (*_records_in(folder), *_records_in(folder / BENCHMARK_RECORDS)):
            try:
                head = DocumentRecord.read(path)
            except StoreError as error:
                self._left_out[str(path)] = LeftOut(str(path), str(path), "malformed", str(error))
                continue
            sample = self._sample_of(head, reader)
            if sample is None and is_teacher:
                sample = self._samples[head.source] = TeacherSample(self._config, head.source, self._page_file(head))
                self._by_content.setdefault(head.sha256, []).append(sample)
            if sample:
                sample.files[reader] = AnswerFile(str(path), head.sha256, head.size_bytes, head.pages)
            reading = head.reading
            yield Teacher(
                model=head.model_name, identity=reading.model, prompts=head.prompts, saw_pdf_text=reading.pdf_text
            )
        for path in sorted((folder / WORK).glob("*.jsonl")) if is_teacher else ():
            try:
                name = DocumentRecord.read(path).source
            except (StoreError, FileNotFoundError):
                continue  # a run is writing it, or has just finished it
            self._left_out[name] = LeftOut(name, str(path), "unfinished_document", f"{folder} has only part of it.")

    def _sample_of(self, head: DocumentRecord, reader: int) -> TeacherSample | None:
        """A reader may have been given another folder, and so know the same file by another name."""
        same = [sample for sample in self._by_content.get(head.sha256, ()) if reader not in sample.files]
        named = self._samples.get(head.source)
        return next(iter([sample for sample in same if sample is named] or same), named)

    def _page_file(self, head: DocumentRecord) -> str:
        root = self._config.source_image_root
        return os.path.normpath(root / head.source) if root else head.path

    def _add_mineru(self, reader: int, folder: Path) -> None:
        """MinerU names a sample after its file, without the folder."""
        by_stem: dict[str, list[TeacherSample]] = {}
        for sample in self._samples.values():
            by_stem.setdefault(PurePath(sample.sample_id).stem, []).append(sample)
        listing = MineruListing(MineruConfig(dataset_name=self._config.dataset_name, mineru_root=folder))
        for name in listing.sample_ids:
            match by_stem.get(name, []):
                case [sample]:
                    sample.files[reader] = listing.sample(name, sample.page_file)
                case []:
                    self._left_out[f"{folder}/{name}"] = LeftOut(f"{folder}/{name}", str(folder), "no_parsed_document")
                case [first, second, *_]:
                    detail = f"It may be of {first.sample_id} or of {second.sample_id}. Rename one of them."
                    self._left_out[f"{folder}/{name}"] = LeftOut(f"{folder}/{name}", str(folder), "malformed", detail)
        if not any(reader in sample.files for sample in self._samples.values()):
            raise ConfigError(
                f"{folder} holds no *{SUFFIX} file, and no MinerU sample that is named after a parsed document. "
                "Give an --output of `ocr-train parse`, or MinerU's output for the same files."
            )

    def _page_roots(self) -> dict[str, Path]:
        given = Counter(sample.page_file.removesuffix(name) for name, sample in self._samples.items())
        folder = next((path for path, _ in given.most_common(1) if path.endswith("/")), "/")
        return {"images": Path(folder)} | ({"absolute": Path("/")} if list(given) != [folder] else {})


def _is_output(folder: Path) -> bool:
    if not folder.is_dir():
        raise ConfigError(f"There is no folder {folder}. Correct it in the source config.")
    return (folder / WORK).is_dir() or any(_records_in(folder))


def _records_in(folder: Path) -> Iterator[Path]:
    folders, files = list_folder(folder) if folder.is_dir() else ([], [])
    yield from (folder / name for name in sorted(files) if name.endswith(SUFFIX))
    for name in sorted(folders):
        if not (folder / name).is_symlink():
            yield from _records_in(folder / name)
