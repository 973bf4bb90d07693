"""A profile decides a view's prompts, labels and pixels, and travels with it."""

import json
import re
from dataclasses import replace
from io import BytesIO

import lxml.html
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ocr_data
from ocr_data.views.keys import key_text
from ocr_data.views.rows.recipe import resolve_recipe
from ocr_rewards.formats import Frame
from ocr_schema import ConfigError, StoreError, View, load_profile, load_view_config, profile_names
from ocr_schema.configs.images import LineWrap, Sheet
from ocr_schema.images.crops import cut_and_encode
from ocr_schema.images.line_wrap import stack_line
from ocr_schema.images.shapes import CropRule, Cut

INLINE = ocr_data.Workers(1)
WRAP = LineWrap(side=256, rows=4)


@pytest.fixture
def build(root):
    root.add("a", [root.block("Zweck")])
    root.export()

    def build_with(profile, name="v", **keys):
        if isinstance(profile, dict):
            (root.path / "own.yaml").write_text(json.dumps(profile))
            profile = "own.yaml"
        return root.build(name, prompt_profile=profile, include=[{"task": "text"}], **keys).view

    return build_with


@pytest.mark.parametrize(
    ("profile", "roles"),
    [({}, ["system", "user"]), ({"system_prompt": None}, ["user"]), ({"extends": "granite-docling"}, ["user"])],
)
def test_a_system_prompt_is_inherited_unless_it_is_null(root, build, profile, roles):
    build(profile)
    assert [turn["role"] for turn in root.rows()["prompt"][0]] == roles


def test_a_profiles_file_may_end_in_capitals(root, build):
    (root.path / "Own.YAML").write_text("extends: mineru2.5")
    assert build("Own.YAML").manifest.profile == "Own"


def test_a_label_is_wrapped_and_unwrapped_for_scoring(root, build):
    view = build({"label_template": {"text": "<ocr>{{ label }}</ocr>"}}, stage="rlvr")
    (row,) = root.rows().to_dicts()
    assert row["label"] == row["reward_model"]["ground_truth"] == "<ocr>Zweck</ocr>"
    answers = ["<ocr>Zwock</ocr>", "Zwock"]
    lines = [json.dumps({"id": row["id"], "sample": n, "prediction": answer}) for n, answer in enumerate(answers)]
    (file := root.path / "answers.jsonl").write_text("\n".join(lines))

    scoring = ocr_data.score_predictions(view.root, file, workers=INLINE)

    assert (scoring.overall.score, scoring.overall.best) == (0.8, 0.8)
    assert ocr_data.smoke_test_rewards(view.root).tasks["text"].means["unwrapped"] == 0.5


def test_an_answer_that_breaks_its_format_is_never_the_chosen_one(root, build):
    profile = {"label_template": {"text": "<ocr>{{ label }}</ocr>"}}
    view = build(profile)
    answers = ["Zweck", "<ocr>Zwock</ocr>", "<ocr>3wock</ocr>"]
    lines = [json.dumps({"id": root.rows()["id"][0], "sample": n, "prediction": one}) for n, one in enumerate(answers)]
    (file := root.path / "answers.jsonl").write_text("\n".join(lines))
    scored = ocr_data.score_predictions(view.root, file, workers=INLINE).scored_file

    build(profile, "pairs", stage="preference", scores={"file": str(scored)})

    assert root.rows("pairs")["chosen", "rejected"].rows() == [tuple(answers[1:])]


def test_the_pages_draw_a_label_by_its_format(root):
    table = "<table><tr><th>Head</th></tr><tr><td>cell</td></tr></table>"
    root.add("a", [root.block("Zweck"), root.block(table, (0.1, 0.6, 0.9, 0.9), "table")])
    root.export()
    view = root.build(prompt_profile="granite-docling", include=[{"tasks": ["page", "table"]}]).view

    page = ocr_data.write_preview(view.root, output=root.path / "p.html").path.read_text()

    assert [cell.text_content() for cell in lxml.html.fromstring(page).xpath("//th[bdi]")].count("Head") == 2
    assert "left: 10.0%; top: 60.0%; width: 80.0%; height: 30.0%" in page


def test_a_view_keeps_its_resolved_profile_and_a_copy_carries_it(root, build):
    view = build({"extends": "granite-docling-lines"}, target_serialization={"table": "table_html_v1"})
    (root.path / "own.yaml").unlink()
    ocr_data.sync_view(view.root, root.path / "copy")

    profile = View.open(root.path / "copy").profile

    assert profile == view.profile
    assert profile.processor == load_profile("granite-docling").processor | {"text": profile.processor["text"]}
    assert (profile.processor["text"]["image_seq_len"], profile.target_serialization["table"]) == (16, "table_html_v1")
    assert root.images()[0].size == (256, 256)


def test_a_view_that_has_lost_the_profile_it_needs_is_refused(build):
    plain, tiled = build("mineru2.5"), build("granite-docling", "tiled")
    for view in (plain, tiled):
        (view.root / "ocr_profiles.json").unlink()
    assert "needs_profile" not in (plain.root / "manifest.json").read_text()
    assert ocr_data.validate_view(plain.root, workers=INLINE).problems == {}
    with pytest.raises(StoreError, match=r"ocr_profiles\.json is missing"):
        ocr_data.validate_view(tiled.root, workers=INLINE)


def test_a_model_family_that_meant_default_still_does(build, caplog):
    assert build(None, model_family="granite-docling").manifest.profile == "default"
    assert "Give it as prompt_profile" in caplog.text


def test_init_writes_no_view_that_the_profile_cannot_build(root):
    names = [path.name for path in ocr_data.init_data_root(root.path / "new", profile="olmocr")]
    assert [name for name in names if name.startswith("view")] == ["view_pages.yaml"]
    root.noise().save(root.pages / "a.png")
    (root.pages / "a.md").write_text("# A page")
    with pytest.raises(ocr_data.DataError, match="only Markdown"):
        ocr_data.init_from_dataset(root.path / "other", root.pages, profile="granite-docling")


def test_processor_options_change_no_row_and_yet_make_another_view(root, build):
    first = build({"processor": {"text": {"size": {"longest_edge": 512}}}}).manifest
    (root.path / "own.yaml").write_text(json.dumps({"processor": {"text": {"size": {"longest_edge": 1024}}}}))
    assert ocr_data.read_status().views[0].stale_config

    second = build("own.yaml").manifest

    assert (second.shards, second.fingerprint == first.fingerprint) == (first.shards, False)


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ({"extends": "granite"}, "own.yaml: extends.*Did you mean 'granite-docling'"),
        ({"label_template": {"text": "{{ label | upper }}"}}, "own.yaml: .*exactly once"),
        ({"processor": {"txet": {}}}, "Did you mean 'text'"),
        ({"target_serialization": {"text": "doctags_table_v1"}}, "no format for text"),
        ({"image_transform": {"text": {"sheet": {"longest_side": 1000, "tile": 512}}}}, "multiple of the tile"),
        ({"image_transform": {"text": {"wrap_line": dict(WRAP), "longest_side": 9}}}, "both set the size"),
    ],
)
def test_a_bad_profile_is_refused(build, profile, words):
    with pytest.raises(ConfigError, match=words):
        build(profile)


def test_a_package_can_add_a_profile(root, build, monkeypatch):
    (info := root.path / "site/lab-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ocr_schema.profiles]\nlab-ocr = lab_profiles:LAB\n")
    (info.parent / "lab_profiles.py").write_text("from pathlib import Path\nLAB = Path(__file__).with_name('lab.yaml')")
    (info.parent / "lab.yaml").write_text("extends: default\ntask: {default: '{{ image_placeholder }}Lab:'}")
    monkeypatch.syspath_prepend(info.parent)

    assert "lab-ocr" in profile_names()
    assert build("lab-ocr").manifest.profile == "lab-ocr"
    assert root.rows()["prompt"][0][-1]["content"] == "<image>Lab:"


def test_init_writes_the_profile_with_the_tasks_that_it_has(root):
    root.add("a", [root.block("Zweck")])
    setup = ocr_data.init_from_dataset(root.path / "new", root.path / "sources/S", profile="granite-docling")
    assert load_view_config(setup.view_config).prompt_profile == "granite-docling"
    assert setup.tasks == ("page", "text", "table", "formula")
    with pytest.raises(ConfigError, match="Did you mean 'granite-docling'"):
        ocr_data.init_from_dataset(root.path / "other", root.path / "sources/S", profile="granite-doclin")
    assert not (root.path / "other").exists()


def test_a_new_setting_changes_a_key_only_where_it_is_set(root):
    recipe = resolve_recipe(load_view_config(root.view_file())).tasks["text"]
    assert CropRule().key == "1aefece4"
    assert "label_template" not in key_text(recipe)
    rules = [CropRule(), CropRule(wrap_line=WRAP), CropRule(wrap_line=LineWrap(side=256, rows=2))]
    rules += [CropRule(sheet=Sheet(longest_side=1024, tile=512, **one)) for one in ({}, {"margin": 1}, {"max_zoom": 2})]
    assert len({rule.key for rule in rules}) == len({key_text(rule) for rule in rules}) == len(rules)
    assert key_text(replace(recipe, label_template="a{{ label }}")) != key_text(recipe)


@given(st.integers(2, 2500), st.integers(2, 1200), st.sampled_from([0, 100]))
def test_a_crop_lies_on_its_sheet_undistorted_and_where_its_frame_says(width, height, margin):
    rule = CropRule(sheet=Sheet(longest_side=1024, tile=512, max_zoom=2, margin=margin))
    cut = Cut(0, 0, width, height, 0, rule)
    image = Image.open(BytesIO(cut_and_encode(np.zeros((height, width), np.uint8), cut).content))
    left, top, right, bottom = image.point(lambda level: 255 - level).getbbox()
    frame = Frame(*rule.frame((width, height)))

    assert image.size == cut.size
    assert sorted(image.size) in ([512, 1024], [1024, 1024])
    assert (left if right - left >= bottom - top else top) >= margin
    assert abs((right - left) * height - (bottom - top) * width) <= max(width, height)
    scales = [image.width / frame.width, image.height / frame.height] * 2
    assert np.multiply(frame.content, scales) == pytest.approx([left, top, right, bottom])


@given(st.integers(1, 3000), st.integers(1, 200), st.integers(0, 9))
def test_a_wrapped_line_keeps_every_column_in_order(width, height, seed):
    width, height = CropRule(wrap_line=WRAP).content_size((width, height))
    line = np.random.default_rng(seed).integers(0, 255, (height, width), np.uint8)

    rows = stack_line(line, WRAP).reshape(4, 64, 256)[:, (64 - height) // 2 :][:, :height]

    assert np.array_equal(np.hstack([row[:, row[0] < 255] for row in rows]), line)


@pytest.mark.parametrize(("paper", "ink"), [(255, 0), (0, 200)])
def test_a_line_is_cut_between_its_words(paper, ink):
    line = np.full((20, 400), paper, np.uint8)
    line[6:14, :200] = line[6:14, 215:] = ink
    rows = stack_line(line, WRAP)[[32, 96]]
    assert (rows == ink).sum(axis=1).tolist() == [200, 185]


@pytest.mark.parametrize("transform", [{"sheet": {"longest_side": 64, "tile": 32}}, {"wrap_line": dict(WRAP)}])
def test_crop_limits_that_have_no_effect_are_named(build, caplog, transform):
    build("granite-docling", image_transform={"text": transform})
    assert "crop" not in caplog.text
    build("mineru2.5", image_transform={"text": transform})
    assert "`crop` limits have no effect on text" in caplog.text


def test_a_views_profile_is_read_once(build):
    view = build("default")
    assert view.profile is view.profile


@pytest.mark.parametrize(
    ("keys", "warned"),
    [
        ({}, ["layout: layout_iou_f1_v1", "table: table_teds_v1"]),
        ({"reward_profile": "normalized_levenshtein_v1"}, ["layout: layout_iou_f1_v1", "table: table_teds_v1"]),
        ({"reward_profile": {"by_task": {"layout": "layout_iou_f1_v1"}}}, ["table: table_teds_v1"]),
        ({"reward_profile": {"by_task": {"table": "normalized_levenshtein_v1"}}}, ["layout: layout_iou_f1_v1"]),
        ({"include": [{"task": "text"}]}, []),
    ],
)
def test_layout_and_tables_left_on_edit_similarity_are_named_with_the_remedy(root, caplog, keys, warned):
    root.add("a", [root.block(), root.block("<table><tr><td>1</td></tr></table>", (0.1, 0.6, 0.9, 0.9), "table")])
    root.export()
    root.build(**{"include": [{"tasks": ["layout", "text", "table"]}]} | keys)
    assert re.findall(r"edit similarity.*by_task: \{(.*)\}\}`", caplog.text) == warned
