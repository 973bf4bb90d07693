"""The marks that tie a setting to its variables and VERL keys, and the types that read values as users write them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from ocr_ckpt import is_reference
from ocr_train.settings.hydra import parse_override, refuse_interpolation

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


def _device_or_size(text: str) -> str:
    read_device_memory(text)
    return text


def _as_list(value: object) -> object:
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):  # as Hydra writes a list
        return parse_override(f"files={value}").value()
    if isinstance(value, str | Path):
        return [value]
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
DeviceOrSize = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_device_or_size)]
Limit = Annotated[PositiveInt | None, BeforeValidator(_minus_one_as_none)]
SftInterval = Annotated[PositiveInt | Literal["after_each_epoch"] | None, BeforeValidator(_minus_one_as_none)]
Share = Annotated[float, Field(ge=0, le=1)]
Words = BeforeValidator(_as_words)
"""Reads `a,b` and `[a,b]` as a list."""


def looks_secret(variable: str) -> bool:
    """Tell whether a variable's value must stay out of records, logs and job specs."""
    return bool(re.search(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD|WEBHOOK_URL)$", variable, re.IGNORECASE))


class DeviceMemory(NamedTuple):
    gib: float
    device: str | None = None
    """The `--device` that it goes with. A plain size goes with any."""


# Rounded down from what the driver reports, which for some is less than the name on the box.
NAMED_DEVICES = {
    "910b": DeviceMemory(64, "npu"),
    "910b4": DeviceMemory(32, "npu"),
    "910c": DeviceMemory(64, "npu"),
    "a100": DeviceMemory(80, "cuda"),
    "a100-40": DeviceMemory(40, "cuda"),
    "h100": DeviceMemory(79, "cuda"),
    "h200": DeviceMemory(140, "cuda"),
    "l40s": DeviceMemory(44, "cuda"),
}


def read_device_memory(text: str) -> DeviceMemory:
    text = text.strip().lower()
    if text in NAMED_DEVICES:
        return NAMED_DEVICES[text]
    # A device's "80 GB" means GiB. A bare 910 or 4090 is the name of one, and no size.
    size = re.fullmatch(r"(\d{1,3}(?:\.\d+)?) ?(g|gb|gib)?", text, re.ASCII)
    if size and float(size[1]) > 0 and (size[2] or float(size[1]) < 300):
        return DeviceMemory(float(size[1]))
    raise ValueError(f"Give one device's memory, such as 48GiB, or one of: {', '.join(NAMED_DEVICES)}.")
