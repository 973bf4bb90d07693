"""The reference pages and JSON Schemas say what the config models do."""

import importlib
import json
import re
import runpy
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from ocr_schema import profile_names
from ocr_train import list_models

jsonschema = pytest.importorskip("jsonschema")

CHECKOUT = Path(__file__).parents[1]
REFERENCE = CHECKOUT / "docs/reference"
GENERATE = runpy.run_path(str(CHECKOUT / "docs/generate.py"))


def errors(kind, text):
    validator = jsonschema.Draft202012Validator(json.loads((REFERENCE / f"{kind}.schema.json").read_text()))
    return [error.message for error in validator.iter_errors(YAML(typ="safe").load(text))]


def test_the_reference_is_current():
    generated = GENERATE["reference_files"]()
    assert {name: (REFERENCE / name).read_text() for name in generated} == generated, "Run `uv run nox -s docs`."


def test_the_tables_of_models_are_current():
    assert GENERATE["MODELS_PAGE"].read_text() == GENERATE["models_page"](), "Run `uv run nox -s docs`."


def test_the_readme_and_the_manual_name_every_family_and_profile():
    families = [family for family in list_models() if family.shown]
    for page in ("README.md", "docs/models.md"):
        assert [family.name for family in families if f"`{family.name}`" not in (CHECKOUT / page).read_text()] == []
    assert [
        name for name in profile_names() if f"| `{name}` |" not in (CHECKOUT / "docs/profiles.md").read_text()
    ] == []


def keys_without_a_meaning(schema):
    for key, described in schema.get("properties", {}).items():
        is_a_note = described == {}
        if not is_a_note and key not in ("format_version", "adapter") and not described.get("description"):
            yield key
    for inner in (*schema.get("$defs", {}).values(), *schema.get("anyOf", ())):
        yield from keys_without_a_meaning(inner)
    for rule in schema.get("allOf", ()):
        yield from keys_without_a_meaning(rule["then"])


@pytest.mark.parametrize("path", sorted(REFERENCE.glob("*.schema.json")), ids=lambda path: path.name)
def test_every_key_has_a_meaning(path):
    assert list(keys_without_a_meaning(json.loads(path.read_text()))) == []


def test_the_python_api_covers_every_public_module():
    surface = runpy.run_path(str(CHECKOUT / "tests/compatibility/surface.py"))
    assert sorted(module for modules in GENERATE["API_MODULES"].values() for module in modules) == surface["MODULES"]
    overview = (REFERENCE / "python/index.md").read_text()
    assert [module for module in surface["SHARED_MODULES"] if f"`{module}`" not in overview] == []


def test_the_python_api_names_real_functions():
    names = re.findall(r"`(ocr_(?:data|train|ckpt))\.(\w+)`", (REFERENCE / "python/index.md").read_text())
    assert names
    assert [name for module, name in names if name not in importlib.import_module(module).__all__] == []


def test_the_schemas_take_configs_as_users_write_them(samples):
    paths = [*(samples / "configs").glob("*.yaml"), *CHECKOUT.glob("packages/ocr-data/src/ocr_data/init/*.yaml")]
    assert len(paths) > 6
    assert {
        path.name: errors(path.name.partition("_")[0].removesuffix(".yaml"), path.read_text()) for path in paths
    } == {path.name: [] for path in paths}


def test_every_config_in_the_manual_fits_a_schema():
    blocks = [
        block
        for page in CHECKOUT.glob("docs/**/*.md")
        for block in re.findall("```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    kinds = [path.name.partition(".")[0] for path in REFERENCE.glob("*.schema.json")]
    assert len(blocks) > 6
    assert [block for block in blocks if all(errors(kind, block) for kind in kinds)] == []


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("view", "include: {task: text, source: A}", "include: {task: [txet]}"),
        ("view", "{sharding: 100, task_mixture: {text: 1}}", "split_policy: {val_ration: 0.1}"),
        (
            "source",
            "{dataset_name: A, adapter: mineru, mineru_root: a}",
            "{dataset_name: A, adapter: coco, mineru_root: a}",
        ),
        ("grpo", "{group_size: 8, train_files: a}", "group_size: many"),
    ],
)
def test_a_schema_refuses_a_mistake(kind, right, wrong):
    assert errors(kind, right) == []
    assert errors(kind, wrong)
