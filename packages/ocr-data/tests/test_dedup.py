import json
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocr_data.views.dedup.clusters import components
from ocr_schema import ConfigError

HALVES = {"train_ratio": 0.5, "val_ratio": 0.5}
WORDS = ["".join(Random(seed).choices("etaoinshrdlu", k=2 + seed % 7)) for seed in range(3000)]
HANZI = ["".join(chr(0x4E00 + Random(seed + place).randrange(2000)) for place in (0, 9000)) for seed in range(3000)]
HEAD = "Proceedings of the Society for Worked Examples, volume twelve, all rights reserved by the society"


def prose(seed, changed=0.0, vocabulary=WORDS, size=200):
    words, random = Random(seed).choices(vocabulary, k=size), Random(-seed - 1)
    for place in random.sample(range(size), round(changed * size)):
        words[place] = random.choice(vocabulary)
    return (" " if vocabulary is WORDS else "").join(words)


def add(root, name, text, image=None):
    root.add(name, [root.block(HEAD, (0.1, 0, 0.9, 0.1), "header"), root.block(text)], image)


def splits_by_name(root, view):
    names = dict(root.table("documents").select("document_id", "source_document_id").rows())
    rows = {split: root.rows(view.manifest.name, split) for split in view.manifest.splits}
    return {names[id_]: split for split, own in rows.items() for id_ in own.filter(source_name="S")["document_id"]}


def plant(root, count=12):
    for number in range(count):
        text, image = prose(number, vocabulary=HANZI if number % 3 == 0 else WORDS), root.noise(seed=number)
        add(root, f"{number}-original", text, image)
        add(root, f"{number}-same-image", "relabelled", image)
        add(root, f"{number}-rescanned", text.upper())
        add(root, f"{number}-edited", prose(number, 0.02, HANZI if number % 3 == 0 else WORDS))
    root.export()


def test_duplicates_stay_on_one_side(root):
    plant(root)

    def sides(duplicates):
        splits = splits_by_name(root, root.build(split_policy=HALVES | {"duplicates": duplicates}).view)
        assert len(splits) == 48
        return [{split for name, split in splits.items() if name.startswith(f"{number}-")} for number in range(12)]

    assert any(len(own) == 2 for own in sides("ignore"))
    assert {tuple(own) for own in sides("together")} == {("train",), ("val",)}


def test_dropping_keeps_one_of_each_and_every_distinct_page_of_that_layout(root):
    plant(root)
    view = root.build(split_policy=HALVES | {"duplicates": "drop"}).view
    assert sorted(int(name.split("-")[0]) for name in splits_by_name(root, view)) == list(range(12))
    assert view.manifest.rejects == {"duplicate": 72}
    listed = json.loads((view.root / view.manifest.reject_files[0].path).read_text().splitlines()[0])
    assert listed["detail"].startswith("It repeats page:S:")


def test_short_equal_labels_on_other_images_are_no_duplicates(root):
    for number in range(5):
        root.add(f"p{number}", [root.block("Total amount due")])
    root.export()
    assert root.build(split_policy={"duplicates": "drop", "train_ratio": 1}).view.manifest.split_counts == {"train": 5}


def test_one_image_annotated_for_two_tasks_loses_neither(root):
    root.add("words", image=root.noise())
    root.add("maths", [root.block("x", type="equation")], root.noise())
    root.export()
    root.build(split_policy={"duplicates": "drop", "train_ratio": 1})
    assert sorted(root.rows()["task"]) == ["formula", "text"]


@pytest.fixture
def contaminated(root):
    """`S` holds four pages that overlap the benchmark `Bench`, and six that do not."""
    for number in range(4):
        add(root, f"b{number}", prose(number), root.noise(seed=number))
    (root.path / "sources/S").rename(root.path / "sources/Bench")
    root.export(
        dataset_name="Bench",
        benchmark=True,
        mineru_root="sources/Bench/annotations",
        source_image_root="sources/Bench/pages",
    )
    root.pages.mkdir(parents=True)
    add(root, "same-image", "other words", root.noise(seed=0))
    add(root, "re-encoded", prose(1))
    add(root, "edited", prose(2, 0.02))
    root.add("one-paragraph", [root.block(" ".join(prose(3).split()[50:100]))])
    for number in range(6):
        add(root, f"clean{number}", prose(100 + number))
    root.export()
    return root


@pytest.mark.parametrize("name", ["Bench", "held", "views/held/test"])
def test_whatever_overlaps_a_benchmark_is_removed(contaminated, name):
    contaminated.build("held", stage="eval", include=[{"sources": ["Bench"]}])
    view = contaminated.build(include=[{"sources": ["S"], "task": "text"}], decontaminate=[name]).view
    assert sorted(splits_by_name(contaminated, view)) == [f"clean{number}" for number in range(6)]
    assert view.manifest.rejects == {"benchmark_overlap": 7}


def test_a_misspelt_benchmark_is_refused(contaminated):
    with pytest.raises(ConfigError, match="Did you mean 'Bench'"):
        contaminated.build(decontaminate=["bench2"])


def test_a_benchmark_stays_out_of_training_unless_asked_for(contaminated):
    manifest = contaminated.build().view.manifest
    assert {(count.source_name, count.split) for count in manifest.row_counts} == {("S", "train"), ("Bench", "test")}
    assert manifest.rejects == {"duplicate_across_splits": 6}
    assert contaminated.build(train_on_benchmarks=True).view.manifest.split_counts == {"train": 27}


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_components_are_those_of_a_plain_search(pairs):
    expected = list(range(30))
    for first, second in pairs:
        low, high = sorted((expected[first], expected[second]))
        expected = [low if group == high else group for group in expected]
    assert components(30, np.array(pairs, np.int64).reshape(-1, 2).T).tolist() == expected
