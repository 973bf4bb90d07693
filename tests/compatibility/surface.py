"""List what must keep working: the public surface. Run this file to record an addition."""

import dataclasses
import dis
import importlib
import inspect
import json
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import get_args

import typer.main
from pydantic import BaseModel

SNAPSHOT = Path(__file__).with_suffix(".json")

PACKAGES = Path(__file__).parents[2] / "packages"
REFERENCE = Path(__file__).parents[2] / "docs/reference"
MODULES = [
    "ocr_ckpt",
    "ocr_data",
    "ocr_rewards",
    "ocr_rewards.evaluation",
    "ocr_rewards.formats",
    "ocr_rewards.formats.layout",
    "ocr_rewards.formats.table",
    "ocr_rewards.probes",
    "ocr_rewards.trl",
    "ocr_rewards.verl",
    "ocr_schema",
    "ocr_schema.ids",
    "ocr_schema.tables",
    "ocr_train",
]
SHARED_MODULES = [
    "ocr_schema.configs",
    "ocr_schema.disk",
    "ocr_schema.images",
    "ocr_schema.manifests",
    "ocr_schema.parsed",
    "ocr_schema.profiles",
    "ocr_schema.progress",
    "ocr_schema.s3",
    "ocr_schema.source",
    "ocr_schema.stored",
    "ocr_schema.tasks",
    "ocr_schema.terminal",
    "ocr_schema.view",
    "ocr_schema.vocabulary",
]
"""As public as the others, but mostly of use to the packages themselves."""
PROGRAMS = {"ocr-ckpt": "ocr_ckpt.cli", "ocr-data": "ocr_data.cli", "ocr-train": "ocr_train.cli"}
REQUIRED = "!"

Surface = dict[str, list[str]]
"""For each name, its terms. One that ends in `!` must be given, and one that starts with a number has that position."""


def current_surface() -> Surface:
    from ocr_rewards import PROFILES
    from ocr_schema import Profile
    from ocr_schema.configs.source import CONFIG_TYPES
    from ocr_train.settings import RUN_TYPES
    from ocr_train.settings.recipes import load_recipe, recipe_names

    surface = {"rewards": sorted(PROFILES), "defaults of a profile": list(_fields(Profile))}
    surface |= {f"defaults of source {adapter}": list(_fields(model)) for adapter, model in CONFIG_TYPES.items()}
    surface["programs"] = sorted(
        script.name for script in entry_points(group="console_scripts") if script.module in PROGRAMS.values()
    )
    surface["variables"] = _documented_variables()
    for module in map(importlib.import_module, MODULES + SHARED_MODULES):
        for name in module.__all__:
            surface |= _of_object(f"{module.__name__}.{name}", getattr(module, name))
    for program, module in PROGRAMS.items():
        surface |= _of_command(program, typer.main.get_command(importlib.import_module(module).app))
    for method, run_type in RUN_TYPES.items():
        variables = (name for env in run_type.variables().values() for name in (env.name, env.alias))
        surface[f"variables of {method}"] = sorted(filter(None, variables))
        for recipe in recipe_names(method):
            settings = load_recipe(method, "npu", recipe).settings
            surface[f"recipe {recipe} of {method}"] = [f"{key}={value!r}" for key, value in settings.items()]
    for path in sorted(REFERENCE.glob("*.schema.json")):
        schema = json.loads(path.read_text())
        parts = {rule["if"]["properties"]["adapter"]["const"]: rule["then"] for rule in schema.get("allOf", ())}
        for name, part in (parts or {"": schema}).items():
            surface[f"keys of {path.name.split('.')[0]} {name}".strip()] = sorted(
                set(_keys(part, schema.get("$defs", {})))
            )
    return surface


def _documented_variables() -> list[str]:
    """List our own variables that the manual names and the source reads."""
    manual = "".join(page.read_text() for page in REFERENCE.parent.rglob("*.md"))
    source = "".join(file.read_text() for file in PACKAGES.glob("*/src/**/*.py"))
    return sorted({name for name in re.findall(r"\bOCR_[A-Z_]+", manual) if f'"{name}"' in source})


def breaks(promised: Surface, current: Surface) -> list[str]:
    """List what would stop a program that was written against `promised`."""
    found = [f"{name} is gone" for name in promised if name not in current]
    for name in promised.keys() & current.keys():
        now = {*current[name], *(term.partition("=")[0] + REQUIRED for term in current[name])}  # may become optional
        found += [f"{name} has lost {term}" for term in promised[name] if term not in now]
        found += [
            f"{name} now needs {term}"
            for term in current[name]
            if term.endswith(REQUIRED) and term not in promised[name]
        ]
    return sorted(found)


def _of_object(name: str, value: object) -> Surface:
    if not inspect.isclass(value):
        return {name: _parameters(value) if callable(value) and inspect.isfunction(inspect.unwrap(value)) else []}
    if issubclass(value, BaseModel):
        surface = {name: list(_fields(value))}
        if value.__module__.startswith("ocr_train.settings"):  # its properties serve the launcher
            return surface
    elif issubclass(value, Exception):
        surface = {name: [f"is {base.__name__}" for base in value.__mro__[1:-2]]}
    else:
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        surface = {name: [*_parameters(value), *(f".{field}" for field in fields if not field.startswith("_"))]}
    for base in (base for base in value.__mro__ if base.__module__.startswith("ocr_")):
        surface[name] += [term for term in _attributes_set_by(base) if term not in surface[name]]
        for key in (key for key in vars(base) if not key.startswith(("_", "model_post_init"))):
            if isinstance(vars(base)[key], property | cached_property):
                surface[name].append(f".{key}")
            elif inspect.isroutine(member := getattr(value, key, None)):
                surface[f"{name}.{key}"] = _parameters(member) if callable(member) else []
    return surface


def _attributes_set_by(kind: type) -> list[str]:
    steps = dis.get_instructions(kind.__init__) if inspect.isfunction(kind.__init__) else ()
    return sorted({f".{step.argval}" for step in steps if step.opname == "STORE_ATTR" and step.argval[0] != "_"})


def _fields(model: type[BaseModel], prefix: str = "", outer: tuple[type, ...] = ()) -> Iterator[str]:
    """Yield each field with its default, and those of the models within."""
    for name, field in model.model_fields.items():
        # A stored format's version may rise.
        yield f"{prefix}.{name}" + ("" if name == "format_version" else _default(field.default))
        for inner in dict.fromkeys(_models_in(field.annotation)):
            if inner not in outer:
                yield from _fields(inner, f"{prefix}.{name}", (*outer, model))


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _parameters(function: object) -> list[str]:
    terms = []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        term = parameter.name if parameter.kind is parameter.KEYWORD_ONLY else f"{position}:{parameter.name}"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            term = "*" if parameter.kind is parameter.VAR_POSITIONAL else "**"
        elif parameter.default is parameter.empty:
            term += REQUIRED
        else:
            term += _default(parameter.default)
        terms.append(term)
    return terms


def _default(value: object) -> str:
    return f"={value!r}" if isinstance(value, str | int | float | None) else ""


def _of_command(name: str, command: object) -> Surface:
    terms = []
    for position, parameter in enumerate(own for own in command.params if own.param_type_name == "argument"):
        terms.append(f"{position}:argument" + (REQUIRED if parameter.required else ""))
    for option in (own for own in command.params if own.param_type_name == "option"):
        ending = REQUIRED if option.required else _default(option.default)
        terms += [flag + ending for flag in (*option.opts, *option.secondary_opts)]
    surface = {name: terms}
    for word, inner in getattr(command, "commands", {}).items():
        surface |= _of_command(f"{name} {word}", inner)
    return surface


def _keys(described: object, definitions: dict, prefix: str = "") -> Iterator[str]:
    if isinstance(described, list):
        yield from (key for item in described for key in _keys(item, definitions, prefix))
    elif isinstance(described, dict):
        if (name := described.get("$ref", "").rpartition("/")[2]) and name != "JsonValue":
            yield from _keys(definitions[name], definitions, prefix)
        yield from _keys(
            [described.get(key) for key in ("anyOf", "items", "additionalProperties")], definitions, prefix
        )
        for key, value in described.get("properties", {}).items():
            yield prefix + key
            yield from _keys(value, definitions, f"{prefix}{key}.")


if __name__ == "__main__":
    current = current_surface()
    if found := breaks(json.loads(SNAPSHOT.read_text()), current):
        sys.exit("\n".join([f"This would break what {SNAPSHOT.name} promises:", *found]))
    lines = (f"{json.dumps(name)}: {json.dumps(terms)}" for name, terms in sorted(current.items()))
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
