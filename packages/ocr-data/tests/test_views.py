"""What a view's config does to its rows."""

import hashlib
import json
import shutil

import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ocr_data
from ocr_data import DataError
from ocr_rewards import Reward
from ocr_rewards.formats import Frame, Region, label_format
from ocr_rewards.formats.layout import read_layout
from ocr_schema import BusyError, ConfigError, StoreError, View, load_view_config


def lowest(keys, count, seed):
    return set(sorted(keys, key=lambda key: hashlib.sha256(f"{seed}:{key}".encode()).hexdigest())[:count])


@pytest.fixture
def corpus(root):
    """Twenty documents in several parts, each with a header and two paragraphs."""
    for number in range(20):
        root.add(
            f"d{number}",
            [root.block(f"head {number}", type="header"), root.block(f"a {number}"), root.block(f"b {number}")],
        )
    root.export(shard_size=6)
    return root


def test_an_sft_row_is_what_mineru_sees(root):
    root.add(
        "paper_001", [root.block("Title", (0.12, 0.34, 0.88, 0.41), "title", angle=90), root.block("s", type="seal")]
    )
    root.export(dataset_name="Demo")
    root.build(include=[{"tasks": ["layout", "text"]}])
    layout, text = root.rows().to_dicts()
    assert layout["label"] == (
        "<|box_start|>120 340 880 410<|box_end|><|ref_start|>title<|ref_end|><|rotate_right|>\n"
        "<|box_start|>100 100 900 500<|box_end|><|ref_start|>image<|ref_end|><|rotate_up|>"
    )
    assert text["messages"] == [
        {"role": "system", "content": "You are a helpful assistant."},
        {"role": "user", "content": "<image>\nText Recognition:"},
        {"role": "assistant", "content": "Title"},
    ]
    assert (layout["prompt"][1]["content"], text["prompt"]) == ("<image>\nLayout Detection:", text["messages"][:2])
    assert text["document_id"] == "doc:Demo:c10502a101aba686"
    assert layout["canonical_record_id"] == "layout:Demo:page_Demo_c10502a101aba686_0000"


@pytest.mark.parametrize("stage", ["rlvr", "eval"])
def test_a_reward_is_chosen_by_task(root, stage):
    root.add("a", [root.block("Word"), root.block("<table><tr><td>a</td></tr></table>", type="table")])
    root.export()
    weights = {"table_teds_v1": 3, "normalized_levenshtein_v1": 1}
    root.build(
        stage=stage,
        reward_profile={"by_task": {"table": {"weights": weights, "repetition_penalty": 0.5}}},
        reward_payload={"by_task": {"text": {"case_sensitive": False}}},
    )
    text, table = root.rows().to_dicts()
    assert table["reward_model"] == {"style": "rule", "ground_truth": "<fcel>a<nl>"}
    assert Reward.parse(table["extra_info"]["reward_profile"]) == Reward(weights, repetition_penalty=0.5)
    assert Reward.parse(text["extra_info"]["reward_profile"]).score("WORD", "Word").score == 1


def test_tables_that_otsl_cannot_hold_are_counted_and_stay_html(root):
    tables = [
        "<table><tr><td>a</td><td>b</td></tr><tr><td>c</td></tr></table>",
        "<table><tr><td>&lt;LOD</td></tr></table>",
        '<table><tr><td>a</td><td rowspan="2">b</td></tr><tr><td colspan="2">c</td></tr></table>',
        "<table><tr><td><table><tr><td>x</td></tr></table></td></tr></table>",
        '<table><tr><td colspan="900000000">x</td></tr></table>',
        '<table><tr><td><img src="data:image/png;base64,AA"/></td></tr></table>',
    ]
    root.add("a", [root.block(html, type="table") for html in tables])
    root.export()
    assert root.labels("table") == tables
    manifest = root.build().view.manifest
    assert root.rows()["label"].to_list() == ["<fcel>a<fcel>b<nl><fcel>c<ecel><nl>", "<fcel><LOD<nl>"]
    assert manifest.repairs == {"table_padded": 1}
    assert manifest.rejects == dict.fromkeys(
        ["image_in_table", "nested_table", "overlapping_spans", "table_too_large"], 1
    )
    root.build(target_serialization={"table": "table_html_v1"})
    assert root.rows()["label"].to_list() == tables[:5]


@pytest.mark.parametrize("stage", ["sft", "rlvr", "eval"])
def test_labels_that_would_break_a_run_stay_canonical_but_leave_the_view(root, stage):
    labels = ["Use the <image> tag", "<video>", "<|im_end|>", "a <fcel> b", "\u200b", "fine <b>"]
    escaped = root.block("<table><tr><td>&lt;image&gt;</td></tr></table>", type="table")
    root.add("a", [*map(root.block, labels), escaped])
    root.export()
    assert root.labels() == labels
    assert root.build(stage=stage).view.manifest.rejects == {"empty_label": 1, "reserved_token": 5}
    assert root.rows()["label"].to_list() == ["fine <b>"]
    assert pl.read_ndjson(next((root.path / "views/v/rejects").iterdir())).height == 6


def test_shapes_past_200_always_go_and_the_limit_can_be_lowered(root):
    root.add("a", [root.block(str(height), (0, 0, 1, height / 100)) for height in (4, 5, 10)], root.noise((1000, 100)))
    root.export()
    root.build(model_family=None)
    assert root.rows()["label"].to_list() == ["5", "10"]
    assert root.build(model_family=None, image_policy={"filter": {"max_aspect_ratio": 180}}).view.manifest.rejects == {
        "aspect_ratio": 2
    }


def test_layout_boxes_follow_padding(root):
    root.add("a", [root.block(bbox=(0, 0, 1, 0.5))], root.noise((200, 100)))
    root.export()
    root.build(include=[{"task": "layout"}], image_transform={"layout": {"resize_to": 56, "pad_to_square": True}})
    assert read_layout(root.rows()["label"][0])[0][:4] == (0, 250, 1000, 500)
    (image,) = root.images()
    assert (image.size, image.getpixel((28, 3))) == ((56, 56), (0, 0, 0))


@given(st.integers(100, 5000), st.integers(0, 999), st.integers(1, 1000))
def test_a_layout_label_gives_back_minerus_own_thousandths(side, start, length):
    end = min(1000, start + length)
    region = Region("text", (start / 1000 * side, 0, end / 1000 * side, 0.01))
    label = label_format("mineru_layout_box_v1").write([region], Frame(side, side, (0, 0, side, side)))
    assert read_layout(label.text)[0][:4] == (start, 0, end, 1)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ({"category": "header"}, 20),
        ({"category": {"in": ["header", "footer"]}, "source_document_id": ["d1", "d2"]}, 2),
        ({"category": {"not_in": "header"}}, 40),
        ({"source_document_id": {"contains": "d1"}}, 33),
        ({"source_document_id": {"not_contains": ["d1", ".*"]}}, 27),
        ({"quality_flags": {"not_contains": ["needs_review"]}}, 60),
        ({"language": {"not_in": ["zh"]}}, 60),
        ({"language": None}, 60),
        ({"source_type": {"not_in": ["x' OR 1=1 --", "(SELECT 1 FROM read_csv('f'))"]}}, 60),
    ],
)
def test_where_values_are_data(corpus, where, rows):
    assert corpus.build(include=[{"task": "text", "where": where}]).view.manifest.split_counts == {"train": rows}


def test_flags_can_be_filtered_on(root):
    root.add("a", [root.block("clamped", (0.1, 0.1, 1.01, 0.5)), root.block("clean")])
    root.export()
    root.build(include=[{"task": "text", "where": {"quality_flags": {"not_contains": ["box_clamped"]}}}])
    assert root.rows()["label"].to_list() == ["clean"]


def test_overlapping_includes_give_a_row_once_and_excludes_are_counted(corpus):
    manifest = corpus.build(
        include=[{"task": "text"}, {"task": "text", "sources": "S"}, {"task": "formula"}],
        exclude=[{"where": {"category": "header"}}],
    ).view.manifest
    assert (manifest.split_counts, manifest.deselected) == ({"train": 40}, {"excluded": 20})
    assert corpus.rows()["id"].is_unique().all()


@pytest.mark.parametrize(
    ("level", "column"), [("document", "document_id"), ("page", "page_id"), ("record", "canonical_record_id")]
)
def test_a_sample_keeps_the_lowest_hashes_across_parts(corpus, level, column):
    corpus.build("all")
    corpus.build(sample={"level": level, "count": 7, "seed": 3})
    assert set(corpus.rows()[column]) == lowest(set(corpus.rows("all")[column]), 7, seed=3)


def test_rows_out_of_a_samples_scope_pass(corpus):
    rules = [
        {"where": {"category": "header"}, "count": 0},
        {"level": "record", "count": 39},
        {"tasks": "table", "count": 1},
    ]
    corpus.build(sample=rules)
    assert corpus.rows().height == 39
    assert not corpus.rows()["label"].str.starts_with("head").any()


def test_documents_stay_in_the_split_that_their_hash_gives(corpus):
    view = corpus.build(split_policy={"seed": 7, "train_ratio": 0.5, "val_ratio": 0.25}).view
    assert list(view.manifest.splits) == ["train", "val", "test"]
    for split, (low, high) in {"train": (0, 0.5), "val": (0.5, 0.75), "test": (0.75, 1)}.items():
        for document_id in corpus.rows(split=split)["document_id"]:
            assert low <= int(hashlib.sha256(f"7:{document_id}".encode()).hexdigest()[:12], 16) / 16**12 < high


def test_shards_keep_to_their_rows_and_bytes_and_share_one_schema(root):
    root.add("a", [root.block(bbox=(0, 0, 1, 1 - number / 100)) for number in range(5)], root.noise((400, 350)))
    root.export()
    assert [file.rows for file in root.build(shard_size=3).view.manifest.splits["train"]] == [3, 2]
    view = root.build(shard_policy={"max_shard_mb": 1}).view
    assert [file.rows for file in view.manifest.splits["train"]] == [2, 2, 1]
    assert sorted((view.root / "train").iterdir()) == view.files("train")
    first, *others = map(pq.read_schema, view.files("train"))
    assert all(first.equals(other, check_metadata=True) for other in others)


def test_a_second_view_touches_no_page(corpus):
    corpus.build("first", mode="source_reference")
    shutil.rmtree(corpus.pages)
    corpus.build("ablation", mode="nested_reference", exclude=[{"where": {"category": "header"}}])
    corpus.build("embedded")
    assert set(corpus.rows("ablation")["images"].explode().struct.field("image")) <= set(
        corpus.rows("first")["images"].explode().struct.field("image")
    )
    assert [image.tobytes() for image in corpus.images("embedded")] == [
        image.tobytes() for image in corpus.images("first")
    ]


def test_a_dry_run_counts_as_the_build_does_and_writes_nothing(corpus):
    corpus.add("bad", [corpus.block("<image>")])
    corpus.export(shard_size=6)
    before = corpus.published()
    config = load_view_config(
        corpus.view_file(split_policy={"train_ratio": 0.5, "val_ratio": 0.5}, sample={"count": 19})
    )
    estimate = ocr_data.estimate_view(config, workers=ocr_data.Workers(1))
    assert corpus.published() == before
    assert not (corpus.path / "views").exists()
    manifest = ocr_data.build_view(config, workers=ocr_data.Workers(1)).view.manifest
    assert (estimate.row_counts, estimate.rejects, estimate.deselected) == (
        manifest.row_counts,
        manifest.rejects,
        manifest.deselected,
    )
    assert estimate.disk_bytes == pytest.approx(manifest.image_bytes, rel=0.1)


def test_the_resolved_config_builds_the_same_view_and_the_users_is_untouched(corpus):
    path = corpus.view_file(
        exclude=[{"where": {"category": "header"}}], reward_payload={"case_sensitive": False}, sample={"count": 9}
    )
    written = path.read_bytes()
    view = ocr_data.build_view(load_view_config(path), workers=ocr_data.Workers(1)).view
    again = ocr_data.build_view(load_view_config(view.root / "view.resolved.yaml"), workers=ocr_data.Workers(1))
    assert (again.view.manifest, path.read_bytes()) == (view.manifest, written)


def test_a_users_profile_starts_from_the_family_and_is_sandboxed(root):
    root.add("a", [root.block(bbox=(0, 0, 0.5, 0.1))])
    root.export()
    profile = root.path / "mine.yaml"
    profile.write_text('system_prompt: null\ntask:\n  default: "Read the {{ task }}.{{ image_placeholder }}"')
    root.build(prompt_profile="mine.yaml")
    assert root.rows()["prompt"].to_list() == [[{"role": "user", "content": "Read the text.<image>"}]]
    assert root.images()[0].height == 28
    for template, message in (("<image>{{ task.__class__.__mro__ }}", "unsafe"), ("Read.", "exactly once")):
        profile.write_text(json.dumps({"task": {"text": template}}))
        with pytest.raises(ConfigError, match=message):
            root.build(prompt_profile="mine.yaml")


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ({"include": [{"sources": ["s"]}]}, StoreError, "Did you mean 'S'"),
        ({"exclude": [{"sources": ["Other"]}]}, StoreError, "`exclude` names the source 'Other'"),
        ({"include": [{"task": "table"}]}, DataError, "would have no rows.* S 1 layout, 1 text"),
        ({"exclude": [{"task": "text"}]}, DataError, "All were dropped: 1 excluded"),
        ({"prompt_profile": "mineru25"}, ConfigError, "Did you mean 'mineru2.5'"),
        ({"target_serialization": {"table": "enhanced_otsl"}}, ConfigError, "Did you mean 'enhanced_otsl_v1'"),
        ({"reward_profile": {"default": "table_teds"}}, ConfigError, "Did you mean 'table_teds_v1'"),
    ],
)
def test_a_view_that_cannot_be_built_says_why(root, keys, error, message):
    root.add("a")
    root.export()
    with pytest.raises(error, match=message):
        root.build(**keys)
    assert not (root.path / "views/v/manifest.json").exists()


def test_a_view_in_use_is_not_rebuilt(corpus):
    with corpus.build().view.in_use(), pytest.raises(BusyError, match="in use by a run"):
        corpus.build()


def test_other_peoples_files_are_not_replaced_unasked(corpus):
    corpus.build("first", view_root="views/shared")
    (path := corpus.view_file("second")).write_text(
        json.dumps({"name": "second", "view_root": "views/shared", "include": {"task": "text"}})
    )
    with pytest.raises(DataError, match="holds the view shared"):
        ocr_data.build_view(load_view_config(path))
    (corpus.path / "views/old/train").mkdir(parents=True)
    (corpus.path / "views/old/train/part-00000.parquet").touch()
    with pytest.raises(DataError, match="not written by this toolkit"):
        corpus.build("old")
    corpus.build("old", flags={"overwrite": True})
    assert corpus.rows("old").height == 60


def test_a_moved_data_root_still_builds_and_validates(corpus, monkeypatch):
    corpus.build(mode="source_reference")
    corpus.path = corpus.path.rename(corpus.path.with_name("moved"))
    monkeypatch.setenv("OCR_DATA_ROOT", str(corpus.path))
    assert ocr_data.validate_view("v", workers=ocr_data.Workers(1)).ok
    assert View.open("v").stale_sources() == []
    assert corpus.build("layout", include={"task": "layout"}).view.manifest.split_counts == {"train": 20}


def test_two_files_that_both_mean_their_own_folder_do_not_replace_each_other(corpus):
    corpus.build("one", view_root=None)
    with pytest.raises(DataError, match=r"the view of one\.yaml"):
        corpus.build("two", view_root=None)


def test_mineru_trains_on_diagrams_only_when_given_a_format(root):
    root.add(
        "a", [root.block("words"), root.block("A chart.", type="chart"), root.block("x\0y"), root.block("a\ufffd")]
    )
    root.export()
    assert root.build(include={"sources": "S"}).view.manifest.rejects == {"garbled_label": 2}
    assert root.rows()["task"].to_list() == ["layout", "text"]
    with pytest.raises(ConfigError, match="no label format for diagram"):
        root.build(include={"task": "diagram"})
    root.build(include={"task": "diagram"}, target_serialization={"diagram": "plain_text_v1"})
    assert root.rows()["label"].to_list() == ["A chart."]
