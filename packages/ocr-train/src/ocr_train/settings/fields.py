"""The marks that tie a setting to its variables and VERL keys, and the types that read values as users write them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from ocr_ckpt import is_reference
from ocr_train.settings.device_memory import read_device_memory
from ocr_train.settings.hydra import parse_list, refuse_interpolation

Engine = Literal["fsdp2", "megatron"]


@dataclass(frozen=True)
class Env:
    """The environment variable of a setting, and another spelling that counts when the first is unset."""

    name: str
    alias: str | None = None


@dataclass(frozen=True)
class Verl:
    """A Hydra key that takes a setting's value. `{model}`, `{optim}` and `{engine}` stand for the method's groups."""

    key: str
    only: Engine | None = None
    unset: object = None
    """What VERL is given for `None`."""


def _absolute(path: str) -> str:
    # Ray workers and other nodes do not share the launcher's working directory.
    return path if "://" in path else str(Path(path).expanduser().absolute())


def _name_or_folder(name: str) -> str:
    """A name is looked up under a root, on the node that needs it."""
    return _absolute(name) if Path(name).expanduser().is_dir() else name


def _model_location(name: str) -> str:
    if is_reference(name):
        run, _, step = name.rpartition(":")
        return f"{_name_or_folder(run)}:{step}"
    is_hub_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not Path(name).parent.is_dir()
    return name if is_hub_id else _absolute(name)


def _script_or_module(name: str) -> str:
    if name.endswith(".py"):
        return _absolute(name)
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError("Give a script that ends in .py, or a module such as my_lab.trainer.")
    return name


def _size_as_text(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


def _device_or_size(text: str) -> str:
    read_device_memory(text)
    return text


def _as_list(value: object) -> object:
    if isinstance(value, Path):
        return [value]
    if isinstance(value, str):
        return parse_list(value) if value.startswith("[") and value.endswith("]") else [value]
    return [] if value is None else value


def _as_words(value: object) -> object:
    if isinstance(value, str) and not value.startswith("["):
        return [word.strip() for word in value.split(",")]
    return _as_list(value)


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) or type(value) is int else value


def _minus_one_as_none(value: object) -> object:
    return None if value in (-1, "-1") else value


Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text), AfterValidator(refuse_interpolation)]
Location = Annotated[Text, AfterValidator(_absolute)]
DataFiles = Annotated[tuple[Location, ...], BeforeValidator(_as_list)]
ModelLocation = Annotated[Text, AfterValidator(_model_location)]
ViewLocation = Annotated[Text, AfterValidator(_name_or_folder)]
EntryPoint = Annotated[Text, AfterValidator(_script_or_module)]
DeviceOrSize = Annotated[str, BeforeValidator(_size_as_text), AfterValidator(_device_or_size)]
Limit = Annotated[PositiveInt | None, BeforeValidator(_minus_one_as_none)]
SftInterval = Annotated[PositiveInt | Literal["after_each_epoch"] | None, BeforeValidator(_minus_one_as_none)]
Share = Annotated[float, Field(ge=0, le=1)]
Words = BeforeValidator(_as_words)
"""Reads `a,b` and `[a,b]` as a list."""
