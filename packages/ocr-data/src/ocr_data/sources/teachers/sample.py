"""One document: read each reader's responses to it, and label its pages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ocr_data.errors import SampleError, UnreadableImageError
from ocr_data.sources.document import REGIONS_PER_PAGE, Document, Reject, flags_for
from ocr_data.sources.mineru.sample import MineruSample
from ocr_data.sources.teachers.page_labels import PageReadings
from ocr_data.sources.teachers.readings import Failed, Reading, reading_of_mineru, reading_of_record
from ocr_data.units.staging import file_stamp
from ocr_schema import StoreError
from ocr_schema.configs import ParseConfig
from ocr_schema.images import PageDecoder, PageImage, read_page_file
from ocr_schema.parsed import lines_with_offsets, page_in


class AnswerFile(NamedTuple):
    path: str
    sha256: str
    size_bytes: int
    pages: int
    """The last three are of the document that was read."""


class LeftOut(NamedTuple):
    sample_id: str
    path: str
    reason: str
    detail: str = ""

    def stamp(self) -> str:
        return self.reason + self.detail

    def estimate_regions(self) -> int:
        return 1

    def read(self) -> Document:
        if self.reason == "malformed":
            raise SampleError(self.detail)
        return Document(self.path, "parse", rejects=[Reject(self.reason, None, None, None, self.detail)])


@dataclass
class TeacherSample:
    config: ParseConfig
    sample_id: str
    page_file: str
    files: dict[int, AnswerFile | MineruSample] = field(default_factory=dict)
    """By reader: the teachers in order, and then the student. The first that was added is a teacher's `AnswerFile`."""

    def stamp(self) -> str:
        stamps = {
            at: file_stamp(one.path) if isinstance(one, AnswerFile) else one.stamp() for at, one in self.files.items()
        }
        return f"{file_stamp(self.page_file)}|{stamps}"

    def estimate_regions(self) -> int:
        return self._answer_files[0].pages * REGIONS_PER_PAGE

    def read(self) -> Document:
        images, num_teachers = self._images(), len(self.config.teachers) or 1
        readings = {at: self._readings(self.files[at], images) for at in sorted(self.files)}
        student = readings.pop(num_teachers, {})
        document = Document(self._answer_files[0].path, "parse")
        with PageDecoder() as decoder:
            for index, image in enumerate(images):
                given = [own[index] for own in readings.values() if index in own]
                sound = [one for one in given if isinstance(one, Reading)]
                if not any(one.markdown.strip() or one.has_read_regions for one in sound):
                    nothing = Failed("teacher_found_nothing", "")
                    reason, detail = next((one for one in given if isinstance(one, Failed)), nothing)
                    document.rejects.append(Reject(reason, None, index, None, detail))
                    continue
                one = student.get(index)
                learner = one if isinstance(one, Reading) else None
                if isinstance(one, Failed) and one.reason != "teacher_failed":
                    learner = Reading("")  # a loop is a wrong response, and a failed request is none
                document.repairs += flags_for(fewer_teachers=len(sound) < num_teachers)
                document.repairs += flags_for(not_read_by_student=self.config.student and not learner)
                text_layer = decoder.text_layer(image) if self.config.text_layer else None
                PageReadings(index, image, sound, learner, text_layer, self.config).add_to(document)
        return document

    @property
    def _answer_files(self) -> list[AnswerFile]:
        return [one for one in self.files.values() if isinstance(one, AnswerFile)]

    def _images(self) -> Sequence[PageImage]:
        try:
            images = read_page_file(self.page_file, checksums=self.config.checksums).pages
        except UnreadableImageError as error:
            raise UnreadableImageError(f"{error} If its folder has moved, name that in source_image_root.") from None
        for file in self._answer_files:
            checksum = images[0].checksum if images else ""
            is_same = checksum == f"sha256:{file.sha256}" or not checksum.startswith("sha256:")
            if not (images and is_same and images[0].size_bytes == file.size_bytes):
                raise SampleError(f"{file.path} was read from another file than {self.page_file}. Parse it again.")
            if file.pages != len(images):
                raise SampleError(
                    f"{file.path} is of {file.pages} pages, and {self.page_file} has {len(images)}. Parse it again."
                )
        return images

    def _readings(self, file: AnswerFile | MineruSample, images: Sequence[PageImage]) -> dict[int, Reading | Failed]:
        if isinstance(file, MineruSample):
            document = file.read()
            pages = document.pages if document else []
            return {page.page_index: reading_of_mineru(page) for page in pages}
        try:
            records = [page_in(line, Path(file.path)) for _, line in lines_with_offsets(Path(file.path))]
        except StoreError as error:
            raise SampleError(str(error)) from None
        if [record.page for record in records] != list(range(1, len(images) + 1)):
            raise SampleError(f"{file.path} does not list pages 1 to {len(images)}. Remove it, and parse again.")
        return {index: reading_of_record(record) for index, record in enumerate(records)}
