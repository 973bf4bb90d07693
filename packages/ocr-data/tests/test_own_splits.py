"""Views of datasets that bring their own splits, questions, pairs or checks."""

import json

import pytest
from PIL import Image

import ocr_data
from ocr_rewards import score
from ocr_schema import ConfigError, load_source_config


def export(root, adapter, rows=None, name="D", **keys):
    if rows is not None:
        (root.pages / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        keys = {"source_path": str(root.pages), "data_file": f"{name}.jsonl"} | keys
    (path := root.path / f"{name}.yaml").write_text(json.dumps({"dataset_name": name, "adapter": adapter} | keys))
    ocr_data.export_source(load_source_config(path), workers=ocr_data.Workers(1))


def test_upstream_splits_are_kept_and_a_leak_between_them_is_closed(root):
    splits = {"a": "train", "b": "validation", "c": "test", "copy-of-c": "train", "d": None}
    for name in splits:
        root.noise(seed=ord(name[-1])).save(root.pages / f"{name}.png")
    export(root, "pairs", [{"image": f"{name}.png", "text": name, "split": split} for name, split in splits.items()])
    view = root.build(split_policy={"upstream": True, "train_ratio": 1}).view
    labels = {split: sorted(root.rows(split=split)["label"]) for split in view.manifest.splits}
    assert labels == {"train": ["a", "d"], "val": ["b"], "test": ["c"]}
    assert view.manifest.rejects == {"duplicate_across_splits": 1}


@pytest.mark.parametrize("mode", ["embedded", "source_reference"])
def test_questions_with_and_without_an_image_share_a_view(root, mode):
    root.noise().save(root.pages / "a.png")
    sure, unsure = [r"So \boxed{4}", r"\boxed{4}", r"\boxed{5}"], [r"\boxed{1}", r"\boxed{2}", r"\boxed{3}"]
    rows = [
        {"question": "What is {{ 2 + 2 }}?", "answers": sure},
        {"question": "How many dots?", "answers": sure, "image": "a.png"},
        {"question": "Who knows?", "answers": unsure},
    ]
    export(root, "teacher-answers", rows)
    include = [{"task": "question", "where": {"agreement": {"at_least": 0.6}}}]
    root.build(stage="rlvr", prompt_profile="default", include=include, mode=mode)
    rows = {row["prompt"][-1]["content"]: row for row in root.rows().to_dicts()}
    ask = "\nPut the final answer in \\boxed{}."
    assert {prompt: len(row["images"]) for prompt, row in rows.items()} == {
        "What is {{ 2 + 2 }}?" + ask: 0,
        "<image>\nHow many dots?" + ask: 1,
    }
    assert {row["reward_model"]["ground_truth"] for row in rows.values()} == {"4"}
    assert ocr_data.validate_view("v").ok
    assert ocr_data.smoke_test_rewards("v").findings.ok
    assert ocr_data.write_preview("v", output=root.path / "v.html").sampled_rows == 2
    assert all(ocr_data.trace(row["id"]).record["answer"] == "4" for row in rows.values())


def test_a_template_that_loses_the_question_is_refused(root):
    export(root, "teacher-answers", [{"question": "Why?", "answers": [r"\boxed{1}"]}])
    (root.path / "mine.yaml").write_text(json.dumps({"task": {"question": "{{ image_placeholder }}Answer."}}))
    with pytest.raises(ConfigError, match="leaves the question out"):
        root.build(prompt_profile="mine.yaml", model_family="default", include=[{"task": "question"}])


def test_imported_pairs_are_written_in_the_models_format(root):
    root.noise().save(root.pages / "a.png")
    table = "<table><tr><td>{}</td></tr></table>".format
    answers = table("b"), table("a").replace("td", "th"), None
    rows = [{"image": "a.png", "label": table("a"), "rejected": worse} for worse in answers]
    export(root, "pairs", rows, task="table")
    manifest = root.build(stage="preference").view.manifest
    assert root.rows().select("chosen", "rejected").rows() == [("<fcel>a<nl>", "<fcel>b<nl>")]
    assert manifest.rejects == {"equal_answers": 1, "no_rejected_answer": 1}


@pytest.mark.parametrize("stage", ["sft", "rlvr", "eval"])
@pytest.mark.parametrize("profile", ["olmocr", "default"])
def test_a_blank_page_is_kept_and_silence_is_its_right_answer(root, stage, profile):
    Image.new("RGB", (60, 80), "white").save(root.pages / "blank.png")
    (root.pages / "blank.md").write_text("---\nprimary_language: null\nis_table: False\n---")
    export(root, "pairs", source_path=str(root.pages))
    root.build(stage=stage, prompt_profile=profile, include=[{"task": "page"}])
    row = root.rows().row(0, named=True)
    truth = row.get("reward_model", {}).get("ground_truth", row["label"])
    assert score(row["extra_info"]["reward_profile"], "", truth).score == 1
    assert score(row["extra_info"]["reward_profile"], "Made-up words.", truth).score < 0.1
    assert ocr_data.validate_view("v").ok


def test_a_benchmark_of_checks_is_recognised_in_another_tools_transcripts(root, samples):
    bench = samples / "olmocr-bench"
    export(root, "olmocr-bench", name="Bench", source_path=str(bench))
    names = ["olmo2-pg4", "math_2503_04086", "openstax_caculus_pg_273", "earnings", "lincoln_letter", "small_page_size"]
    texts = {name: (bench / f"olmocr_pipeline/{name}_pg1_repeat1.md").read_text() for name in names}
    texts["unrelated"] = (samples / "olmocr-mix/simple_document/edgar.md").read_text()
    for number, (name, text) in enumerate(texts.items()):
        root.noise(seed=number).save(root.pages / f"{name}.png")
        (root.pages / f"{name}.md").write_text(text)
    export(root, "pairs", source_path=str(root.pages))
    view = root.build(prompt_profile="default", include=[{"source": "D"}], decontaminate="Bench").view
    kept = [ocr_data.trace(row_id).document["annotation"].stem for row_id in root.rows()["id"]]
    assert (kept, view.manifest.rejects) == (["unrelated"], {"benchmark_overlap": 6})
