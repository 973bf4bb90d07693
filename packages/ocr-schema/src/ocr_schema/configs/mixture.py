"""The part of a view config that mixes its training rows by weight."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from ocr_schema.configs.fields import Name, Section
from ocr_schema.configs.rows import RowFilter

REST = "rest"


class TaskMixture(Section):
    weights: dict[str, Annotated[float, Field(ge=0, lt=1e15)]]
    """By name, or by a glob pattern whose matches share one weight. They need not sum to 1."""
    by: Literal["task", "source"] = "task"
    """What the weights name, if there are no `groups`."""
    groups: dict[Name, RowFilter] = {}
    """For the weights to name. A row is in the first group that it matches, or else in `rest`."""
    seed: NonNegativeInt = 42
    """Decides the order."""
    stop: Literal["first_exhausted", "last_exhausted"] = "last_exhausted"
    """End an epoch when one part has been seen whole, or when all have; in the second case small parts repeat."""
    contiguous: PositiveInt | None = None
    """Keep runs of this many rows on one task. The batch size must divide it."""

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
