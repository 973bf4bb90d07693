"""What the first release stored opens whole. The files in format-1/ are never written again."""

import json
import shutil
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

import ocr_ckpt
import ocr_data
import ocr_rewards
import ocr_train
from ocr_ckpt.launches import read_launches
from ocr_data.views.folders import view_staging
from ocr_data.views.origin import remember_config_file
from ocr_schema import Source, StoreError, View, load_source_config, load_view_config

INLINE = ocr_data.Workers(1)
VIEWS = ("sft", "rlvr", "pairs")


@pytest.fixture(autouse=True)
def frozen(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("OCR_DATA_ROOT", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


def rows(name):
    view = View.open(name)
    return pl.read_parquet([path for split in view.manifest.splits for path in view.files(split)]).sort("id")


def test_the_store_and_its_views_are_whole():
    assert ocr_data.validate_canonical(workers=INLINE).ok
    assert [ocr_data.validate_view(name, workers=INLINE).problems for name in VIEWS] == [{}] * 3
    assert {"Page 2", "<fcel>a<fcel>2<nl>", "x = 2"} < set(rows("sft")["label"])
    assert View.open("sft").manifest.mixture.contiguous == 2
    trace = ocr_data.trace(rows("sft").filter(label="x = 2")["id"][0])
    assert (trace.page["image"].name, trace.region["bbox"]) == ("p2.png", pytest.approx([8, 84, 96, 114]))


def test_stored_rewards_still_pay_their_labels():
    for row in rows("rlvr").to_dicts():
        reward, truth = row["extra_info"]["reward_profile"], row["reward_model"]["ground_truth"]
        assert [ocr_rewards.score(reward, answer, truth).score for answer in (row["label"], "")] == [1, 0]


def test_stored_rewards_give_a_flawed_answer_what_they_did():
    scores = {}
    for row in rows("rlvr").sort("label").unique("task", keep="first").to_dicts():
        reward, truth = row["extra_info"]["reward_profile"], row["reward_model"]["ground_truth"]
        flawed = row["label"].replace("Page", "Pane").replace("050", "090").replace("7", "8")
        scores[row["task"]] = ocr_rewards.score(reward, flawed, truth).score
    assert scores == pytest.approx({"layout": 0.9959, "page": 0.9375, "question": 0.1}, abs=1e-4)


def crops():
    return {path: path.stat().st_mtime_ns for path in Path("data/canonical/assets/files").rglob("*.*")}


def built(name, text=None):
    path = Path(f"data/configs/{name}.yaml")
    if text:
        path.write_text(text)
    return ocr_data.build_view(load_view_config(path), workers=INLINE).view


def test_the_views_are_fresh():
    for name in VIEWS:  # a view notes its config's place in a working file, which is not among the frozen ones
        remember_config_file(View.open(name).root, load_view_config(Path(f"data/configs/{name}.yaml")))

    def stale():
        return [view.name for view in ocr_data.read_status().views if view.stale_config or view.stale_sources]

    assert stale() == []
    with Path("data/configs/rlvr.yaml").open("a") as config:
        config.write("image_transform: {page: {longest_side: 64}}\n")
    assert stale() == ["rlvr"]


OWN_PROFILE = """
task: {default: "Lis « {{ task }} » d'abord\\n{{ image_placeholder }}"}
reserved_tokens: [<x>]
image_transform: {layout: {pad_to_square: true, resize_to: 64}}
"""
EVERY_KEY = """
view_root: views/every
model_family: mineru2.5
prompt_profile: ./own.yaml
include: [{tasks: [layout, text], where: {category: {not_in: [header]}}}, {task: table, source: Drawn}]
exclude: {where: {source_document_id: {contains: "3"}}}
sample: {task: text, level: page, count: 2, seed: 7}
split_policy: {level: page, seed: 3, train_ratio: 0.75, test_ratio: 0.25}
reward_profile: {by_task: {table: {weights: {table_teds_v1: 2, normalized_levenshtein_v1: 1}, repetition_penalty: 0.5}}}
image_policy: {filter: {max_aspect_ratio: 30}}
image_transform: {text: {longest_side: 100}}
shard_policy: 100
"""


@pytest.mark.parametrize(
    ("name", "text", "keys"),
    [
        ("every", EVERY_KEY, ["8e3b8946faf4", "dcc21a7316b2"]),
        ("pairs", None, ["454724e8e743", "c4c4564edcde"]),
        ("sft", None, ["555270724359", "b1d66b4d0041"]),
    ],
)
def test_a_view_and_its_units_have_the_keys_that_the_first_release_gave(name, text, keys):
    Path("data/configs/own.yaml").write_text(OWN_PROFILE)
    view = built(name, text)
    units = sorted(json.loads(path.read_text())["key"] for path in view.root.glob(".work/receipts/*.json"))
    assert [key[:12] for key in (view.manifest.config_hash, *units)] == keys


@pytest.mark.parametrize("export_again", [False, True])
def test_the_configs_give_the_same_rows_and_cut_no_crop(export_again):
    stored = crops()
    for name in ("drawn", "questions") * export_again:
        ocr_data.export_source(load_source_config(Path(f"data/configs/{name}.yaml")), workers=INLINE)
    for name in VIEWS:
        before, manifest = rows(name), View.open(name).manifest
        assert built(name).manifest.config_hash == manifest.config_hash
        # Another version of the PNG library may pack the same pixels differently.
        columns = [column for column in before.columns if column != "images" or manifest.image_mode == "referenced"]
        assert rows(name).select(columns).equals(before.select(columns))
    assert stored
    assert crops() == stored
    assert load_view_config(Path("data/views/sft/view.resolved.yaml")).task_mixture.weights["text"] == 2


def test_the_run_record_opens_and_its_settings_are_a_config():
    record = ocr_train.RunRecord.read(Path("runs/sft/run.json"))
    assert record.views[0].fingerprint == View.open("sft").manifest.fingerprint
    Path("run.yaml").write_text(json.dumps(record.settings))
    assert ocr_train.resolve_run("sft", config=Path("run.yaml"), environment={}).batch_size == 2
    assert ocr_train.summarize(Path("runs/sft")).series["loss"].last == pytest.approx(5.6776, abs=1e-4)


def test_the_checkpoint_record_leads_to_its_sources():
    (found,) = ocr_ckpt.list_checkpoints(Path("runs"))
    assert (found.record.global_step, found.state) == (1, "gone")
    assert found.record.views[0].sources["Drawn"] == Source.open(Path("data/canonical"), "Drawn").manifest.fingerprint


def test_the_launch_and_its_check_open():
    (launch,) = read_launches(Path("runs/sft"))
    assert (launch.number, launch.provenance.name) == (1, "sft")
    assert ocr_train.CheckReport.model_validate_json(Path("runs/sft/launches/001/check.json").read_bytes()).steps == 1


def test_an_evaluation_opens_and_its_predictions_score_the_same():
    stored = ocr_train.Evaluation.model_validate_json(Path("evaluation/scores.json").read_bytes())
    scoring = ocr_data.score_predictions("sft", Path("evaluation"), workers=INLINE)
    assert scoring.overall == stored.overall
    assert stored.overall.answers > 0


@pytest.mark.parametrize(
    ("path", "read"),
    [
        ("data/canonical/manifests/sources/Drawn.json", lambda _: Source.open(Path("data/canonical"), "Drawn")),
        ("data/views/sft/manifest.json", lambda _: View.open("sft")),
        ("runs/sft/run.json", lambda path: ocr_train.RunRecord.read(path)),
        ("runs/sft/records/global_step_1.json", lambda path: ocr_ckpt.CheckpointRecord.read(path)),
        ("runs/sft/records/launch_1.json", lambda _: read_launches(Path("runs/sft"))),
        ("runs/sft/launches/001/run.json", lambda _: ocr_train.summarize(Path("runs/sft"))),
        ("evaluation/request.json", lambda path: ocr_data.score_predictions("sft", path.parent)),
    ],
)
def test_a_file_from_a_newer_release_is_refused(path, read):
    stored = json.loads((path := Path(path)).read_text())
    assert stored["format_version"] == 1
    path.write_text(json.dumps(stored | {"format_version": 1000, "a_later_key": True}))
    with pytest.raises(StoreError, match=rf"{path.name}.*Upgrade"):
        read(path)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("drawn", load_source_config),
        ("sft", load_view_config),
        ("sft", lambda path: load_view_config(path.with_name("pairs.yaml"))),
        ("sft", lambda path: ocr_train.resolve_run("sft", config=path)),
    ],
)
def test_a_config_from_a_newer_release_is_refused(name, read):
    path = Path(f"data/configs/{name}.yaml")
    path.write_text(f"format_version: 2\na_later_key: true\n{path.read_text()}")
    with pytest.raises(StoreError, match=rf"{path.name}.*Upgrade"):
        read(path)


def test_scores_from_a_newer_release_are_refused():
    path = Path("evaluation/scored.parquet")
    pq.write_table(pq.read_table(path).replace_schema_metadata({"ocr_format_version": "2"}), path)
    with pytest.raises(StoreError, match=r"scored\.parquet.*Upgrade"):
        ocr_data.build_view(load_view_config(Path("data/configs/pairs.yaml")), workers=INLINE)
    with pytest.raises(StoreError, match=r"scored\.parquet.*Upgrade"):
        ocr_data.score_predictions("sft", path)


def test_a_newer_release_is_left_to_finish_its_own_publishing():
    journal = view_staging(Path("data/views/sft")).work / "journal.json"
    journal.parent.mkdir(parents=True, exist_ok=True)
    journal.write_text(json.dumps({"format_version": 2, "moves": {}, "folders": ["train"]}))
    with pytest.raises(StoreError, match=r"journal\.json.*Upgrade"):
        ocr_data.build_view(load_view_config(Path("data/configs/sft.yaml")), workers=INLINE)
    assert ocr_data.validate_view("sft", workers=INLINE).problems == {}
