"""The defaults of each training method: one YAML file a method, with a part for each device and each named recipe."""

from functools import cache
from pathlib import Path
from typing import Any

from ocr_schema.configs import ClosedModel, load_config
from ocr_train.settings.run import Device, Method


class Recipe(ClosedModel):
    settings: dict[str, Any] = {}
    """Defaults of the typed settings."""
    verl: dict[str, Any] = {}
    """Values of the Hydra keys that have no typed setting."""
    environment: dict[str, str] = {}
    """Variables that the trainer gets unless the user has set them."""


class _RecipeWithDevices(Recipe):
    devices: dict[Device, Recipe] = {}


class _RecipeFile(_RecipeWithDevices):
    extends: Method | None = None
    """The method whose file this one is, but for its own `settings`."""
    recipes: dict[str, _RecipeWithDevices] = {}


def recipe_names(method: Method) -> list[str]:
    """List the method's recipes, the default first."""
    return list(_read(method).recipes)


def load_recipe(method: Method, device: Device, name: str = "fsdp2") -> Recipe:
    shared, named = _read(method), _read(method).recipes[name]
    parts = [shared, named, *(whole.devices[device] for whole in (shared, named) if device in whole.devices)]
    return Recipe(
        settings={key: value for part in parts for key, value in part.settings.items()},
        verl={key: value for part in parts for key, value in part.verl.items()},
        environment={key: value for part in parts for key, value in part.environment.items()},
    )


@cache
def _read(method: Method) -> _RecipeFile:
    own = load_config(_RecipeFile, Path(__file__).with_name(f"{method}.yaml"))
    if own.extends is None:
        return own
    base = _read(own.extends)
    return base.model_copy(update={"settings": base.settings | own.settings})
