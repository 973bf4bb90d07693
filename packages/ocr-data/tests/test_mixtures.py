import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ocr_data
from ocr_data.views.mixture import mixture_parts
from ocr_schema import ConfigError, View, load_view_config
from ocr_schema.configs.mixture import TaskMixture

SIZES = {"text": 600, "table": 90, "formula": 210}
WEIGHTS = {"text": 5, "table": 3, "formula": 2}


@pytest.fixture
def mixed(root):
    kinds = {
        "text": ("text", "w"),
        "table": ("table", "<table><tr><td>1</td></tr></table>"),
        "formula": ("equation", "x"),
    }
    for page in range(3):
        blocks = [root.block(kinds[task][1], type=kinds[task][0]) for task in SIZES for _ in range(SIZES[task] // 3)]
        root.add(f"p{page}", blocks, root.noise((40, 40), page))
    root.export()
    return root


def epoch(root, name="v", **mixture):
    view = root.build(name, task_mixture=mixture, mode="source_reference", shard_policy=250).view
    order = np.load(view.root / view.manifest.mixture.order.path)
    return order, root.rows(name)[order]


@pytest.mark.parametrize("contiguous", [None, 4])
@pytest.mark.parametrize("stop", ["first_exhausted", "last_exhausted"])
def test_shares_follow_the_weights(mixed, stop, contiguous):
    order, rows = epoch(mixed, weights=WEIGHTS, stop=stop, contiguous=contiguous)
    for task, count in Counter(rows["task"]).items():
        assert count / len(rows) == pytest.approx(WEIGHTS[task] / 10, abs=0.01)
    assert (rows["task"][: len(rows) // 2] == "text").mean() == pytest.approx(0.5, abs=0.03)
    uses = np.bincount(order, minlength=900)
    assert uses.max() == 1 if stop == "first_exhausted" else uses.min() == 1
    if contiguous:
        assert all(len(set(run)) == 1 for run in rows["task"].to_numpy().reshape(-1, contiguous))
    else:
        tables = uses[(mixed.rows()["task"] == "table").to_numpy()]
        assert tables.max() - tables.min() <= 1


def test_the_seed_decides_the_order_and_the_fingerprint(mixed):
    orders, fingerprints = [], []
    for seed in (1, 1, 2):
        orders.append(epoch(mixed, weights=WEIGHTS, seed=seed)[0].tolist())
        fingerprints.append(View.open("v").manifest.fingerprint)
    assert orders[0] == orders[1] != orders[2]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
    assert len(list((mixed.path / "views/v/order").iterdir())) == 1
    mixed.build()
    assert not (mixed.path / "views/v/order").exists()


def test_sources_are_grouped_by_pattern_and_runs_stay_on_one_task(mixed):
    for name in ("Scan_a", "Scan_b"):
        mixed.export(dataset_name=name)
    _, rows = epoch(mixed, weights={"Scan_*": 1, "S": 3}, by="source", contiguous=8)
    assert (rows["source_name"] == "S").mean() == pytest.approx(0.75, abs=0.01)
    assert set(rows["source_name"]) == {"S", "Scan_a", "Scan_b"}
    assert all(len(set(run)) == 1 for run in rows["task"].to_numpy().reshape(-1, 8))


def test_a_dry_run_shows_the_shares_that_the_build_reaches(mixed):
    file = mixed.view_file(task_mixture=WEIGHTS)
    predicted = json.loads(mixed.run("build-view", file, "--dry-run", "--json").stdout)["mixture"]
    assert [part["drawn"] for part in predicted] == [600, 360, 240]
    built = ocr_data.build_view(load_view_config(file), workers=ocr_data.Workers(1)).view.manifest.mixture
    assert [part.model_dump() for part in built.parts] == predicted


def test_the_order_is_copied_and_validated(mixed, tmp_path):
    epoch(mixed, weights=WEIGHTS)
    ocr_data.sync_view("v", tmp_path / "copy")
    inline = ocr_data.Workers(1)
    assert ocr_data.validate_view(tmp_path / "copy", workers=inline).ok
    next((tmp_path / "copy/order").iterdir()).write_bytes(b"")
    assert list(ocr_data.validate_view(tmp_path / "copy", workers=inline).problems) == ["changed_file"]


@pytest.mark.parametrize(
    ("mixture", "message"),
    [
        (WEIGHTS | {"tabel": 1}, "Did you mean 'table'"),
        ({"text": 1, "table": 1}, "gives formula no weight"),
        (WEIGHTS | {"text": 1e-9}, "over the limit"),
        ({"weights": WEIGHTS, "stop": "first_exhausted", "contiguous": 128}, "too few rows"),
    ],
)
def test_a_mixture_that_cannot_be_met_is_refused(mixed, mixture, message):
    with pytest.raises(ConfigError, match=message):
        mixed.build(task_mixture=mixture)


@given(
    st.dictionaries(st.sampled_from(list(SIZES)), st.tuples(st.integers(2000, 10**6), st.integers(1, 20)), min_size=1),
    st.sampled_from(["first_exhausted", "last_exhausted"]),
    st.integers(1, 8),
)
def test_any_sizes_reach_their_shares(parts, stop, contiguous):
    mixture = TaskMixture(
        weights={task: weight for task, (_, weight) in parts.items()}, stop=stop, contiguous=contiguous
    )
    counts = {(task, task): rows for task, (rows, _) in parts.items()}
    drawn = mixture_parts(mixture, counts)
    for part in drawn:
        assert part.drawn / sum(other.drawn for other in drawn) == pytest.approx(part.weight, abs=0.01)
        assert part.drawn <= part.rows if stop == "first_exhausted" else part.drawn >= part.rows
