"""Find a family by its name, or by a model's `config.json`."""

import json
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from itertools import chain
from pathlib import Path
from typing import Any

from ocr_schema import ConfigError
from ocr_schema.configs import did_you_mean
from ocr_train.models.family import Family, Generic, LeftToVerl
from ocr_train.models.glm_ocr import GlmOcr
from ocr_train.models.idefics3 import Idefics3
from ocr_train.models.lightonocr import LightOnOcr
from ocr_train.models.paddleocr_vl import PaddleOcrVl
from ocr_train.models.qwen_vl import Qwen2Vl, Qwen3Vl, Qwen25Vl, Qwen35

FAMILY_ENTRY_POINTS = "ocr_train.families"

BUILT_IN_FAMILIES: dict[str, Family] = {
    "qwen2-vl": Qwen2Vl(),
    "qwen2.5-vl": Qwen25Vl(),
    "qwen3-vl": Qwen3Vl(),
    "qwen3.5": Qwen35(),
    "paddleocr-vl": PaddleOcrVl(),
    "glm-ocr": GlmOcr(),
    "lightonocr": LightOnOcr(),
    "idefics3": Idefics3(),
}
GENERIC, _LEFT_TO_VERL = Generic(), LeftToVerl()


def family_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN_FAMILIES, *sorted(entry_points(group=FAMILY_ENTRY_POINTS).names)]))


def family_named(name: str) -> Family:
    if name not in family_names():
        raise ConfigError(f"There is no model family {name!r}. {did_you_mean(name, family_names())}")
    return BUILT_IN_FAMILIES.get(name) or _loaded(entry_points(group=FAMILY_ENTRY_POINTS)[name])


@cache
def family_of(model_type: str | None, architecture: str | None = None) -> Family:
    families = chain(BUILT_IN_FAMILIES.values(), map(_loaded, entry_points(group=FAMILY_ENTRY_POINTS)))
    fitting = (one for one in families if model_type in one.model_types or architecture in one.architectures)
    return next(fitting, GENERIC)


def family_of_processor(processor: Any) -> Family:
    """Our processors and VERL's carry their model's config."""
    return family_of(getattr(getattr(processor, "config", None), "model_type", None))


def family_at(model: str | Path) -> Family:
    values = config_values(model)
    architectures = values.get("architectures")
    first = architectures[0] if architectures and isinstance(architectures, list) else None
    model_type = str(values.get("model_type"))
    family = family_of(model_type, str(first))
    is_left_to_verl = "vision_config" not in values or model_type == "kimi_vl"  # which VERL has code for
    return _LEFT_TO_VERL if family is GENERIC and is_left_to_verl else family


def config_values(model: str | Path) -> dict[str, Any]:
    """Read a folder's config, or that of a Hub id which has been downloaded. Whoever loads it reports a bad one."""
    with suppress(OSError, ValueError, TypeError, ImportError):
        config = Path(model, "config.json")
        if not config.is_file() and not config.is_absolute():
            from huggingface_hub import try_to_load_from_cache

            config = Path(str(try_to_load_from_cache(str(model), "config.json")))
        return dict(json.loads(config.read_bytes()))
    return {}


@cache
def _loaded(entry: EntryPoint) -> Family:
    try:
        family = entry.load()()
    except Exception as error:  # noqa: BLE001 (a user's module can raise anything)
        raise ConfigError(f"The model family {entry.name} does not load: {error!r}. Correct {entry.value}.") from None
    if not isinstance(family, Family):
        raise ConfigError(f"The model family {entry.name} is no subclass of Family. Correct {entry.value}.")
    return family
