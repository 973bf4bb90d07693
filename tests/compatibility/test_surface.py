"""A program written against a release keeps working."""

import ast
import json
import runpy
from importlib import import_module
from pathlib import Path

import pytest

surface = runpy.run_path(str(Path(__file__).with_name("surface.py")))


def test_nothing_promised_is_broken_and_each_addition_is_recorded():
    promised, current = json.loads(surface["SNAPSHOT"].read_text()), surface["current_surface"]()
    assert surface["breaks"](promised, current) == []
    assert current == promised, "If this addition is meant to last, run `uv run nox -s docs`."


def private_imports(source, package):
    """List what the source takes from another package that is in no public module's `__all__`."""
    public = {name: import_module(name).__all__ for name in surface["MODULES"] + surface["SHARED_MODULES"]}
    nodes, modules, used = list(ast.walk(ast.parse(source))), {}, []
    for node in nodes:
        if isinstance(node, ast.Import):
            modules |= {alias.asname or alias.name: alias.name for alias in node.names}
            used += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
            used += [(node.module, alias.name) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.Attribute) and modules.get(ast.unparse(node.value)) in public:
            used.append((modules[ast.unparse(node.value)], node.attr))
    foreign = [(module, name) for module, name in used if module.startswith("ocr_") and not module.startswith(package)]
    return [
        f"{module}.{name}" if name else module
        for module, name in foreign
        if f"{module}.{name}" not in public and (module not in public or name not in (None, *public[module]))
    ]


def test_packages_import_only_each_others_public_names():
    packages = surface["PACKAGES"]
    found = {
        str(file): names
        for file in packages.glob("*/src/**/*.py")
        if (names := private_imports(file.read_bytes(), file.relative_to(packages).parts[2]))
    }
    assert found == {}


@pytest.mark.parametrize(
    ("source", "private"),
    [
        ("from ocr_schema import View, ids; ids.page_id", []),
        ("from ocr_data.views.keys import key_text", []),
        ("from ocr_schema.images.png import encode_png", ["ocr_schema.images.png.encode_png"]),
        ("from ocr_schema import ids; ids.split_position", ["ocr_schema.ids.split_position"]),
        ("import ocr_rewards.brevity", ["ocr_rewards.brevity"]),
    ],
)
def test_a_private_import_is_told_from_a_public_one(source, private):
    assert private_imports(source, "ocr_data") == private


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda view, limit=1, *, seed=0, added=None: None, False),
        (lambda view=None, limit=1, *, seed=0: None, False),
        (lambda name, limit=1, *, seed=0: None, True),
        (lambda view, other=0, limit=1, *, seed=0: None, True),
        (lambda view, limit=2, *, seed=0: None, True),
        (lambda view, limit=1: None, True),
        (lambda view, limit=1, *, seed=0, added: None, True),
    ],
)
def test_a_break_is_told_from_an_addition(later, breaks):
    before, after = ({"f": surface["_parameters"](own)} for own in (lambda view, limit=1, *, seed=0: None, later))
    assert bool(surface["breaks"](before, after)) == breaks
