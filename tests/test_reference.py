"""The reference pages and JSON Schemas say what the config models do."""

import json
import re
import runpy
from pathlib import Path

import pytest
from ruamel.yaml import YAML

jsonschema = pytest.importorskip("jsonschema")

CHECKOUT = Path(__file__).parents[1]
REFERENCE = CHECKOUT / "docs/reference"


def errors(kind, text):
    validator = jsonschema.Draft202012Validator(json.loads((REFERENCE / f"{kind}.schema.json").read_text()))
    return [error.message for error in validator.iter_errors(YAML(typ="safe").load(text))]


def test_the_reference_is_current():
    generated = runpy.run_path(str(CHECKOUT / "docs/generate.py"))["reference_files"]()
    assert {path.name: path.read_text() for path in REFERENCE.iterdir()} == generated, "Run `uv run nox -s docs`."


def test_so_are_the_tables_of_models():
    script = runpy.run_path(str(CHECKOUT / "docs/generate.py"))
    assert script["README"].read_text() == script["readme"](), "Run `uv run nox -s docs`."
    assert script["MODELS_PAGE"].read_text() == script["models_page"](), "Run `uv run nox -s docs`."


def test_the_schemas_take_configs_as_users_write_them(samples):
    paths = [*(samples / "configs").glob("*.yaml"), *CHECKOUT.glob("packages/ocr-data/src/ocr_data/init/*.yaml")]
    assert len(paths) > 6
    assert {
        path.name: errors(path.name.partition("_")[0].removesuffix(".yaml"), path.read_text()) for path in paths
    } == {path.name: [] for path in paths}


def test_every_config_in_the_manual_fits_a_schema():
    blocks = [
        block
        for page in CHECKOUT.glob("docs/*.md")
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
