"""One MinerU sample: which of its files to read, and where its pages are."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ocr_data.errors import SampleError
from ocr_data.sources.document import Document
from ocr_data.sources.files.access import is_file, is_folder, list_folder, size_of, stamp
from ocr_data.sources.mineru.assemble import SampleFiles, assemble
from ocr_data.sources.mineru.file_names import Role, parse_file_name
from ocr_data.sources.mineru.page_files import Match, PageFolder
from ocr_schema.configs import MineruConfig

_ANNOTATION_BYTES_PER_REGION = 500


class _Folder:
    """One listing of a folder."""

    def __init__(self, path: str, files: Iterable[str] | None = None) -> None:
        self.path = path
        self.subfolders, self.files = list_folder(path) if files is None else ([], list(files))
        self.annotations: dict[Role, list[str]] = {}
        for name in self.files:
            if parsed := parse_file_name(name):
                self.annotations.setdefault(parsed.role, []).append(name)
        self.is_minerus = any(role != Role.UNNAMED for role in self.annotations)

    def only(self, role: Role) -> str:
        names = self.annotations[role]
        if len(names) > 1:
            raise SampleError(f"{self.path} holds both {' and '.join(sorted(names)[:2])}. Keep one for a sample.")
        return f"{self.path}/{names[0]}"


@dataclass
class MineruSample:
    config: MineruConfig
    sample_id: str
    loose_files: tuple[str, ...]
    """Its files in the root itself."""
    has_folder: bool
    page_file_elsewhere: Match

    def stamp(self) -> str:
        files = self._files
        if not isinstance(files, SampleFiles):
            return str(files)
        return "|".join([stamp(path) for path in (files.annotation, files.middle, *files.page_file.paths) if path])

    def estimate_regions(self) -> int:
        if isinstance(self._files, SampleFiles) and is_file(self._files.annotation):
            return size_of(self._files.annotation) // _ANNOTATION_BYTES_PER_REGION
        return 1

    def read(self) -> Document | None:
        if isinstance(self._files, SampleError):
            raise self._files
        return assemble(self.sample_id, self._files, self.config) if self._files else None

    @cached_property
    def _files(self) -> SampleFiles | SampleError | None:
        try:
            return self._find_files()
        except SampleError as error:
            return error
        except OSError as error:
            return SampleError(f"Cannot list {error.filename}: {error.strerror}. Restore it, or allow reading.")

    def _find_files(self) -> SampleFiles | None:
        loose = _Folder(str(self.config.mineru_root), self.loose_files)
        if not self.has_folder:
            return self._choose_files(loose, loose)
        own = _Folder(f"{loose.path}/{self.sample_id}")
        if self.sample_id == "images" and not (own.annotations or own.subfolders or loose.is_minerus):
            return None  # MinerU's own crops, in a root that is one sample's folder
        try:
            output = self._output_folder(own)
        except SampleError:
            if loose.is_minerus:
                return self._choose_files(loose, loose)
            raise
        if loose.is_minerus:
            raise SampleError(f"Both {output.path} and {loose.only(min(loose.annotations))} are this sample. Keep one.")
        return self._choose_files(output, own)

    def _output_folder(self, own: _Folder) -> _Folder:
        if not (wanted := self.config.mineru_subdir):
            found = [own] if own.is_minerus else [own, *[_Folder(f"{own.path}/{name}") for name in own.subfolders]]
        elif wanted in own.subfolders or is_folder(f"{own.path}/{wanted}"):
            found = [_Folder(f"{own.path}/{wanted}")]
        else:
            raise SampleError(
                f"{own.path} has no folder {wanted!r}. Its folders: {', '.join(sorted(own.subfolders)) or '(none)'}. "
                "Correct mineru_subdir, or remove it to have it detected."
            )
        chosen = [folder for folder in found if folder.is_minerus] or [folder for folder in found if folder.annotations]
        if len(chosen) > 1:
            names = ", ".join(sorted(os.path.basename(folder.path) for folder in chosen)[:10])
            raise SampleError(f"{own.path} holds several outputs: {names}. Choose one with mineru_subdir.")
        if not chosen:
            raise SampleError(
                f"{found[0].path} holds no model or middle file. If it is a folder of samples, point mineru_root "
                "at it; otherwise run MinerU on this document again."
            )
        return chosen[0]

    def _choose_files(self, output: _Folder, own: _Folder) -> SampleFiles:
        role = min(output.annotations)
        middle = output.only(Role.MIDDLE) if role == Role.MODEL and Role.MIDDLE in output.annotations else None
        origins = [f"{output.path}/{name}" for name in output.files if name.endswith("origin.pdf")]
        annotation = output.only(role)
        if role != Role.UNNAMED and (origins or not output.annotations[role][0].startswith(f"{self.sample_id}_model.")):
            self._check_names_agree(annotation, origins)
        if origins:
            page_file = Match(tuple(sorted(origins)))
        else:
            page_file = self._beside(output) or self._beside(own) or self.page_file_elsewhere
        may_be_stray = role == Role.UNNAMED and not self.has_folder
        return SampleFiles(annotation, middle, page_file, bool(origins), may_be_stray)

    def _check_names_agree(self, annotation: str, origins: list[str]) -> None:
        """Refuse an annotation that is named after another document than the page it would be laid on."""
        parsed = parse_file_name(os.path.basename(annotation))
        page_name = os.path.basename(origins[0])[: -len("_origin.pdf")] if origins else self.sample_id
        if parsed and parsed.stem and page_name and not page_name.startswith(parsed.stem):
            raise SampleError(
                f"{annotation} is named after {parsed.stem!r}, but its pages after {page_name!r}. Rename one."
            )

    def _beside(self, folder: _Folder) -> Match | None:
        if len(folder.files) == len(folder.annotations):
            return None
        match = PageFolder(folder.path, folder.files, self.config.image_extensions, samples=()).named(self.sample_id)
        return match if match.paths else None
