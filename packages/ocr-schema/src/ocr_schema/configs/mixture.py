"""The part of a view config that mixes its training rows by weight."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from ocr_schema.configs.fields import Name, Section
from ocr_schema.configs.rows import RowFilter

REST = "rest"


class TaskMixture(Section):
    weights: dict[str, Annotated[float, Field(ge=0, lt=1e15)]]
    """The weight of each task, source or group. All that a glob pattern matches shares one weight. The weights need not
    sum to 1."""
    by: Literal["task", "source"] = "task"
    """Whether the weights name tasks or sources, if there are no `groups`."""
    groups: dict[Name, RowFilter] = {}
    """Named groups of rows, which the weights can name. A row is in the first group that it matches, or else in
    `rest`."""
    seed: NonNegativeInt = 42
    """The random seed that decides the order of the rows."""
    stop: Literal["first_exhausted", "last_exhausted"] = "last_exhausted"
    """An epoch ends when one part has been seen completely, or when all parts have. In the second case, small parts
    repeat."""
    contiguous: PositiveInt | None = None
    """Keep this many consecutive rows on one task. It must be a multiple of the batch size."""

    @field_validator("weights")
    @classmethod
    def _draws_something(cls, weights: dict[str, float]) -> dict[str, float]:
        if not any(weights.values()):
            raise ValueError("no weight is above 0. Give at least one.")
        return weights

    @model_validator(mode="after")
    def _names_one_kind(self) -> Self:
        if self.groups and (self.by != "task" or REST in self.groups):
            raise ValueError(f"with `groups`, leave `by` out, and call no group `{REST}`.")
        return self

    @property
    def kind(self) -> str:
        return "group" if self.groups else self.by


def bare_weights(given: Any) -> Any:
    """Take `{text: 3, table: 1}` for a mixture with just those weights."""
    is_bare = isinstance(given, dict) and not given.keys() & TaskMixture.model_fields.keys()
    return {"weights": given} if is_bare and not any(isinstance(value, dict) for value in given.values()) else given
