import polars as pl
import pytest

import ocr_data
from ocr_data.views.origin import is_config_stale
from ocr_schema import ConfigError, DataRoots, View

ANSWERS = {
    "mixed": [("mixe", 0.8, "stop"), ("m", 0.2, "stop"), ("mix", 0.6, "stop"), (None, None, None)],
    "solved": [("solved", 1.0, "stop"), ("solved", 1.0, "stop"), (None, None, None)],
    "hopeless": [("a", 0.0, "stop"), ("b", 0.0, "stop")],
    "cutoff": [("cutof", 0.9, "length"), ("cut", 0.5, "stop"), ("c", 0.4, "stop"), ("<image>", 0.0, "stop")],
}


@pytest.fixture
def scored(root):
    for name in [*ANSWERS, "unscored"]:
        root.add(name)
    root.export()
    root.build("sampled", stage="rlvr")
    record_ids = dict(root.rows("sampled").select("label", "canonical_record_id").rows())
    rows = [(record_ids[name], *answer) for name, answers in ANSWERS.items() for answer in answers]
    columns = ["canonical_record_id", "prediction", "score", "finish_reason"]
    pl.DataFrame(rows, columns, orient="row").write_parquet(root.path / "scores.parquet")
    return root


def pairs(root, **scores):
    root.build(stage="preference", scores={"file": "scores.parquet"} | scores)
    assert ocr_data.validate_view("v").ok
    return sorted(root.rows().select("chosen", "rejected").rows())


def test_only_rows_whose_answers_differ_are_kept(scored):
    manifest = scored.build(stage="rlvr", scores={"file": "scores.parquet"}).view.manifest
    assert sorted(scored.rows()["label"]) == ["cutoff", "mixed"]
    assert manifest.deselected == {"not_scored": 1, "scores_alike": 2}


def test_the_best_finished_answer_is_set_against_the_worst(scored):
    assert pairs(scored) == [("cut", "c"), ("mixe", "m")]
    assert pairs(scored, min_margin=0.3) == [("mixe", "m")]


def test_the_label_is_set_against_the_worst(scored):
    assert pairs(scored, pair="label_worst") == [("cutoff", "c"), ("hopeless", "a"), ("mixed", "m")]


def test_new_scores_make_the_view_stale_and_change_it(scored):
    pairs(scored)
    assert not is_config_stale(View.open("v"), DataRoots.from_environment())
    path = scored.path / "scores.parquet"
    pl.read_parquet(path).with_columns(score=1 - pl.col("score")).write_parquet(path)
    assert is_config_stale(View.open("v"), DataRoots.from_environment())
    assert ("m", "mixe") in pairs(scored)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda scores: scores.drop("score"), "no column 'score'"),
        (lambda scores: scores.unique("canonical_record_id"), "--samples"),
        (lambda scores: scores.with_columns(canonical_record_id=pl.lit("other")), "scores no record of this view"),
    ],
)
def test_scores_that_cannot_teach_are_refused(scored, change, message):
    change(pl.read_parquet(path := scored.path / "scores.parquet")).write_parquet(path)
    with pytest.raises(ConfigError, match=message):
        pairs(scored)
