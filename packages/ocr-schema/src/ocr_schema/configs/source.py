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
from ocr_schema.configs.fields import ConfigPath, Name, Section, TaskName, TaskNames, as_list, split_at_commas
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
    """Worker processes; by default, one for each available core."""
    max_in_flight: NonNegativeInt | None = None
    """Units handed out at once."""
    worker_chunksize: NonNegativeInt | None = None
    """Accepted with no effect: `shard_size` sets the size of a unit."""
    skip_completed: bool | None = None
    """Accepted with no effect: every export resumes."""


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
    """A letter, then letters, digits, `_`, `.` or `-`; other names break Hive readers."""
    adapter: str
    """One of those below, or a registered one. It may be the command's argument instead."""
    source_path: ConfigPath | None = None
    """The dataset's folder."""
    canonical_output: ConfigPath | None = Field(None, validation_alias=AliasChoices("canonical_output", "output_root"))
    """The store; by default `canonical` under the data root. `--canonical-root` wins over it."""
    export_tasks: TaskNames | None = None
    """By default, every task. `--tasks` wins over it."""
    shard_size: PositiveInt = 10_000
    """About how many regions make one unit of work and one part."""
    max_samples: PositiveInt | None = None
    """Take only the first so many: by name in a folder, and in the order of a data file."""
    skip_errors: bool = False
    """Leave malformed samples out, and list them in the manifest."""
    allow_unreadable_images: bool = False
    """Leave out and list the samples whose image is missing or may not be read, and no others."""
    checksums: bool = True
    """Record each page file's SHA-256, which means reading all of it. Without it, only headers are read."""
    benchmark: bool = False
    """Views keep a benchmark out of their train split."""
    corrections: Annotated[tuple[ConfigPath, ...], BeforeValidator(as_list)] = ()
    """The files of decisions that the page of `ocr-data audit` saved, the oldest first."""
    export: _Parallelism = _Parallelism()
    """Wins over the same keys at the top level."""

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
    """Holds a folder for each sample, or loose files."""
    batches: _Words = ()
    """Folders or archives under `mineru_root` that each hold samples, such as `batch*` or `*.zip`."""
    twin_folders: _TwinFolders = {}
    """As for other adapters: where the pages of each of the `batches` are."""
    mineru_subdir: str | None = None
    """Such as `vlm` or `hybrid_auto`; detected when unset. A wrong one is an error that lists those found."""
    source_image_root: ConfigPath | None = None
    """Where the pages are when there is no origin PDF; by default `source_path`."""
    image_extensions: _Extensions = _IMAGE_EXTENSIONS
    """Of page images. `.tiff`, `.bmp`, `.gif`, `.jp2` and `.ppm` can be added."""
    box_unit: Literal["fraction", "thousandth", "pixel", "point"] = "fraction"
    """Of the boxes in VLM model files, if another tool has rescaled them. MinerU writes fractions of the page."""
    exif_frame: Literal["upright", "stored"] | None = None
    """The frame of the boxes on a photo with an EXIF orientation, where the annotation does not tell."""


class ParseConfig(SourceConfig):
    """Labels from models, whose answers are compared if there are several."""

    adapter: Literal["parse"] = "parse"
    teachers: Annotated[tuple[ConfigPath, ...], BeforeValidator(as_list)] = ()
    """Each is an `--output` of `ocr-train parse`, or a root of MinerU's output. Of equals, the first wins. By default,
    `source_path` is the only one."""
    student: ConfigPath | None = None
    """The same for the model that will be trained. With it, each record has a `difficulty`."""
    source_image_root: ConfigPath | None = None
    """Where the folder that was parsed is now, if it has moved."""
    same_at: Annotated[float, Field(gt=0, le=1)] = 0.95
    """Two answers agree if the task's reward gives them this much."""
    same_layout_at: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The same for layouts, whose boxes never match as closely."""
    text_layer: bool = True
    """Count a PDF's own text as one more opinion on each text, where it is sound. It never becomes a label."""


class DatasetConfig(SourceConfig):
    """The keys of every adapter but `mineru` and `parse`."""

    data_file: tuple[Path | str, ...] = Field((), validate_default=True)
    """A file under `source_path`, or a list; `*` and `**` match names and folders. Or
    `hf://datasets/OWNER/NAME[@REVISION]/PATH`."""
    source_image_root: ConfigPath | None = None
    """Where to look for images first."""
    image_extensions: _Extensions = PAGE_EXTENSIONS
    """Of the files that are taken for pages. With this default, so is a HEIC or AVIF file that has no twin."""
    twin_folders: _TwinFolders = {}
    """For labels in files of their own: `{labels: images}` finds `a/labels/1.txt` its image in `a/images/`. `.`
    stands for no folder."""
    strip_image_prefix: str = ""
    """A start that is taken off the images' paths in a data file."""
    archives: bool = False
    """Look into the zip and tar files in the dataset's folders. One that a path names is always read."""
    ignore: _Words = ()
    """Files and folders under `source_path` that are not read. `*` and `**` match as in `data_file`."""
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    """Of text files that are not UTF-8 and have no byte order mark, such as `gbk` or `cp1252`."""
    document_pattern: re.Pattern[str] | None = None
    """Images whose paths give the same match, or first group, are one document, and so stay in one split."""
    splits: dict[Literal["train", "val", "test"], _Words] = {}
    """The dataset's own splits, where its names do not tell them: folders or patterns under `source_path`, or `.txt`
    files that list images."""
    labels_are: Annotated[tuple[LabelKind, ...], BeforeValidator(split_at_commas)] = ()
    """What a model should really write, though it looks like an annotation, such as `json` for key extraction."""
    characters: dict[Annotated[str, AfterValidator(_one_character)], str] = {}
    """What to write in labels for a character, as in `{U+EBA6: ſſ}`."""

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
    """A path, bytes, or a struct of `bytes` and `path`."""
    split: str | None = None
    """The dataset's own split."""


class _PairColumns(_Columns):
    label: str | None = None
    """The transcript. A table may be HTML, OTSL or Markdown."""
    rejected: str | None = None
    """A worse answer, for a `preference` view."""
    question: str | None = None
    """Makes the row a question, unless it has another task."""
    task: str | None = None
    """The row's task."""
    language: str | None = None
    """The row's language, which views can filter by."""
    page: str | None = None
    """The page of a PDF or a TIFF, from 1."""
    document: str | None = None
    """Rows that share it stay in one split."""


class _AnswerColumns(_Columns):
    question: str | None = None
    """The question's text."""
    answers: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    """One column of lists, or a list of columns."""


class PairsConfig(DatasetConfig):
    adapter: Literal["pairs"] = "pairs"
    task: TaskName | None = None
    """Of rows that state none. Unset, `.md` files and PDFs are pages, a lone table or display formula is that, and
    the rest is text."""
    columns: _PairColumns = _PairColumns()
    """Which column holds what. One that is not named here is found by its usual names."""
    label_extensions: _Extensions = (".md", ".txt", ".gt.txt")
    """Of the label files that lie beside their images, when there is no `data_file`."""
    dollar_maths: bool | None = None
    r"""True turns `$x$` into `\(x\)` and leaves `$5 to $6`. Unset, labels are left alone, with a warning if it
    matters."""
    quoted: bool = True
    """False for a CSV or TSV file in which a quotation mark is only ever text."""


class HybridMessageConfig(DatasetConfig):
    adapter: Literal["hybrid_message"] = "hybrid_message"
    shard_size: PositiveInt = 5_000
    """About how many records make one unit of work and one part."""
    prompts: dict[str, TaskName] = {}
    """The task of each prompt of your own. A prompt that is not known makes its record a question."""
    dollar_maths: bool | None = None
    """As for `pairs`."""
    image_materialization: Literal["copy", "source_reference"] = "source_reference"
    """`copy` copies the images into the store."""


class PubtableConfig(DatasetConfig):
    adapter: Literal["pubtable"] = "pubtable"
    data_dir: ConfigPath | None = None
    """The folder of its Parquet files."""


class UnirecConfig(DatasetConfig):
    adapter: Literal["unirec"] = "unirec"


class PubtabnetConfig(DatasetConfig):
    adapter: Literal["pubtabnet"] = "pubtabnet"


class OmnidocbenchConfig(DatasetConfig):
    adapter: Literal["omnidocbench"] = "omnidocbench"
    benchmark: bool = True
    """Views keep it out of their train split."""


class OlmocrBenchConfig(DatasetConfig):
    adapter: Literal["olmocr-bench"] = "olmocr-bench"
    benchmark: bool = True
    """Views keep it out of their train split."""


def _check_category(category: str) -> str:
    if category not in CATEGORIES:
        raise ValueError(f"unknown category {category!r}. {did_you_mean(category, CATEGORIES)}")
    return category


_Categories = dict[str, Annotated[str, AfterValidator(_check_category)]]


class CocoConfig(DatasetConfig):
    adapter: Literal["coco"] = "coco"
    categories: _Categories = {}
    """Our category for each of the file's names. PubLayNet's and DocLayNet's are known."""


class TranscriptionConfig(DatasetConfig):
    level: Literal["line", "region", "page"] = "line"
    """What one row shows. `region` also gives the layout, and a view can compose pages from it."""
    categories: _Categories = {}
    """Our category for each of the file's types of region. The usual ones are known."""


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
    """The key of a task's data that holds its image."""
    label: str | None = None
    """The name of the `TextArea` that holds the transcript."""


class LabelStudioConfig(DatasetConfig):
    adapter: Literal["label-studio"] = "label-studio"
    columns: _LabelStudioColumns = _LabelStudioColumns()
    """Needed only where a project has several images or text areas."""
    categories: _Categories = {}
    """Our category for each of the project's labels."""


class TeacherAnswersConfig(DatasetConfig):
    adapter: Literal["teacher-answers"] = "teacher-answers"
    columns: _AnswerColumns = _AnswerColumns()
    """As for `pairs`."""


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
