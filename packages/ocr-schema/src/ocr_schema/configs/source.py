"""Source configs: where annotated documents are, and how to export them."""

import posixpath
import re
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from ocr_schema.configs.closed_model import did_you_mean
from ocr_schema.configs.fields import ConfigPath, Name, Section, TaskName, TaskNames, as_list, known, split_at_commas
from ocr_schema.configs.loading import ConfigFile
from ocr_schema.errors import ConfigError
from ocr_schema.roots import DataRoots
from ocr_schema.vocabulary import CATEGORIES

_Extension = Annotated[str, AfterValidator(lambda written: "." + written.lstrip("*.").lower())]
_Extensions = Annotated[tuple[_Extension, ...], BeforeValidator(split_at_commas)]
_IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".webp")
PAGE_EXTENSIONS = (*_IMAGE_EXTENSIONS, ".tif", ".tiff", ".bmp", ".gif", ".jp2", ".ppm", ".pdf")
_Words = Annotated[tuple[str, ...], BeforeValidator(as_list)]
_Folder = Annotated[str, AfterValidator(posixpath.normpath)]
_TwinFolders = dict[_Folder, Annotated[tuple[_Folder, ...], BeforeValidator(as_list)]]
_Categories = dict[str, Annotated[str, known("category", CATEGORIES)]]
LabelKind = Literal["json", "xml", "coordinates", "rtf", "markup"]


def _check_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        raise ValueError(f"{name!r} is no encoding. Give one such as utf-8, gbk, shift_jis or cp1252.") from None
    return name


def _one_character(written: str) -> str:
    if re.fullmatch(r"U\+(?:10|[0-9A-F])?[0-9A-F]{4}", written, re.IGNORECASE):
        return chr(int(written.partition("+")[2], 16))
    if len(written) != 1:
        raise ValueError(f"{written!r} is not one character. Write the character, or its number, as in U+E8BF.")
    return written


class _Parallelism(Section):
    num_workers: PositiveInt | None = None
    """The number of worker processes. The default is one for each available core."""
    max_in_flight: NonNegativeInt | None = None
    """The most units of work that are handed to the workers at one time."""
    worker_chunksize: NonNegativeInt | None = None
    """This key is accepted and has no effect. `shard_size` sets the size of a unit of work."""
    skip_completed: bool | None = None
    """This key is accepted and has no effect, because every export resumes."""


class SourceConfig(_Parallelism):
    """The keys of every adapter."""

    note_keys = frozenset(
        {
            "annotation_format",
            "dataset_scale",
            "description",
            "documented_layout",
            "license",
            "notes",
            "original_source",
            "processing",
            "source_readme",
            "supported_tasks",
        }
    )

    dataset_name: Name
    """The source's name: a letter, then letters, digits, `_`, `.` or `-`. Other names would break Hive readers."""
    adapter: str
    """The adapter that reads the files: a built-in or a registered one. You may give it as the command's argument
    instead."""
    source_path: ConfigPath | None = None
    """The dataset's folder."""
    canonical_output: ConfigPath | None = Field(None, validation_alias=AliasChoices("canonical_output", "output_root"))
    """The canonical store to write to. The default is `canonical` under the data root. `--canonical-root` overrides
    it."""
    export_tasks: TaskNames | None = None
    """The tasks to export. The default is every task. `--tasks` overrides it."""
    shard_size: PositiveInt = 10_000
    """About how many regions make one unit of work, and so one Parquet file."""
    max_samples: PositiveInt | None = None
    """Export only this many samples: the first by name in a folder, or the first in a data file."""
    skip_errors: bool = False
    """Leave out malformed samples, and list them in the manifest. By default, one such sample stops the export."""
    allow_unreadable_images: bool = False
    """Leave out and list the samples whose image is missing or unreadable. Other errors still stop the export."""
    checksums: bool = True
    """Record the SHA-256 of each page file, which means reading all of the file. Without this, only headers are
    read."""
    benchmark: bool = False
    """Mark the source as a benchmark, which views keep out of their train split."""
    corrections: Annotated[tuple[ConfigPath, ...], BeforeValidator(as_list)] = ()
    """The files of decisions that you saved on the review page of `ocr-data audit`, the oldest first."""
    export: _Parallelism = _Parallelism()
    """The four worker keys may also stand in this section. Here they override the same keys at the top level."""

    def with_settings(self, **settings: object) -> Self:
        """Return a copy with the settings that are not None, checked like those in a file."""
        given = {key: value for key, value in settings.items() if value is not None}
        try:
            return self.model_validate(dict(self) | given)
        except ValidationError as error:
            first = error.errors()[0]
            raise ConfigError(
                f"{first['loc'][0] if first['loc'] else 'settings'}: {first['msg'].removeprefix('Value error, ')}"
            ) from None


class MineruConfig(SourceConfig):
    adapter: Literal["mineru"] = "mineru"
    mineru_root: ConfigPath
    """The folder of MinerU's output. It holds a folder for each sample, or loose files."""
    batches: _Words = ()
    """Folders or archives under `mineru_root` that each hold samples, such as `batch*` or `*.zip`."""
    twin_folders: _TwinFolders = {}
    """Where the pages of each of the `batches` are. `{labels: images}` pairs `a/labels/` with `a/images/`."""
    mineru_subdir: str | None = None
    """The subfolder of each sample to read, such as `vlm` or `hybrid_auto`. If it is not set, it is detected."""
    source_image_root: ConfigPath | None = None
    """Where the pages are when a sample has no origin PDF. The default is `source_path`."""
    image_extensions: _Extensions = _IMAGE_EXTENSIONS
    """The file extensions of page images. You can add `.tiff`, `.bmp`, `.gif`, `.jp2` and `.ppm`."""
    box_unit: Literal["fraction", "thousandth", "pixel", "point"] = "fraction"
    """The unit of the boxes in VLM model files. MinerU writes fractions of the page, so set this only if another tool
    has rescaled them."""
    exif_frame: Literal["upright", "stored"] | None = None
    """For a photo with an EXIF orientation: whether the boxes refer to the upright image or to the stored one. It is
    used where the annotation does not tell."""


class ParseConfig(SourceConfig):
    """Labels from models, whose responses are compared if there are several."""

    adapter: Literal["parse"] = "parse"
    teachers: Annotated[tuple[ConfigPath, ...], BeforeValidator(as_list)] = ()
    """The teachers' outputs. Each is an `--output` of `ocr-train parse`, or a folder of MinerU's output. In a tie, the
    first teacher wins. By default, `source_path` is the only teacher."""
    student: ConfigPath | None = None
    """The output of the model that will be trained, for the same documents. With it, each record gets a
    `difficulty`."""
    source_image_root: ConfigPath | None = None
    """The present place of the folder that was parsed, if it has moved."""
    same_at: Annotated[float, Field(gt=0, le=1)] = 0.95
    """Two responses agree if the task's reward scores one against the other at least this high."""
    same_layout_at: Annotated[float, Field(gt=0, le=1)] = 0.7
    """Two layouts agree at this score. It is lower than `same_at`, because boxes never match exactly."""
    text_layer: bool = True
    """Count a PDF's own text layer as one more vote on each text, if the layer is usable. It never becomes a label."""


class DatasetConfig(SourceConfig):
    """The keys of every adapter but `mineru` and `parse`."""

    data_file: tuple[Path | str, ...] = Field((), validate_default=True)
    """The file of labels under `source_path`, or a list of files. `*` and `**` match names and folders. It may also be
    `hf://datasets/OWNER/NAME[@REVISION]/PATH`."""
    source_image_root: ConfigPath | None = None
    """The folder in which images are looked for first."""
    image_extensions: _Extensions = PAGE_EXTENSIONS
    """The extensions of the files that count as pages. With the default list, a HEIC or AVIF file also counts, unless
    another image has the same name."""
    twin_folders: _TwinFolders = {}
    """Where the images are when each label is a file of its own. With `{labels: images}`, the image of `a/labels/1.txt`
    is in `a/images/`. `.` stands for no folder."""
    strip_image_prefix: str = ""
    """A prefix that is removed from the image paths in a data file."""
    archives: bool = False
    """Also read the zip and tar files in the dataset's folders. An archive that a path names is always read."""
    ignore: _Words = ()
    """Files and folders under `source_path` that are not read. `*` and `**` match as in `data_file`."""
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    """The encoding of text files that are not UTF-8 and have no byte order mark, such as `gbk` or `cp1252`."""
    document_pattern: re.Pattern[str] | None = None
    """A regular expression. Images whose paths give the same match, or the same first group, are one document, and so
    stay in one split."""
    splits: dict[Literal["train", "val", "test"], _Words] = {}
    """The dataset's own splits, if its file names do not show them. For each split, give folders or patterns under
    `source_path`, or `.txt` files that list images."""
    labels_are: Annotated[tuple[LabelKind, ...], BeforeValidator(split_at_commas)] = ()
    """Labels that look like annotations are normally dropped. Name their kind here if the model should really write
    them, such as `json` for key extraction."""
    characters: dict[Annotated[str, AfterValidator(_one_character)], str] = {}
    """Characters to replace in the labels, as in `{U+EBA6: ſſ}`."""

    @field_validator("data_file", mode="plain")
    @classmethod
    def _locate(cls, written: Any, info: ValidationInfo) -> tuple[Path | str, ...]:
        context = info.context or {"roots": DataRoots.from_environment(), "folder": Path.cwd()}
        folder = info.data.get("source_path") or context["folder"]
        files: list[Path | str] = []
        for file in as_list(written):
            if not isinstance(file, str | Path):
                raise ValueError("this is not a path. Put it in quotes.")
            if isinstance(file, Path):
                files.append(folder / file)
            else:
                files.append(file if file.startswith("hf://") else context["roots"].resolve(file, folder))
        return tuple(files)


class PluginConfig(DatasetConfig):
    """For an adapter that another package registers."""

    options: dict[str, JsonValue] = {}
    """The adapter's own settings."""


class _Columns(Section):
    """Which column holds what. One that is not named here is found by its usual names."""

    image: str | None = None
    """The column of images. It holds a path, bytes, or a struct of `bytes` and `path`."""
    split: str | None = None
    """The column that holds the dataset's own split."""


class _PairColumns(_Columns):
    label: str | None = None
    """The column of transcripts. A table may be HTML, OTSL or Markdown."""
    rejected: str | None = None
    """The column that holds a worse response, for a `preference` view."""
    question: str | None = None
    """The column of questions. A row with one gets the task `question`, unless it states another task."""
    task: str | None = None
    """The column that holds each row's task."""
    language: str | None = None
    """The column that holds each row's language, by which views can filter."""
    page: str | None = None
    """The column that holds the page number in a PDF or a TIFF, counted from 1."""
    document: str | None = None
    """The column of document names. Rows with the same name stay in one split."""


class _AnswerColumns(_Columns):
    question: str | None = None
    """The column of questions."""
    answers: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    """The teacher's responses: one column of lists, or a list of columns."""


class PairsConfig(DatasetConfig):
    adapter: Literal["pairs"] = "pairs"
    task: TaskName | None = None
    """The task of the rows that state none. If it is not set, `.md` files and PDFs are pages, a lone table or display
    formula is a table or a formula, and the rest is text."""
    columns: _PairColumns = _PairColumns()
    """The names of the data file's columns. A column that is not named here is found by its usual names."""
    label_extensions: _Extensions = (".md", ".txt", ".gt.txt")
    """The extensions of the label files that lie beside their images, when there is no `data_file`."""
    dollar_maths: bool | None = None
    r"""True converts `$x$` to `\(x\)`, and leaves prices such as `$5 to $6` alone. If it is not set, labels stay as
    they are, with a warning where that matters."""
    quoted: bool = True
    """Set this to false for a CSV or TSV file in which a quotation mark is always part of the text."""


class HybridMessageConfig(DatasetConfig):
    adapter: Literal["hybrid_message"] = "hybrid_message"
    shard_size: PositiveInt = 5_000
    """About how many records make one unit of work, and so one Parquet file."""
    prompts: dict[str, TaskName] = {}
    """The task of each of your own prompts. A record with an unknown prompt becomes a question."""
    dollar_maths: bool | None = None
    r"""True converts `$x$` to `\(x\)`, and leaves prices such as `$5 to $6` alone."""
    image_materialization: Literal["copy", "source_reference"] = "source_reference"
    """Whether the images are copied into the store, or stay where they are."""


class PubtableConfig(DatasetConfig):
    adapter: Literal["pubtable"] = "pubtable"
    data_dir: ConfigPath | None = None
    """The folder of the dataset's Parquet files."""


class UnirecConfig(DatasetConfig):
    adapter: Literal["unirec"] = "unirec"


class PubtabnetConfig(DatasetConfig):
    adapter: Literal["pubtabnet"] = "pubtabnet"


class OmnidocbenchConfig(DatasetConfig):
    adapter: Literal["omnidocbench"] = "omnidocbench"
    benchmark: bool = True
    """Views keep this benchmark out of their train split."""


class OlmocrBenchConfig(DatasetConfig):
    adapter: Literal["olmocr-bench"] = "olmocr-bench"
    benchmark: bool = True
    """Views keep this benchmark out of their train split."""


class CocoConfig(DatasetConfig):
    adapter: Literal["coco"] = "coco"
    categories: _Categories = {}
    """Our category for each category name in the file. The names of PubLayNet and DocLayNet are already known."""


class TranscriptionConfig(DatasetConfig):
    level: Literal["line", "region", "page"] = "line"
    """What one row shows. `region` also gives the layout, from which a view can compose pages."""
    categories: _Categories = {}
    """Our category for each type of region in the file. The usual types are already known."""


class AltoConfig(TranscriptionConfig):
    adapter: Literal["alto"] = "alto"


class PageXmlConfig(TranscriptionConfig):
    adapter: Literal["page-xml"] = "page-xml"


class HocrConfig(TranscriptionConfig):
    adapter: Literal["hocr"] = "hocr"


class PaddleocrConfig(DatasetConfig):
    adapter: Literal["paddleocr"] = "paddleocr"


class IcdarConfig(DatasetConfig):
    adapter: Literal["icdar"] = "icdar"


class DoclingConfig(DatasetConfig):
    adapter: Literal["docling"] = "docling"


class _LabelStudioColumns(Section):
    image: str | None = None
    """The key in a task's data that holds the image."""
    label: str | None = None
    """The name of the `TextArea` that holds the transcript."""


class LabelStudioConfig(DatasetConfig):
    adapter: Literal["label-studio"] = "label-studio"
    columns: _LabelStudioColumns = _LabelStudioColumns()
    """Which image and which text area to read. You need this only if the project has several."""
    categories: _Categories = {}
    """Our category for each of the project's labels."""


class TeacherAnswersConfig(DatasetConfig):
    adapter: Literal["teacher-answers"] = "teacher-answers"
    columns: _AnswerColumns = _AnswerColumns()
    """The names of the data file's columns. A column that is not named here is found by its usual names."""


ADAPTER_ENTRY_POINTS = "ocr_data.adapters"
CONFIG_TYPES: dict[str, type[SourceConfig]] = {
    "mineru": MineruConfig,
    "parse": ParseConfig,
    "pairs": PairsConfig,
    "hybrid_message": HybridMessageConfig,
    "pubtable": PubtableConfig,
    "unirec": UnirecConfig,
    "pubtabnet": PubtabnetConfig,
    "omnidocbench": OmnidocbenchConfig,
    "olmocr-bench": OlmocrBenchConfig,
    "coco": CocoConfig,
    "teacher-answers": TeacherAnswersConfig,
    "alto": AltoConfig,
    "page-xml": PageXmlConfig,
    "hocr": HocrConfig,
    "paddleocr": PaddleocrConfig,
    "icdar": IcdarConfig,
    "label-studio": LabelStudioConfig,
    "docling": DoclingConfig,
}


def config_type(adapter: str) -> type[SourceConfig]:
    if adapter in CONFIG_TYPES:
        return CONFIG_TYPES[adapter]
    if adapter in (installed := entry_points(group=ADAPTER_ENTRY_POINTS).names):
        return PluginConfig
    raise ConfigError(f"unknown adapter {adapter!r}. {did_you_mean(adapter, [*CONFIG_TYPES, *installed])}")


def load_source_config(path: Path, *, adapter: str | None = None, roots: DataRoots | None = None) -> SourceConfig:
    """Read a source config for `adapter`, or else for the adapter that the file names."""
    file = ConfigFile.read(path)
    written = file.values.get("adapter")
    if adapter and written and adapter != written:
        raise ConfigError(f"{path} says `adapter: {written}`, but {adapter} was asked for. Make the two agree.")
    if not (name := adapter or written):
        raise ConfigError(f"{path} names no adapter. Add a line such as `adapter: mineru`.")
    try:
        model = config_type(str(name))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return file.validate(model, roots, adapter=name)
