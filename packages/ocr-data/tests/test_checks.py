"""The validations and the smoke test pass good data, and name each kind of bad data."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ocr_data
from ocr_data.checks import smoke_test
from ocr_rewards.probes import Probes
from ocr_schema import Source

INLINE = ocr_data.Workers(1)
TABLE = "<table><tr><td>Year</td><td>Sales</td></tr><tr><td>2024</td><td>1,200</td></tr></table>"
EVERY_TASK = [{"tasks": ["layout", "text", "table", "formula"]}]


@pytest.fixture
def source(root):
    for name in ("first page", "second page", "third page"):
        root.add(name, [root.block(name), root.block(TABLE, type="table"), root.block("x^2 + y_1", type="equation")])
    root.export()
    return root


def edit_first_row(path, /, **changes):
    table = pq.read_table(path, partitioning=None)
    first, *rest = table.to_pylist()
    changed = {key: value(first, rest) if callable(value) else value for key, value in changes.items()}
    pq.write_table(pa.Table.from_pylist([first | changed, *rest], table.schema), path)


def kinds(findings):
    return set(findings.problems) - {"changed_file"}


@pytest.mark.parametrize(
    ("table", "changes", "kind"),
    [
        ("text", {"record_id": lambda _, rest: rest[0]["record_id"]}, "duplicate_id"),
        ("text", {"region_id": "region:gone"}, "missing_region"),
        ("text", {"region_id": lambda _, rest: rest[0]["region_id"]}, "missing_region"),
        ("text", {"target": {"latex": "x"}}, "empty_target"),
        ("layout", {"image_asset_id": None}, "missing_asset"),
        ("regions", {"bbox": [10, 10, 101, 50]}, "bad_box"),
        ("regions", {"bbox": [float("nan"), 10, 20, 50]}, "bad_box"),
        ("regions", {"bbox": [10, 10]}, "bad_box"),
        ("regions", {"rotation": 45}, "bad_rotation"),
        ("regions", {"document_id": "doc:gone"}, "missing_page"),
        ("documents", {"num_pages": 2}, "wrong_page_count"),
        ("assets", {"path": "gone.png"}, "missing_image"),
    ],
)
def test_a_fault_in_the_store_is_named(source, table, changes, kind):
    assert ocr_data.validate_canonical("S", workers=INLINE).ok
    edit_first_row(Source.open(source.path / "canonical", "S").files(table)[0], **changes)
    assert set(ocr_data.validate_canonical("S", workers=INLINE).problems) == {"changed_file", kind}


def test_an_asset_of_another_size_fits_neither_its_page_nor_its_file(source):
    edit_first_row(Source.open(source.path / "canonical", "S").files("assets")[0], width=1)
    problems = ocr_data.validate_canonical("S", workers=INLINE).problems
    assert set(problems) == {"changed_file", "missing_asset", "needs_new_export"}


def test_faults_in_the_stores_files_are_named(source):
    files = Source.open(source.path / "canonical", "S").files
    shutil.copy(files("text")[0], files("text")[0].with_name("copy.parquet"))
    pq.write_table(pa.table({"page_id": [1]}), files("pages")[0])
    files("table")[0].write_bytes(b"PAR1")
    files("formula")[0].unlink()
    findings = ocr_data.validate_canonical(workers=INLINE)
    assert kinds(findings) == {"stray_file", "wrong_schema", "unreadable_file"}
    assert findings.problems["unreadable_file"].count == 2


def turns(user):
    return [{"role": "user", "content": user}]


@pytest.mark.parametrize(
    ("stage", "changes", "kind"),
    [
        ("rlvr", {"label": "a <video> tag"}, "reserved_token"),
        ("rlvr", {"label": " "}, "empty_label"),
        ("rlvr", {"prompt": turns("Text:")}, "placeholder_count"),
        ("rlvr", {"prompt": turns("<image><audio>")}, "placeholder_count"),
        ("rlvr", {"prompt": []}, "bad_prompt"),
        ("rlvr", {"reward_model": None}, "missing_value"),
        ("rlvr", {"extra_info": {"reward_profile": "cdm"}}, "bad_reward"),
        ("rlvr", {"id": lambda _, rest: rest[0]["id"]}, "duplicate_id"),
        ("sft", {"messages": lambda row, _: row["prompt"]}, "bad_messages"),
        ("sft", {"images": [{"bytes": None, "path": "a.png"}]}, "missing_image"),
        ("sft", {"images": lambda row, _: [{"bytes": row["images"][0]["bytes"][:-200]}]}, "bad_image"),
        ("sft", {"image_sizes": [{"width": 80, "height": 41}]}, "bad_image"),
    ],
)
def test_a_row_that_would_break_verl_is_named(source, stage, changes, kind):
    view = source.build(stage=stage).view
    assert ocr_data.validate_view("v", workers=INLINE).ok
    edit_first_row(view.files("train")[0], **changes)
    findings = ocr_data.validate_view("views/v", workers=INLINE)
    assert kinds(findings) == {kind}
    assert "row 0" in findings.problems[kind].examples[0]


def test_missing_crops_long_shapes_and_empty_shards_are_named(source):
    view = source.build(mode="source_reference", shard_size=6).view
    (source.path / source.rows()["images"][0][0]["image"]).unlink()
    assert ocr_data.validate_view(view.root, require_images=False, workers=INLINE).ok
    pq.write_table(pq.read_schema(view.files("train")[1]).empty_table(), view.files("train")[1])
    findings = ocr_data.validate_view(view.root, max_aspect_ratio=1.5, workers=INLINE)
    assert kinds(findings) == {"missing_image", "aspect_ratio", "empty_shard"}


def test_a_document_in_two_splits_is_refused(source):
    source.build(split_policy={"level": "record", "train_ratio": 0.5, "val_ratio": 0.5})
    assert kinds(ocr_data.validate_view("v", workers=INLINE)) == {"document_in_two_splits"}
    assert ocr_data.validate_view("v", allow_split_documents=True, workers=INLINE).ok


@pytest.mark.parametrize(
    "by_task",
    [
        {},
        {
            "table": "table_teds_v1",
            "formula": "formula_match_v1",
            "layout": "layout_iou_f1_v1",
            "text": "page_markdown_v1",
        },
    ],
)
def test_the_smoke_test_passes_sound_rewards(source, by_task):
    source.build(stage="rlvr", include=EVERY_TASK, reward_profile={"by_task": by_task}, shard_size=5)
    result = ocr_data.smoke_test_rewards("v", limit=8)
    assert result.findings.ok
    assert {task: scores.rows for task, scores in result.tasks.items()} == dict.fromkeys(EVERY_TASK[0]["tasks"], 2)
    for scores in result.tasks.values():
        assert (
            scores.means["label"] == 1 > scores.means["honest"] > scores.means["looped"] >= scores.means["empty"] == 0
        )
    assert ocr_data.smoke_test_rewards("v", limit=0).findings.rows == 12


def test_the_smoke_test_finds_a_truth_that_its_reward_cannot_read(source):
    source.build(stage="sft", reward_profile="table_teds_v1")
    assert ocr_data.smoke_test_rewards("v").findings.problems["reward_raises"].count == 6


def test_the_smoke_test_fails_a_cheat_that_pays_and_damage_that_is_free(source, monkeypatch):
    source.build(stage="rlvr")
    monkeypatch.setattr(smoke_test, "probe", lambda _, truth, seed: Probes(truth, f"{truth} ", {"padded": f" {truth}"}))
    assert kinds(ocr_data.smoke_test_rewards("v").findings) == {"cheat_pays", "damage_is_free"}


def test_the_smoke_test_finds_a_tokenizer_that_changes_labels(source):
    tokenizers = pytest.importorskip("tokenizers")
    source.build(stage="rlvr")
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: at for at, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<fcel>", "<nl>"])
    tokenizer.save(str(source.path / "tokenizer.json"))
    assert ocr_data.smoke_test_rewards("v", model=source.path).findings.ok
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.save(str(source.path / "tokenizer.json"))
    result = source.run("reward-smoke-test", "--view", "v", "--model", source.path, "--json")
    assert result.returncode == 1
    assert "comes back as 'year" in json.loads(result.stdout)["problems"]["tokenizer_changes_label"]["examples"][0]


def test_the_smoke_test_shows_what_a_tokenizer_adds_to_a_label(root):
    tokenizers = pytest.importorskip("tokenizers")
    root.add("a", [root.block("word")])
    root.export()
    root.build(stage="rlvr")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "word": 1}, "?"))
    tokenizer.decoder = tokenizers.decoders.Replace("word", "words")
    tokenizer.save(str(root.path / "tokenizer.json"))
    problem = ocr_data.smoke_test_rewards("v", model=root.path).findings.problems["tokenizer_changes_label"]
    assert problem.examples[0].endswith("'' comes back as 's'")
