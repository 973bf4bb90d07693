"""Find a family by its name, or by a model's `config.json`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from ocr_schema import ConfigError
from ocr_schema.closed_model import did_you_mean
from ocr_train.models.family import Family
from ocr_train.models.idefics3 import Idefics3
from ocr_train.models.qwen_vl import Qwen2Vl, Qwen3Vl, Qwen25Vl

FAMILY_ENTRY_POINTS = "ocr_train.families"

_BUILT_IN = {"qwen2-vl": Qwen2Vl(), "qwen2.5-vl": Qwen25Vl(), "qwen3-vl": Qwen3Vl(), "idefics3": Idefics3()}
_LEFT_TO_VERL = Family()


def family_named(name: str) -> Family:
    installed = entry_points(group=FAMILY_ENTRY_POINTS)
    if name not in _BUILT_IN and name not in installed.names:
        raise ConfigError(f"There is no model family {name!r}. {did_you_mean(name, [*_BUILT_IN, *installed.names])}")
    return _BUILT_IN.get(name) or _loaded(installed[name])


@cache
def family_of(model_type: str | None) -> Family:
    return next((family for family in _families() if model_type in family.model_types), _LEFT_TO_VERL)


def family_of_processor(processor: Any) -> Family:
    """VERL's processors carry their model's config."""
    return family_of(getattr(getattr(processor, "config", None), "model_type", None))


def family_at(model: str | Path) -> Family:
    """Read a folder's config, or that of a Hub id which has been downloaded. Whoever loads it reports a bad one."""
    model_type = None
    with suppress(OSError, ValueError, AttributeError, ImportError):
        config = Path(model, "config.json")
        if not config.is_file() and not config.is_absolute():
            from huggingface_hub import try_to_load_from_cache

            config = Path(str(try_to_load_from_cache(str(model), "config.json")))
        model_type = str(json.loads(config.read_bytes()).get("model_type"))
    return family_of(model_type)


def _families() -> Iterator[Family]:
    yield from _BUILT_IN.values()
    yield from map(_loaded, entry_points(group=FAMILY_ENTRY_POINTS))


@cache
def _loaded(entry: EntryPoint) -> Family:
    try:
        family = entry.load()()
    except Exception as error:  # noqa: BLE001 (a user's module can raise anything)
        raise ConfigError(f"The model family {entry.name} does not load: {error!r}. Correct {entry.value}.") from None
    if not isinstance(family, Family):
        raise ConfigError(f"The model family {entry.name} is no subclass of Family. Correct {entry.value}.")
    return family
