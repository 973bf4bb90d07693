import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ocr_data
from ocr_data.views.rows.page_checks import derive_checks
from ocr_rewards import check_page, score
from ocr_rewards.formats import Page
from ocr_schema import ConfigError

TABLE = "<table><tr><td>Year</td><td>Sales</td></tr><tr><td>2021</td><td>48</td></tr></table>"
FIRST, SECOND = "The first paragraph opens the page.", "A second paragraph comes well after it."
PAGES = {"prompt_profile": "olmocr", "include": [{"sources": ["S"]}]}


def article(root, *more):
    blocks = [
        ("header", "Journal of Worked Examples"),
        ("title", "Yearly results"),
        ("text", FIRST),
        ("equation", r"\[\frac{a}{b} = c^2\]"),
        ("table", TABLE),
        ("image", None),
        ("text", SECOND),
        ("page_number", "7"),
        *more,
    ]
    return [root.block(text, (0.1, at / 10, 0.9, at / 10 + 0.08), kind) for at, (kind, text) in enumerate(blocks)]


def test_one_store_trains_a_crop_model_and_a_page_model(root):
    root.add("a", article(root), root.noise((200, 100)))
    root.export()
    root.build("crops")
    root.build("pages", **PAGES)
    assert root.rows("crops").height == 7
    assert root.rows("pages")["label"].to_list() == [
        "---\nprimary_language: null\nis_rotation_valid: True\nrotation_correction: 0\n"
        "is_table: False\nis_diagram: False\n---\n"
        f"# Yearly results\n\n{FIRST}\n\n\\[\n\\frac{{a}}{{b}} = c^2\n\\]\n\n{TABLE}\n\n{SECOND}"
    ]
    assert root.images("pages")[0].size == (1288, 644)
    assert ocr_data.validate_view("pages").ok


def test_a_view_of_all_tasks_composes_pages_only_when_asked(root):
    root.add("a", article(root))
    root.export()
    root.build(prompt_profile="default", include=[{"sources": ["S"]}])
    assert set(root.rows()["task"]) == {"layout", "text", "table", "formula"}
    root.build(prompt_profile="default", include=[{"tasks": ["page", "table"]}])
    assert sorted(root.rows()["task"]) == ["page", "table"]


def test_a_page_with_an_unlabelled_region_is_dropped(root):
    root.add("whole", article(root))
    root.add("holed", article(root, ("text", "")))
    root.export()
    manifest = root.build(**PAGES).view.manifest
    assert (manifest.split_counts, manifest.rejects) == ({"train": 1}, {"incomplete_page": 1})


def test_a_sideways_page_says_how_to_turn_it(root):
    root.add("a", [root.block(FIRST, angle=90)])
    root.export()
    root.build(**PAGES)
    assert "is_rotation_valid: False\nrotation_correction: 90\n" in root.rows()["label"][0]


def test_each_kind_of_mistake_fails_its_own_check(root):
    root.add("a", article(root))
    root.export()
    root.build(stage="rlvr", **PAGES)
    row = root.rows().row(0, named=True)
    label, truth = row["label"], row["reward_model"]["ground_truth"]
    tests = json.loads(truth)["tests"]
    assert score(row["extra_info"]["reward_profile"], label, truth).score == 1

    def failed(answer):
        return {test["type"] for test, passed in zip(tests, check_page(answer, tests), strict=True) if not passed}

    assert failed(label) == set()
    assert failed(f"Journal of Worked Examples\n{label}") == failed(f"{label}\n\n7") == {"absent"}
    assert failed(label.replace(FIRST, "@").replace(SECOND, FIRST).replace("@", SECOND)) == {"order"}
    assert failed(label.replace(SECOND, "")) == {"present", "order"}
    assert failed(label.replace("<td>2021</td><td>48</td>", "<td>48</td><td>2021</td>")) == {"table"}
    assert failed(label.replace("c^2", "c_2")) == {"math"}
    assert ocr_data.smoke_test_rewards("v").findings.ok


PIECES = [
    "word ",
    "Another sentence here. ",
    "\n\n",
    r"\(x^2 + y_1\)",
    "$",
    "**",
    "_",
    TABLE,
    "| a | b |\n|-|-|\n",
    "页面文字。",
]


@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=30), max_size=30), st.lists(st.text(max_size=20), max_size=3)
)
def test_any_page_passes_all_of_its_own_checks(pieces, running_heads):
    checks = derive_checks(Page(markdown := "".join(pieces), running_heads=tuple(running_heads)))
    assert checks
    assert all(check_page(markdown, checks))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ image_placeholder }}{{ task.__class__.__mro__ }}", "unsafe"),
        ("{{ image_placeholder }}{% include '/etc/passwd' %}", "cannot be rendered"),
    ],
)
def test_a_users_template_reaches_nothing(root, template, message):
    root.add("a")
    root.export()
    (root.path / "mine.yaml").write_text(json.dumps({"task": {"default": template}}))
    with pytest.raises(ConfigError, match=message):
        root.build(prompt_profile="mine.yaml")
