"""Choose and weight a view's rows by score, length and size."""

import numpy as np
import polars as pl
import pytest

import ocr_data
from ocr_schema import ConfigError, load_view_config


@pytest.fixture
def filled(root):
    """Row n has a label of n letters, a crop of 10 n by 20 pixels, and a score of n / 10."""
    for n in range(1, 9):
        root.add(f"p{n}", [root.block("abcdefgh"[:n], (0, 0, n / 10, 0.2))])
    root.export(shard_size=3)
    root.build("all")
    scored = root.rows("all").select("canonical_record_id", score=pl.col("label").str.len_chars() / 10)
    scored.with_columns(prediction=pl.lit(""), finish_reason=pl.lit("stop")).write_parquet(root.path / "s.parquet")
    return root


@pytest.mark.parametrize(
    "where",
    [
        {"label_length": {"at_least": 3, "at_most": 5}},
        {"image_width": {"at_least": 30, "at_most": 50}, "image_height": {"at_most": 20}},
        {"image_pixels": {"at_least": 600, "at_most": 1000}},
        {"score": {"at_least": 0.3, "at_most": 0.5}},
    ],
)
def test_rows_are_chosen_by_their_measures(filled, where):
    filled.build(include=[{"task": "text", "where": where}], score_file="s.parquet")
    assert sorted(filled.rows()["label"]) == ["abc", "abcd", "abcde"]
    filled.build(sample=[{"where": where, "count": 1}], score_file="s.parquet")
    assert len(filled.rows()) == 6


def test_hard_rows_are_mixed_with_the_rest_at_the_stated_ratio(filled):
    mixture = {"groups": {"hard": {"where": {"score": {"at_most": 0.2}}}}, "weights": {"hard": 2, "rest": 1}}
    view = filled.build(task_mixture=mixture, score_file="s.parquet").view
    labels = pl.read_parquet(view.files("train"))["label"].gather(np.load(view.root / view.manifest.mixture.order.path))
    assert dict(labels.value_counts().rows()) == {"a": 6, "ab": 6} | {"abcdefgh"[:n]: 1 for n in range(3, 9)}
    estimate = ocr_data.estimate_view(load_view_config(filled.path / "v.yaml"), workers=ocr_data.Workers(1))
    assert estimate.mixture == view.manifest.mixture.parts


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"exclude": {"where": {"score": {"at_most": 0.5}}}}, "Add `score_file`"),
        ({"exclude": {"where": {"agreement": {"at_most": 50}}}}, "from 0 to 1"),
        ({"exclude": {"where": {"difficulty": "herd"}}}, "Did you mean 'hard'"),
        ({"exclude": {"where": {"label_length": 3}}}, "at_least"),
        (
            {
                "task_mixture": {
                    "groups": {"long": {"where": {"label_length": {"at_least": 4}}}},
                    "weights": {"long": 1},
                }
            },
            "gives rest no weight",
        ),
        (
            {
                "task_mixture": {
                    "groups": {"hard": {"where": {"difficulty": "hard"}}},
                    "weights": {"hard": 1, "rest": 1},
                }
            },
            "no group that has",
        ),
    ],
)
def test_a_choice_that_would_do_nothing_is_refused(filled, keys, message):
    with pytest.raises(ConfigError, match=message):
        filled.build(**keys)
