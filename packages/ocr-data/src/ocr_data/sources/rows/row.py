"""One row of a user's file, and how its columns are found."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec

from ocr_data.errors import DataError, SampleError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.example import Dropped, Example
from ocr_data.sources.image_finder import FoundImage
from ocr_schema import Task

Shape = TypeVar("Shape")
Side = Annotated[float, msgspec.Meta(ge=1, le=1e9)]
"""A page's width or height."""

USUAL_NAMES = {
    "image": (
        *("image", "images", "image_path", "img", "img_path", "pdf", "pdf_path"),
        *("file_name", "filename", "file", "path", "image_name", "img_name", "image_file"),
    ),
    "label": (
        *("text", "label", "chosen", "transcription", "transcript", "ground_truth", "gt", "markdown"),
        *("natural_text", "response", "answer", "latex", "formula", "html", "otsl"),
    ),
    "rejected": ("rejected",),
    "question": ("question", "problem", "prompt", "query"),
    "answers": ("answers", "responses", "completions", "generations", "outputs", "samples"),
    "task": ("task",),
    "split": ("split",),
    "language": ("language", "lang"),
    "page": ("page",),
    "document": ("document", "document_id", "doc_id"),
}


@dataclass(slots=True)
class Row:
    file: DataFile
    place: str
    values: dict[str, Any]
    fault: str | None = None
    has_header: bool = False
    """Every row has these columns, so a missing one is the fault of the file."""

    @property
    def name(self) -> str:
        return f"{self.file.name}, {self.place}"

    def example(self, task: Task, image: FoundImage | None, **fields: Any) -> Example:
        """Unless `fields` say otherwise, the image names the document and gives the flags."""
        source, name, flags = image or (None, None, ())
        fields = {"document": name or self.name, "flags": flags} | fields
        return Example(file=self.file.path, place=self.place, task=task, image=source, **fields)

    def dropped(self, reason: str, detail: object = "") -> Dropped:
        return Dropped(document=self.name, file=self.file.path, place=self.place, reason=reason, detail=str(detail))

    def column(self, role: str, chosen: str | None = None, *, required: bool = False) -> str | None:
        """Return the name of the column that the config chose for this role, or else of the usual one."""
        found = _matching(tuple(self.values), (chosen,) if chosen else USUAL_NAMES[role])
        if len(found) > 1 and role != "image":  # which often has its file name beside it
            raise DataError(
                f"{self.file.path}, {self.place}: both {found[0]!r} and {found[1]!r} could be the {role}. "
                f"Choose with `columns: {{{role}: NAME}}` in the source config."
            )
        if not found and (required or (chosen and self.has_header)):
            problem = (
                f"there is no {repr(chosen) if chosen else role} column among {list(self.values)!r:.300}. "
                f"Add it, or name it with `columns: {{{role}: NAME}}` in the source config."
            )
            raise DataError(f"{self.file.path}: {problem}") if self.has_header else SampleError(problem)
        return found[0] if found else None

    def get(self, role: str, chosen: str | None = None, *, required: bool = False) -> Any:
        name = self.column(role, chosen, required=required)
        return None if name is None else self.values[name]

    def text(self, role: str, chosen: str | None = None, *, required: bool = False) -> str | None:
        return as_text(self.get(role, chosen, required=required), role)

    def word(self, role: str, chosen: str | None = None) -> str | None:
        return (self.text(role, chosen) or "").strip() or None


def as_shape(values: dict[str, Any], shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(values, shape, strict=False)
    except msgspec.ValidationError as error:
        raise SampleError(f"{error}. Correct that entry.") from None


def as_text(value: object, role: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    # 1.50 would come back as 1.5.
    raise SampleError(f"the {role} is {value!r:.60}, which is not text. Write it as one string, in quotes.")


def is_header(cells: list[str]) -> bool:
    names = tuple(cell.strip().strip('"') for cell in cells)
    return len(names) > 1 and bool(_matching(names, USUAL_NAMES["image"]))


@lru_cache(maxsize=1024)
def _matching(columns: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    if len(names) == 1 and names[0] in columns:
        return [names[0]]
    return [column for name in names for column in columns if _plain(column) == _plain(name)]


def _plain(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())
