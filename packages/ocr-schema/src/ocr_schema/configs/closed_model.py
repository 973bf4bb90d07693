"""The base of every config and manifest: frozen, and closed to keys that it does not know."""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import Any, ClassVar

from pydantic import AliasChoices, BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest choice, or else lists them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower()[:200], by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    return f"Choose from: {', '.join(sorted(by_lower_case.values())) or '(none)'}."


class ClosedModel(BaseModel):
    """A frozen model that answers an unknown key with a suggestion."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)

    note_keys: ClassVar[frozenset[str]] = frozenset()
    """Keys for free-form notes, which are accepted and left out."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = field_by_spelling(cls)
        spelling_used: dict[str, str] = {}
        for key in given:
            if key in cls.note_keys:
                continue
            if key not in fields:
                raise key_error(key, f"unknown key {key!r}. {did_you_mean(str(key), [*fields, *cls.note_keys])}")
            if (earlier := spelling_used.setdefault(fields[key], key)) != key:
                raise key_error(key, f"{earlier!r} and {key!r} are the same setting. Keep one.")
        return cls._kept({key: given[key] for key in spelling_used.values()})

    @classmethod
    def _kept(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Choose which of the known keys count as set."""
        return given


def key_error(key: object, message: str) -> PydanticCustomError:
    return PydanticCustomError("bad_key", "{message}", {"key": key, "message": message})


@cache
def field_by_spelling(model: type[BaseModel]) -> dict[str, str]:
    fields = {}
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        for spelling in alias.choices if isinstance(alias, AliasChoices) else [alias or name]:
            fields[str(spelling)] = name
    return fields
