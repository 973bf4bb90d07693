"""Write the generated parts of the manual.

The pages of keys and the JSON Schemas come from the config models, the pages of the Python API from each module's
`__all__`, and the tables of models from the families.
"""

import importlib
import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from ocr_schema import Profile, ViewConfig
from ocr_schema.configs.closed_model import field_by_spelling
from ocr_schema.configs.loading import CONFIG_VERSION
from ocr_schema.configs.processing import ProcessingConfig
from ocr_schema.configs.source import CONFIG_TYPES, DatasetConfig, PluginConfig, SourceConfig
from ocr_train import JobSettings, list_models
from ocr_train.models.listing import CHECKS
from ocr_train.settings import RUN_TYPES
from ocr_train.settings.recipes import load_recipe

FOLDER = Path(__file__).parent / "reference"
MODELS_PAGE = FOLDER.parent / "models.md"
NOTE = "<!-- Written by `uv run nox -s docs` from the code. Edit the code. -->"
API_MODULES = {
    "ocr-data": ["ocr_data"],
    "ocr-train": ["ocr_train"],
    "ocr-ckpt": ["ocr_ckpt"],
    "ocr-rewards": [
        "ocr_rewards",
        "ocr_rewards.trl",
        "ocr_rewards.verl",
        "ocr_rewards.probes",
        "ocr_rewards.evaluation",
        "ocr_rewards.formats",
        "ocr_rewards.formats.table",
        "ocr_rewards.formats.layout",
    ],
    "ocr-schema": ["ocr_schema", "ocr_schema.ids", "ocr_schema.tables"],
}


class AsTyped(GenerateJsonSchema):
    """Describe what may be typed: each spelling of a key, notes, an empty value, and one item for a list."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        described, model = super().model_schema(schema), schema["cls"]
        by_name = {name: _spellings(name, field)[0] for name, field in model.model_fields.items()}
        keys = {spelling: described["properties"][by_name[name]] for spelling, name in field_by_spelling(model).items()}
        described["properties"] = {key: _or_null(value) for key, value in keys.items()}
        described["properties"] |= {key: {} for key in sorted(model.note_keys)}
        described["additionalProperties"] = False
        return {"anyOf": [described, {"type": "string"}]} if hasattr(model, "_from_text") else described

    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        described = super().function_before_schema(schema)
        name = schema["function"]["function"].__name__.lstrip("_")
        if name not in ("as_list", "split_at_commas", "as_words"):
            return described
        one = described.get("items", {}) if name == "as_list" else {"type": "string"}
        return {"anyOf": [described, one]}

    def field_title_should_be_set(self, _: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])  # the pages give the defaults, some of which a recipe sets


def _or_null(described: dict[str, Any]) -> dict[str, Any]:
    choices = described.get("anyOf") or [{key: value for key, value in described.items() if key != "description"}]
    null = [] if {"type": "null"} in choices else [{"type": "null"}]
    return {"anyOf": choices + null} | {key: described[key] for key in ("description",) if key in described}


def _spellings(name: str, field: FieldInfo) -> list[str]:
    alias = field.validation_alias
    return list(map(str, alias.choices)) if isinstance(alias, AliasChoices) else [str(alias or name)]


def json_schema(model: type[BaseModel]) -> dict[str, Any]:
    described = model.model_json_schema(schema_generator=AsTyped)
    described.get("properties", {})["format_version"] = {"type": "integer", "minimum": 1, "maximum": CONFIG_VERSION}
    described.pop("required", None)  # `extends`, a recipe, a variable or a flag may supply a key
    return {"$schema": AsTyped.schema_dialect} | described


def source_schema() -> dict[str, Any]:
    definitions, rules = {}, []
    for adapter, model in CONFIG_TYPES.items():
        described = json_schema(model)
        del described["$schema"]
        definitions |= described.pop("$defs", {})
        rules.append(
            {"if": {"properties": {"adapter": {"const": adapter}}, "required": ["adapter"]}, "then": described}
        )
    return {"$schema": AsTyped.schema_dialect, "required": ["dataset_name"], "allOf": rules, "$defs": definitions}


def _within(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _within(argument)


def _shown(value: object) -> str:
    value = to_jsonable_python(value)
    if value in (None, [], {}, ""):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value).replace(chr(34), '')}`"


def _meaning(field: FieldInfo) -> str:
    annotations = [] if get_origin(field.annotation) is dict else _within(field.annotation)
    choices = [choice for own in annotations if get_origin(own) is Literal for choice in get_args(own)]
    listed = f"Choices: {', '.join(f'`{choice}`' for choice in choices)}." if len(choices) > 1 else ""
    return " ".join(f"{field.description or ''} {listed}".split()).replace("|", "\\|")


def key_rows(
    model: type[BaseModel], inherited: type[BaseModel], listed: dict[type, str], prefix: str = ""
) -> Iterator[str]:
    """Yield a row for each key that `inherited` lacks. A section that comes again points to where it was listed."""
    for name, field in model.model_fields.items():
        if name in inherited.model_fields and (
            name == "adapter" or inherited.model_fields[name].default == field.default
        ):
            continue
        inner = next(
            (own for own in _within(field.annotation) if isinstance(own, type) and issubclass(own, BaseModel)), None
        )
        first, *others = _spellings(name, field)
        default = "required" if field.is_required() else "" if inner else _shown(field.default)
        known = next((base for base in inner.__mro__ if base in listed), BaseModel) if inner else BaseModel
        meaning = _meaning(field)
        if others:
            meaning += f" You may also write {' or '.join(f'`{other}`' for other in others)}."
        if known in listed:
            meaning += f" It takes the keys of `{listed[known]}`."
        yield f"| `{prefix}{first}` | {default} | {meaning} |"
        if inner and known is not inner and not issubclass(model, inner):
            listed[inner] = prefix + first + {dict: ".*", tuple: "[]"}.get(get_origin(field.annotation), "")
            yield from key_rows(inner, known, listed, f"{listed[inner]}.")


def key_table(model: type[BaseModel], inherited: type[BaseModel] = BaseModel) -> str:
    rows = list(key_rows(model, inherited, {}))
    notes = ", ".join(f"`{key}`" for key in sorted(getattr(model, "note_keys", ()))) if inherited is BaseModel else ""
    table = "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]) if rows else "It has no keys of its own."
    return f"{table}\n\nThese keys are accepted as notes, and have no effect: {notes}." if notes else table


def run_table() -> str:
    recipes = {method: load_recipe(method, "npu", "fsdp2").settings for method in RUN_TYPES}
    rows = ["| Key and variable | Default | Meaning |", "|---|---|---|"]
    for name in dict.fromkeys(name for model in RUN_TYPES.values() for name in model.model_fields):
        fields = {method: model.model_fields[name] for method, model in RUN_TYPES.items() if name in model.model_fields}
        variables, defaults = {}, {}
        for method, field in fields.items():
            env = RUN_TYPES[method].variables().get(name)
            variables[method] = " or ".join(f"`{own}`" for own in (env.name, env.alias) if own) if env else ""
            value = recipes[method].get(name, "npu" if name == "device" else field.default)
            defaults[method] = "required" if value is field.default and field.is_required() else _shown(value)
        only = f" ({', '.join(fields).upper()})" if len(fields) < len(RUN_TYPES) else ""
        meanings = {method: _meaning(field) for method, field in fields.items()}
        names = "<br>".join(filter(None, [f"`{name}`{only}", _by_method(variables)]))
        rows.append(f"| {names} | {_by_method(defaults)} | {_by_method(meanings)} |")
    return "\n".join(rows)


def _by_method(values: dict[str, str]) -> str:
    methods = {value: [method.upper() for method in values if values[method] == value] for value in values.values()}
    if len(methods) == 1:
        return next(iter(methods))
    return "<br>".join(f"{', '.join(names)}: {value}" for value, names in methods.items() if value)


def page(title: str, introduction: str, sections: dict[str, str]) -> str:
    return (
        "\n\n".join([NOTE, f"# {title}", introduction, *(f"## {name}\n\n{text}" for name, text in sections.items())])
        + "\n"
    )


def api_entries(module_name: str) -> Iterator[str]:
    """Yield the directives that the site expands into signatures and docstrings, the functions first."""
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
        value = getattr(module, name)
        if value in RUN_TYPES.values():  # only its settings are public
            yield f"::: {module_name}.{name}\n    options: {{members: false}}"
            yield "Its attributes are the [keys of a run](../run.md)."
        elif not inspect.ismodule(value):
            yield f"::: {module_name}.{name}"


def api_page(package: str) -> str:
    sections = {f"`{module}`": "\n\n".join(api_entries(module)) for module in API_MODULES[package]}
    introduction = (
        f"These are the public names of `{package}`. The built site shows the signature and the docstring of each. "
        "[The overview](index.md) says where to start."
    )
    return page(package, introduction, sections)


def reference_files() -> dict[str, str]:
    adapters = {
        f"`{adapter}`": key_table(model, DatasetConfig if issubclass(model, DatasetConfig) else SourceConfig)
        for adapter, model in CONFIG_TYPES.items()
    }
    sources = {
        "Every adapter": key_table(SourceConfig),
        "Every adapter except `mineru` and `parse`": key_table(DatasetConfig, SourceConfig),
    }
    schemas = {"source": source_schema(), "view": json_schema(ViewConfig), "profile": json_schema(Profile)}
    schemas |= {"processing": json_schema(ProcessingConfig), "job": json_schema(JobSettings)} | {
        name: json_schema(own) for name, own in RUN_TYPES.items()
    }
    files = {f"{name}.schema.json": json.dumps(schema, indent=1) + "\n" for name, schema in schemas.items()}
    files |= {f"python/{package}.md": api_page(package) for package in API_MODULES}
    return files | {
        "source.md": page(
            "Keys of a source",
            "These are the keys of a [source](../sources.md)'s config. "
            "Your editor can check a file against [source.schema.json](source.schema.json).",
            sources | adapters | {"A registered adapter": key_table(PluginConfig, DatasetConfig)},
        ),
        "view.md": page(
            "Keys of a view",
            "These are the keys of a [view](../views.md)'s config and of a [profile](../profiles.md). In a key, `*` "
            "stands for a task or a column, and `[]` for each item of a list. Your editor can check files against "
            "[view.schema.json](view.schema.json), [profile.schema.json](profile.schema.json) and "
            "[processing.schema.json](processing.schema.json).",
            {
                "A view": key_table(ViewConfig),
                "A profile": key_table(Profile),
                "The config file of `ocr-data`": key_table(ProcessingConfig),
            },
        ),
        "run.md": page(
            "Keys of a run",
            "[Settings and recipes](../settings.md) says how to give these settings. The defaults are those of the "
            "recipe `fsdp2` on an NPU. Your editor can check a file against [sft.schema.json](sft.schema.json), "
            "[grpo.schema.json](grpo.schema.json), [dpo.schema.json](dpo.schema.json) or "
            "[job.schema.json](job.schema.json).",
            {"A run": run_table(), "A job, for `submit --job`": key_table(JobSettings)},
        ),
    }


def models_page() -> str:
    families = list_models()
    checks = [["Check", "What it shows"], ["---"] * 2, *map(list, CHECKS.items())]
    shown = [["Family", *CHECKS], ["---"] * (len(CHECKS) + 1)]
    shown += [[f"`{one.name}`", *("yes" if check in one.shown else "no" for check in CHECKS)] for one in families]
    gaps = [["Gap", "Reason"], ["---"] * 2]
    gaps += [[f"`{one.name}`, {check}", reason] for one in families for check, reason in one.gaps.items()]
    return with_table(MODELS_PAGE, checks, shown, gaps)


def with_table(file: Path, *tables: list[list[str]]) -> str:
    """Replace each table of the file that begins with the same heading."""
    text = file.read_text()
    for rows in tables:
        lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        start = text.index(f"| {' | '.join(rows[0][:2])} |")
        text = text[:start] + lines + text[text.index("\n\n", start) + 1 :]
    return text


if __name__ == "__main__":
    MODELS_PAGE.write_text(models_page())
    for file_name, content in reference_files().items():
        (FOLDER / file_name).write_text(content)
