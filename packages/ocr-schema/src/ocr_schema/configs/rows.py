"""The parts of a view config that choose rows and split them."""

import math
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    WithJsonSchema,
    model_validator,
)

from ocr_schema import ids
from ocr_schema.configs.closed_model import ClosedModel, did_you_mean, key_error
from ocr_schema.configs.fields import ConfigPath, Level, Names, Section, TaskNames, as_list, known
from ocr_schema.tasks import TASKS
from ocr_schema.vocabulary import CATEGORIES, DIFFICULTIES, SPLITS

NUMBER_COLUMNS = ("agreement", "score", "label_length", "image_width", "image_height", "image_pixels")
FILTER_COLUMNS = (
    "record_id",
    "task",
    "source_name",
    "document_id",
    "source_document_id",
    "page_id",
    "region_id",
    "category",
    "subcategory",
    "source_type",
    "language",
    "quality_flags",
    "upstream_split",
    "difficulty",
    *NUMBER_COLUMNS,
)

_Values = Annotated[tuple[str | None, ...], BeforeValidator(as_list)]
_Ratio = Annotated[float, Field(ge=0, le=1)]
_Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Condition(ClosedModel):
    """What one column must satisfy. Values are compared as they are, and never parsed."""

    model_config = ConfigDict(validate_by_name=True)

    one_of: _Values | None = Field(None, validation_alias="in", serialization_alias="in")
    """The column must have one of these values."""
    not_in: _Values | None = None
    """The column must have none of these values."""
    contains: Annotated[tuple[str, ...], BeforeValidator(as_list)] | None = None
    """One of these strings must be inside the column's text, or among its flags."""
    not_contains: Annotated[tuple[str, ...], BeforeValidator(as_list)] | None = None
    """None of these strings may be inside the column's text, or among its flags."""
    at_least: _Bound | None = None
    """The lowest allowed value of a numeric column. A row with no value does not match."""
    at_most: _Bound | None = None
    """The highest allowed value of a numeric column. A row with no value does not match."""

    @model_validator(mode="after")
    def _has_an_operator(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError("give a value, or one of `in`, `not_in`, `contains` and `not_contains`.")
        return self


def _plain_value_as_condition(written: Any) -> Any:
    return written if isinstance(written, dict | Condition) else {"in": as_list(written)}


def _refuse_bare_numbers(where: Any) -> Any:
    for column in NUMBER_COLUMNS if isinstance(where, dict) else ():
        value = where.get(column)
        if isinstance(value, int | float):
            raise key_error(column, f"give a bound, such as {{at_least: {value}}} or {{at_most: {value}}}.")
    return where


def _check_closed_columns(where: dict[str, Condition]) -> dict[str, Condition]:
    """A misspelt value would match nothing, and so void an ablation without a word."""
    for column, written in where.items():
        for operator, value in written.model_dump(exclude_none=True).items():
            if (column in NUMBER_COLUMNS) != (operator in ("at_least", "at_most")):
                numbers = ", ".join(NUMBER_COLUMNS)
                raise key_error(column, f"`at_least` and `at_most` go with {numbers}, which take nothing else.")
            if column in ("agreement", "score") and value > 1:
                raise key_error(column, f"{column} goes from 0 to 1, and {operator} is {value:g}. Write a share.")
    closed = {"task": TASKS, "category": tuple(CATEGORIES), "upstream_split": SPLITS, "difficulty": DIFFICULTIES}
    for column, choices in closed.items():
        condition = where.get(column)
        for value in (*(condition.one_of or ()), *(condition.not_in or ())) if condition else ():
            if value is not None and value not in choices:
                other = " A source's own types are in source_type." if column == "category" else ""
                raise key_error(column, f"there is no {column} {value!r}. {did_you_mean(value, choices)}{other}")
    return where


_Column = Annotated[str, known("column", FILTER_COLUMNS)]
_Condition = Annotated[
    Condition, BeforeValidator(_plain_value_as_condition, json_schema_input_type=Condition | _Values)
]
Where = Annotated[
    dict[_Column, _Condition], BeforeValidator(_refuse_bare_numbers), AfterValidator(_check_closed_columns)
]


class RowFilter(Section):
    """The rows of some tasks and sources that meet every condition. A part left out matches all rows."""

    tasks: TaskNames | None = Field(None, validation_alias=AliasChoices("tasks", "task"))
    """The tasks that match. If it is not set, all tasks match."""
    sources: Names | None = Field(None, validation_alias=AliasChoices("sources", "source"))
    """The names of the sources that match. If it is not set, all sources match."""
    where: Where = {}
    """For each column: a value, a list of values, or conditions. A row must satisfy all of them."""

    @classmethod
    def _kept(cls, given: dict[str, Any]) -> dict[str, Any]:
        # Taken as unset, a list whose items are commented out would match everything.
        for key, value in given.items():
            if value is None:
                raise key_error(key, f"`{key}` has no value. Give it one, or remove it to match all.")
        return given


class SampleRule(RowFilter):
    """Of the matching rows, keep those of `count` documents, pages or records. Other rows pass."""

    level: Level = "document"
    """Whether `count` counts documents, pages or records."""
    count: NonNegativeInt
    """How many of the matching documents, pages or records to keep."""
    seed: int = 42
    """The random seed that decides which ones are kept."""


class ScoreFilter(Section):
    """Keep the rows that a model still gets wrong, by the scores of its sampled responses."""

    file: ConfigPath
    """The scored Parquet file that `evaluate` or `score-predictions` wrote."""
    pair: Literal["best_worst", "label_worst"] = "best_worst"
    """What is compared: the best response with the worst, or the label with the worst response. In a `preference` view,
    these two become `chosen` and `rejected`."""
    min_margin: Annotated[float, Field(ge=0, lt=1)] = 0
    """A row is kept only if the two scores differ by more than this."""


class SplitPolicy(Section):
    level: Annotated[Level, WithJsonSchema({"enum": [*get_args(Level), "predefined"]})] = "document"
    """The unit that stays together in one split. `predefined` means `document` with `upstream: true`."""
    seed: int = 42
    """The random seed that assigns each unit to a split."""
    train_ratio: _Ratio = 0.98
    """The share of the units that go to `train`."""
    val_ratio: _Ratio = 0.01
    """The share of the units that go to `val`."""
    test_ratio: _Ratio | None = None
    """The share that goes to `test`. It is always what the other two leave. If you give it, it is only checked."""
    upstream: bool = False
    """Keep the dataset's own split. The ratios then apply only to the documents that have none."""
    duplicates: Literal["together", "drop", "ignore"] = "together"
    """What to do with pages that have the same image or nearly the same text: put them into one split, keep only one of
    them, or do not search for them."""
    similarity: Annotated[float, Field(ge=0.5, le=1)] = 0.65
    """The share of their text (as shingles) that two pages must have in common to be duplicates."""

    @classmethod
    def _kept(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Let a ratio that is left out give way to those that are written."""
        given = super()._kept(given)
        if given.get("level") == "predefined":
            given |= {"level": "document", "upstream": True}
        try:
            rest = 1 - sum(float(given.get(key, 0)) for key in ("train_ratio", "val_ratio", "test_ratio"))
        except (TypeError, ValueError):
            return given  # its field says what is wrong
        rest = min(max(round(rest, 12), 0), 1)
        if "val_ratio" not in given:
            takes_the_rest = "train_ratio" in given and "test_ratio" in given
            given["val_ratio"] = rest if takes_the_rest else min(rest, 0.01)
            rest = round(rest - given["val_ratio"], 12)
        return {"train_ratio": rest if "test_ratio" in given else min(rest, 0.98)} | given

    @model_validator(mode="after")
    def _ratios_add_up(self) -> Self:
        total = self.train_ratio + self.val_ratio + (self.test_ratio or 0)
        if not math.isclose(total, 1, abs_tol=1e-6) and (total > 1 or self.test_ratio is not None):
            raise ValueError(
                f"train_ratio={self.train_ratio}, val_ratio={self.val_ratio} and test_ratio={self.test_ratio or 0} "
                f"add up to {total:g}. Set all three so that they make 1."
            )
        return self

    @property
    def ratios(self) -> dict[str, float]:
        rest = round(1 - self.train_ratio - self.val_ratio, 6)
        return {"train": self.train_ratio, "val": self.val_ratio, "test": max(rest, 0)}

    def split_of(self, key: str) -> str:
        """Return the split of a document, page or record id, according to `level`."""
        position = ids.split_position(self.seed, key)
        if position < self.train_ratio:
            return "train"
        return "val" if position < self.train_ratio + self.val_ratio else "test"
