"""Field types that take values the way people type them."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from ocr_schema.configs.closed_model import ClosedModel, did_you_mean
from ocr_schema.roots import DataRoots
from ocr_schema.tasks import TASKS, Task


class Section(ClosedModel):
    """Part of a user's config, in which a key with no value counts as unset."""

    @classmethod
    def _kept(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in given.items() if value is not None}


def _check_name(name: str) -> str:
    # Names become Hive folders, where digits are read as numbers and brackets as globs.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,99}", name):
        raise ValueError(
            f"{name!r} cannot be a name. Start with a letter, then use up to 99 letters, digits, '_', '.' or '-'."
        )
    return name


def _resolve_path(written: Any, info: ValidationInfo) -> Any:
    if isinstance(written, Path):
        return written.absolute()
    if not isinstance(written, str):
        raise ValueError("this is not a path. Put it in quotes.")
    context = info.context or {"roots": DataRoots.from_environment(), "folder": Path.cwd()}
    return context["roots"].resolve(written, context["folder"])


def known(kind: str, choices: Collection[str]) -> BeforeValidator:
    """Refuse a word that is none of the choices, and suggest the closest one."""

    def check(word: Any) -> Any:
        if isinstance(word, str) and word not in choices:
            raise ValueError(f"unknown {kind} {word!r}. {did_you_mean(word, choices)}")
        return word

    return BeforeValidator(check)


def is_yaml_file(name: str | Path) -> bool:
    return str(name).lower().endswith((".yaml", ".yml"))


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def split_at_commas(value: Any) -> Any:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


def _check_not_empty(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values:
        raise ValueError("the list is empty. Name at least one, or remove the key to mean all.")
    return values


Name = Annotated[str, AfterValidator(_check_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(split_at_commas), AfterValidator(_check_not_empty)]
ConfigPath = Annotated[Path, BeforeValidator(_resolve_path)]
TaskName = Annotated[Task, known("task", TASKS)]
TaskNames = Annotated[tuple[TaskName, ...], BeforeValidator(split_at_commas), AfterValidator(_check_not_empty)]
Level = Literal["document", "page", "record"]
