"""A program written against a release keeps working."""

import json
import runpy
from pathlib import Path

import pytest

surface = runpy.run_path(str(Path(__file__).with_name("surface.py")))


def test_nothing_promised_is_broken_and_each_addition_is_recorded():
    promised, current = json.loads(surface["SNAPSHOT"].read_text()), surface["current_surface"]()
    assert surface["breaks"](promised, current) == []
    assert current == promised, "If this addition is meant to last, run `uv run nox -s docs`."


def test_a_package_can_be_upgraded_without_the_siblings_that_import_its_private_names():
    promised = surface["promised_loans"]()
    current = surface["current_loans"](promised)
    assert surface["breaks"](promised, current) == [], "Keep these, or raise the package's minor version."
    assert current == promised, "If a sibling needs this name, run `uv run nox -s docs`."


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
