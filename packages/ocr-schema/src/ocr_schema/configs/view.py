"""View configs: which records a model trains on, and in what form."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ocr_schema.configs.fields import ConfigPath, Name, Section, TaskName, as_list, is_yaml_file, split_at_commas
from ocr_schema.configs.images import ImageTransform
from ocr_schema.configs.inheritance import laid_over
from ocr_schema.configs.loading import ConfigFile
from ocr_schema.configs.mixture import TaskMixture, bare_weights
from ocr_schema.configs.processing import Execution
from ocr_schema.configs.rows import RowFilter, SampleRule, ScoreFilter, SplitPolicy
from ocr_schema.errors import ConfigError
from ocr_schema.roots import DataRoots
from ocr_schema.vocabulary import ImageMode, Stage

logger = logging.getLogger(__name__)

_MAX_BASES = 16
_NOT_MERGED = {"extends", "name", "paths", "view_root", "canonical_root", "exclude"}


class _Paths(Section):
    canonical_root: ConfigPath | None = None
    """The canonical store to read. The default is `canonical` under the data root."""
    view_root: ConfigPath | None = None
    """The folder in which the view is built. The default is the YAML file's folder."""


class _Materialization(Section):
    mode: Literal["embedded", "source_reference", "nested_reference", "page_reference"] = "embedded"
    """`embedded` puts the crops into the Parquet files. `source_reference` and `nested_reference` both store paths into
    the shared crop store. `page_reference` stores no crops: each is cut from its page when the row is read."""


class _ImageFilter(Section):
    max_aspect_ratio: NonNegativeFloat = 0.0
    """Drop images whose long side is more than this many times the short one. 0 sets no limit of your own, but ratios
    over 200 are always dropped."""
    drop_blank: bool = True
    """Drop images of a single colour, on which no label can be read."""


class _ImagePolicy(Section):
    note_keys = frozenset({"image_source", "transform"})

    materialization: _Materialization = _Materialization()
    """Where the crops are stored."""
    filter: _ImageFilter = _ImageFilter()
    """Which images are dropped."""
    format: Literal["png", "jpeg"] = "png"
    """The file format of the crops. PNG is lossless. JPEG (quality 95) is a third of the size on scans, and larger on
    clean pages."""

    @model_validator(mode="before")
    @classmethod
    def _warn_of_idle_keys(cls, given: Any) -> Any:
        for key in sorted(cls.note_keys & set(given)) if isinstance(given, dict) else ():
            logger.warning("image_policy.%s has no effect. To change images, use image_transform.", key)
        return given


class _ShardPolicy(Section):
    rows_per_shard: PositiveInt | None = Field(None, validation_alias=AliasChoices("rows_per_shard", "shard_size"))
    """The most rows in one Parquet file."""
    max_shard_mb: PositiveInt = 512
    """The largest size of one Parquet file, in MB. A file may be smaller, because it never spans two units of work."""


class _RewardChoice(Section):
    weights: dict[str, PositiveFloat] = Field(min_length=1)
    """The weight of each reward, by its name. For a single reward, write just its name in the place of the whole
    mapping."""
    repetition_penalty: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of its score that a response loses if all of it is repetition."""


_Reward = Annotated[
    _RewardChoice,
    BeforeValidator(
        lambda written: {"weights": {written: 1}} if isinstance(written, str) else written,
        json_schema_input_type=str | _RewardChoice,
    ),
]


class _RewardProfile(Section):
    default: _Reward | None = None
    """The reward of each task that `by_task` does not name. If it is not set, a row gets the reward that fits its label
    format or its ground truth, or else edit similarity."""
    by_task: dict[TaskName, _Reward] = {}
    """For each task, its reward."""


class _TextOptions(Section):
    case_sensitive: bool = True
    """Whether `normalized_levenshtein_v1` tells upper case from lower case."""
    strip_whitespace: bool = True
    """Whether `normalized_levenshtein_v1` ignores whitespace at both ends of a text."""


class _RewardPayload(_TextOptions):
    default: _TextOptions = _TextOptions()
    """The options for all tasks. They override the same keys one level up."""
    by_task: dict[TaskName, _TextOptions] = {}
    """For each task, options that override `default`."""

    def options_for(self, task: TaskName) -> dict[str, bool]:
        options: dict[str, bool] = {}
        for layer in (self, self.default, self.by_task.get(task, _TextOptions())):
            options |= layer.model_dump(include=set(_TextOptions.model_fields), exclude_unset=True)
        return options


class ViewConfig(Section):
    note_keys = frozenset({"description", "notes", "lineage", "prompt_templates"})

    extends: ConfigPath | None = None
    """Another view's YAML file, from which this one inherits. `exclude` adds to that file's list."""
    name: Name | None = None
    """The view's name, which is part of each row's id. The default is the name of the view's folder."""
    stage: Stage = Field("sft", validation_alias=AliasChoices("stage", "training_stage"))
    """What the view is for: supervised fine-tuning, GRPO (`rlvr`), evaluation, or DPO (`preference`)."""
    model_family: str | None = None
    """The profile that your own profile file inherits from, unless that file has `extends`: `mineru2.5`, `olmocr` or
    `default`."""
    prompt_profile: str | None = None
    """The model's profile, as a name or a YAML file. The default is `model_family`, or else `default`."""
    paths: _Paths = _Paths()
    """Where the view reads and writes."""
    canonical_root: ConfigPath | None = None
    """A shorter way to write `paths.canonical_root`."""
    view_root: ConfigPath | None = None
    """A shorter way to write `paths.view_root`."""
    include: Annotated[tuple[RowFilter, ...], BeforeValidator(as_list), Field(min_length=1)]
    """The view takes the records that match any entry of this list."""
    exclude: Annotated[tuple[RowFilter, ...], BeforeValidator(as_list)] = ()
    """The view leaves out the records that match any entry of this list."""
    sample: Annotated[tuple[SampleRule, ...], BeforeValidator(as_list)] = ()
    """Rules that keep a random sample of the rows that they match. Each rule sees the rows that the rules before it
    kept."""
    scores: ScoreFilter | None = None
    """Hard-example mining: keep only the rows that a model still gets wrong, by the scores of its sampled responses."""
    score_file: ConfigPath | None = None
    """A scored Parquet file. Each record's mean score in it becomes the column `score`, which `where` can then use."""
    split_policy: SplitPolicy = SplitPolicy()
    """How the rows are divided into `train`, `val` and `test`."""
    decontaminate: Annotated[tuple[str, ...], BeforeValidator(split_at_commas)] = ()
    """Sources and views to keep out of this one. A page that overlaps any of them is dropped."""
    train_on_benchmarks: bool = False
    """Split a benchmark source like any other source. By default, all of it is held out."""
    task_mixture: Annotated[
        TaskMixture | None, BeforeValidator(bare_weights, json_schema_input_type=TaskMixture | dict[str, float])
    ] = None
    """The share of training that each task, source or group gets, whatever its size."""
    target_serialization: dict[TaskName, str] = {}
    """For each task, a label format that replaces the profile's."""
    image_policy: _ImagePolicy = _ImagePolicy()
    """How the images are stored and filtered."""
    image_transform: dict[TaskName, ImageTransform] = {}
    """For each task, a rule for resizing that replaces the profile's."""
    shard_policy: Annotated[
        _ShardPolicy,
        BeforeValidator(
            lambda written: {"shard_size": written} if isinstance(written, int) else written,
            json_schema_input_type=PositiveInt | _ShardPolicy,
        ),
    ] = Field(_ShardPolicy(), validation_alias=AliasChoices("shard_policy", "sharding", "shard_size"))
    """The size of the Parquet files. A plain number means `rows_per_shard`."""
    reward_profile: Annotated[
        _RewardProfile,
        BeforeValidator(
            lambda written: {"default": written} if isinstance(written, str) else written,
            json_schema_input_type=str | _RewardProfile,
        ),
    ] = _RewardProfile()
    """How responses are scored, in GRPO and in evaluation. A plain name means `default`."""
    reward_payload: _RewardPayload = _RewardPayload()
    """Options of the edit similarity reward."""
    execution: Execution = Execution()
    """How the work is run."""

    _file: Path | None = PrivateAttr(None)

    @property
    def file(self) -> Path | None:
        """The YAML file that this was read from."""
        return self._file

    @property
    def image_mode(self) -> ImageMode:
        mode = self.image_policy.materialization.mode
        return mode if mode in ("embedded", "page_reference") else "referenced"

    @model_validator(mode="before")
    @classmethod
    def _report_idle_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("prompt_templates"):
            logger.warning("prompt_templates has no effect. To change prompts, use prompt_profile.")
        return given

    @field_validator("exclude")
    @classmethod
    def _excludes_something(cls, rules: tuple[RowFilter, ...]) -> tuple[RowFilter, ...]:
        if RowFilter() in rules:
            raise ValueError("an empty entry would match every row. Give it a task, sources or where.")
        return rules

    @field_validator("decontaminate")
    @classmethod
    def _resolve_view_paths(cls, written: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        resolve = TypeAdapter(ConfigPath).validate_python
        return tuple(str(resolve(name, context=info.context)) if "/" in name else name for name in written)

    @field_validator("prompt_profile")
    @classmethod
    def _resolve_profile_file(cls, written: str | None, info: ValidationInfo) -> str | None:
        if written and is_yaml_file(written):
            return str(TypeAdapter(ConfigPath).validate_python(written, context=info.context))
        return written

    @property
    def rules(self) -> tuple[RowFilter, ...]:
        return (
            *self.include,
            *self.exclude,
            *self.sample,
            *(self.task_mixture.groups.values() if self.task_mixture else ()),
        )

    @model_validator(mode="after")
    def _scores_are_given(self) -> Self:
        if not self.score_file and any("score" in rule.where for rule in self.rules):
            raise ValueError("a condition names `score`. Add `score_file`, which `ocr-data score-predictions` writes.")
        return self

    @model_validator(mode="after")
    def _roots_are_given_once(self) -> Self:
        for key in ("canonical_root", "view_root"):
            if len({getattr(self, key), getattr(self.paths, key)} - {None}) > 1:
                raise ValueError(f"{key} and paths.{key} differ. Keep one.")
        return self


def load_view_config(path: Path, *, roots: DataRoots | None = None) -> ViewConfig:
    """Read a view config, with what it extends, its name and both of its `paths` filled in."""
    roots = roots or DataRoots.from_environment()
    config = _read_with_bases(Path(path), roots, ())
    view_root = _view_root(config, path)
    try:
        canonical_root = _canonical_root(config) or roots.canonical
        name = config.name or TypeAdapter(Name).validate_python(view_root.name)
    except ConfigError as error:
        raise ConfigError(f"{path}: paths.canonical_root: {error}") from None
    except ValueError:
        raise ConfigError(f"{path}: the folder {view_root.name!r} cannot name the view. Add a `name`.") from None
    paths = _Paths(canonical_root=canonical_root, view_root=view_root)
    config._file = Path(path).resolve()
    return config.model_copy(update={"name": name, "paths": paths, "canonical_root": None, "view_root": None})


def _canonical_root(config: ViewConfig) -> Path | None:
    return config.paths.canonical_root or config.canonical_root


def _view_root(config: ViewConfig, path: Path) -> Path:
    return config.paths.view_root or config.view_root or Path(path).resolve().parent


def _read_with_bases(path: Path, roots: DataRoots, descendants: tuple[Path, ...]) -> ViewConfig:
    if path.resolve() in descendants or len(descendants) > _MAX_BASES:
        raise ConfigError(f"{path}: `extends` goes in a circle, or through over {_MAX_BASES} files. Shorten it.")
    file = ConfigFile.read(path)
    if file.values.get("extends") is None:
        return file.validate(ViewConfig, roots)
    own = replace(file, values={"extends": file.values["extends"]}).validate(ViewConfig, roots, include=[{}])
    assert own.extends is not None
    if not own.extends.is_file():
        raise ConfigError(f"{path}: extends: {own.extends} is no file. Give the path of a view's YAML file.")
    base = _read_with_bases(own.extends, roots, (*descendants, path.resolve()))
    config = replace(file, values=laid_over(_inherited(base, file.values), file.values)).validate(ViewConfig, roots)
    # An ablation gets a folder beside its base's, so that it never replaces it.
    name = config.name or (path.resolve().parent.name if path.stem == "view" else path.stem)
    view_root = config.paths.view_root or config.view_root or _view_root(base, own.extends).parent / name
    paths = _Paths(canonical_root=_canonical_root(config) or _canonical_root(base), view_root=view_root)
    return config.model_copy(update={"extends": None, "paths": paths, "exclude": base.exclude + config.exclude})


def _inherited(base: ViewConfig, changes: dict[Any, Any]) -> ViewConfig:
    """Return the base without what is its alone, and without its ratios if its descendant gives any."""
    values = {key: getattr(base, key) for key in base.model_fields_set - _NOT_MERGED}
    ratios = {"train_ratio", "val_ratio", "test_ratio"}
    policy = changes.get("split_policy")
    if isinstance(policy, dict) and policy.keys() & ratios:
        kept = base.split_policy.model_dump(exclude_unset=True, exclude=ratios)
        values["split_policy"] = SplitPolicy.model_construct(**kept)
    return ViewConfig.model_construct(**values)
