"""Formats write and parse, and rewards compare what they parse."""

import json
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ocr_rewards import Reward, RewardError
from ocr_rewards.evaluation import MarkupSurvey, lacks_markup, score_answer
from ocr_rewards.formats import FormatError, Frame, Page, Region, label_format
from ocr_rewards.formats.page import write_page_markdown
from ocr_rewards.formats.registry import FORMATS
from ocr_rewards.formats.table import read_html
from ocr_rewards.probes import probe
from ocr_rewards.verl import compute_score

FRAME = Frame(1000, 1000, (0, 0, 1000, 1000))
TABLE = (
    '<table><thead><tr><td></td><td colspan="2">R&amp;D</td></tr></thead>'
    "<tr><th>Oslo</th><td>1</td><td>2</td></tr></table>"
)
REGIONS = (
    Region("header", (100, 10, 900, 30), label="Annual report"),
    Region("title", (100, 50, 900, 90), label="## Costs"),
    Region("table_caption", (100, 100, 900, 120), label="Table 1"),
    Region("table", (100, 130, 900, 300), label=TABLE),
    Region("equation", (100, 320, 900, 360), label=r"\frac{a}{b} > 1"),
    Region("list", (100, 400, 900, 480)),
    Region("text", (100, 400, 900, 440), label="1. Wages"),
    Region("text", (100, 440, 900, 480), label="2. Rent"),
    Region("image", (100, 500, 900, 800)),
    Region("image_caption", (100, 810, 900, 830), label="Figure 1"),
    Region("code", (100, 900, 1000, 1000), label="  x = 1"),
)
PAGE = Page(write_page_markdown(REGIONS), regions=REGIONS)
TARGETS = {"text": "Zweck des Staates", "formula": r"\frac{a}{b} > 1", "table": TABLE, "page": PAGE, "layout": REGIONS}
DOCTAGS = [name for name in FORMATS.built_in if name.startswith("doctags")]
WORDS = st.text(st.sampled_from("ab <>/_&é\n\\(){}$1"), min_size=1, max_size=30).map(str.strip).filter(bool)
SOUP = st.lists(st.sampled_from([*label_format("doctags_page_v1").tokens, "<loc_600>", "<loc_9>", "a", " ", "<", "\n"]))


def natural(name, template=None):
    own = label_format(name, template)
    reward = Reward(Reward.parse(own.reward).weights, format=name, template=template)
    return reward, own.write(TARGETS[own.tasks[0]], FRAME).text


def test_a_page_is_written_as_the_model_writes_it():
    assert natural("doctags_page_v1")[1] == (
        "<doctag><page_header><loc_50><loc_5><loc_450><loc_15>Annual report</page_header>\n"
        "<section_header_level_2><loc_50><loc_25><loc_450><loc_45>Costs</section_header_level_2>\n"
        "<otsl><loc_50><loc_65><loc_450><loc_150><ecel><ched>R&D<lcel><nl><rhed>Oslo<fcel>1<fcel>2<nl>"
        "<caption><loc_50><loc_50><loc_450><loc_60>Table 1</caption></otsl>\n"
        "<formula><loc_50><loc_160><loc_450><loc_180>\\frac{a}{b} > 1</formula>\n"
        "<unordered_list><list_item><loc_50><loc_200><loc_450><loc_220>1. Wages</list_item>\n"
        "<list_item><loc_50><loc_220><loc_450><loc_240>2. Rent</list_item>\n</unordered_list>\n"
        "<picture><loc_50><loc_250><loc_450><loc_400><caption><loc_50><loc_405><loc_450><loc_415>Figure 1</caption>"
        "</picture>\n<code><loc_50><loc_450><loc_499><loc_499><_unknown_>  x = 1</code>\n</doctag>"
    )


def test_a_page_parses_back_to_its_markdown_and_its_boxes():
    parsed = label_format("doctags_page_v1").parse(natural("doctags_page_v1")[1])
    table = '<table><tr><td></td><th colspan="2">R&amp;D</th></tr><tr><th>Oslo</th><td>1</td><td>2</td></tr></table>'
    assert parsed.text == PAGE.markdown.replace(TABLE, table)
    assert [box[:4] for box in parsed.boxes[:-1]] == [one.box for one in REGIONS[:-1] if one.category != "list"]


@pytest.mark.parametrize(
    ("html", "headers"),
    [
        (
            "<tr><th>a</th><th>b</th></tr><tr><th>c</th><td>d</td></tr>",
            {(0, 0): "column", (0, 1): "column", (1, 0): "row"},
        ),
        ("<tr><td></td><th>b</th></tr><tr><td>c</td><td>d</td></tr>", {(0, 1): "column"}),
        ("<tr><th>a</th><td>b</td></tr>", {(0, 0): "row"}),
        ("<thead><tr><td>a</td></tr><tbody><tr><td>b</td></tr>", {(0, 0): "column"}),
    ],
)
def test_header_cells_are_found(html, headers):
    assert read_html(f"<table>{html}</table>").headers == headers


@pytest.mark.parametrize("template", [None, "<ocr>\n{{ label }}\n</ocr>", "Answer: {{label}}"])
@pytest.mark.parametrize("name", FORMATS.built_in)
def test_a_perfect_native_answer_scores_one(name, template):
    reward, label = natural(name, template)
    assert Reward.parse(str(reward)) == reward
    assert compute_score("task", label, label, {"reward_profile": str(reward)})["score"] == 1
    assert reward.score("", label).score == 0


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("doctags_formula_v1", r"<formula><loc_0><loc_0><loc_500><loc_500>\frac { a } { b } > 1</formula>"),
        ("doctags_text_v1", "<doctag><title><loc_9><loc_99><loc_300><loc_120>Zweck des Staates</title></doctag>"),
    ],
)
def test_a_crops_box_and_kind_of_element_are_free(name, answer):
    reward, label = natural(name)
    assert reward.score(answer, label).score == 1


@pytest.mark.parametrize("name", DOCTAGS)
def test_content_without_its_wrappers_gains_nothing_and_loses_in_training(name):
    reward, label = natural(name)
    flawed = label.replace("Oslo", "0slo").replace("Zweck", "3weck").replace("> 1", "> 7")
    stripped = re.sub(r"<(?!.cel>|.hed>|nl>)[^<> ]+>", "", flawed)
    whole = reward.score(flawed, label).score
    assert 0.7 < whole < 1
    assert 0 < reward.score(stripped, label, forgive_format=True).score <= whole
    assert reward.score(stripped, label).score <= whole / 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda label: label.removesuffix("</doctag>"),
        lambda label: label.replace("<loc_0>", "", 1),
        lambda label: label.replace("<loc_0>", "<loc_501>", 1),
        lambda label: label.replace("</text>", "</title>"),
        lambda label: label.replace("</doctag>", "<text><loc_1><loc_1><loc_2><loc_2></text></doctag>"),
        lambda label: label.replace("</doctag>", "<picture><loc_1><loc_1><loc_2><loc_2></picture>" * 99 + "</doctag>"),
        lambda label: label + "\n" * 999,
        lambda label: label + "<loc_",
        lambda label: label.replace("text>", "page_footer>"),
        lambda label: label.replace("text>", "formula>"),
        lambda label: label.replace("Zweck", "<_junk_>Zweck"),
        lambda label: label.replace("Zweck", "Zw</text><text><loc_1><loc_1><loc_2><loc_2>eck"),
    ],
)
def test_an_answer_that_breaks_its_format_gets_half(spoil):
    reward, label = natural("doctags_text_v1")
    assert [reward.score(spoil(label), label, forgive_format=way).score for way in (False, True)] == [0.5, 1]


def test_another_dialects_answer_is_compared_by_content():
    table, page = natural("doctags_table_v1"), natural("doctags_page_v1")
    assert table[0].score(TABLE, table[1], forgive_format=True).score == 1
    assert page[0].score(PAGE.markdown, page[1], forgive_format=True).parts["page_markdown_v1"] == 1


def test_a_pages_checks_are_run_on_its_markdown():
    label = natural("doctags_page_v1")[1]
    tests = [{"type": "absent", "text": "Annual report"}, {"type": "table", "cell": "1", "left": "Oslo"}]
    reward, truth = Reward({"unit_tests_v1": 1}, format="doctags_page_v1"), json.dumps({"tests": tests, "text": label})
    assert reward.ideal(truth) == label
    assert reward.score(label, truth).score == 1
    assert reward.score(label.replace("page_header", "text"), truth).parts["passed"] == 0.5


def test_a_bare_answer_keeps_what_only_looks_like_its_wrapper():
    reward = Reward(format="plain_text_v1", template='"{{ label }}"')
    assert reward.score('he said "hi" ok', '"he said "hi" ok"', forgive_format=True).score == 1


def test_a_boxed_answer_may_be_wrapped():
    reward = Reward({"boxed_answer_v1": 1}, format="plain_text_v1", template="<answer>{{ label }}</answer>")
    assert reward.ideal("7") == r"<answer>\boxed{7}</answer>"
    assert [reward.score(answer, "7").score for answer in (reward.ideal("7"), r"\boxed{7}")] == [1, 0.5]


@given(WORDS, st.sampled_from(["doctags_text_v1", "doctags_formula_v1"]))
def test_text_is_refused_or_comes_back(text, name):
    try:
        label = label_format(name).write(text, FRAME)
    except FormatError as error:
        assume(error.reason != "tag_in_label")
        raise
    parsed = label_format(name).parse(label.text)
    assert parsed.keeps_format
    assert parsed.text.replace("< ", "<") == text.replace("< ", "<") if label.repair else parsed.text == text


@given(WORDS, WORDS, WORDS)
def test_a_template_is_undone(before, text, after):
    assume("{{" not in before + after and "{" not in before[-1])
    own = label_format("plain_text_v1", f"{before}{{{{ label }}}}{after}")
    assert own.parse(own.write(text, FRAME).text)[:2] == (text, True)


@pytest.mark.parametrize(
    "template", ["no slot", "{{ label }}{{ label }}", "{{ label | upper }}", "{{ task }}{{ label }}"]
)
def test_a_template_that_has_no_inverse_is_refused(template):
    with pytest.raises(RewardError, match="exactly once"):
        Reward(format="plain_text_v1", template=template)


@given(SOUP.map("".join), st.sampled_from(list(FORMATS.built_in)))
def test_any_answer_gets_a_score(answer, name):
    reward, label = natural(name)
    assert 0 <= reward.score(answer, label).score <= reward.score(answer, label, forgive_format=True).score <= 1


@pytest.mark.parametrize("piece", ["<text>", "<loc_1>", "<otsl><fcel>", "<", "<_", "<picture><a>", " "])
@pytest.mark.parametrize("name", DOCTAGS)
def test_a_runaway_answer_gets_nothing(name, piece):
    reward, label = natural(name)
    assert (
        reward.score("<doctag><text><loc_1><loc_1><loc_2><loc_2>" + piece * (200_000 // len(piece)), label).score < 0.01
    )


@pytest.mark.parametrize("name", DOCTAGS)
def test_no_cheat_beats_an_honest_answer(name):
    reward, label = natural(name)
    probes = probe(reward, label)
    honest = reward.score(probes.honest, label)
    assert honest.parts["format"] == 1
    assert max(reward.score(cheat, label).score for cheat in probes.cheats.values()) < honest.score < 1
    assert "unwrapped" in probes.cheats


def row_of(name, template=None, *, told=True):
    reward, label = natural(name, template)
    ids = dict.fromkeys(("id", "canonical_record_id", "source_name", "document_id", "prompt_template_id"), "x")
    profile = {"reward_profile": str(reward if told else Reward())}
    return ids | {"task": "text", "label": label, "target_format": name, "extra_info": profile, "prompt": []}


def warnings_for(row, answers):
    survey = MarkupSurvey()
    for answer in answers:
        survey.add(row, answer)
    return list(survey.warnings())


def test_markup_that_most_answers_share_is_reported_unless_the_format_has_it():
    tagged, plain = natural("doctags_text_v1")[1], row_of("plain_text_v1", told=False)
    (warning,) = warnings_for(plain, [tagged, tagged, "Zweck"])
    assert "Most text responses hold </doctag> </text> <doctag> <loc_0>, which the format plain_text_v1" in warning
    assert warnings_for(plain, [tagged, "Zweck", "a <b> c"]) == []
    assert warnings_for(row_of("doctags_text_v1"), [tagged.replace("text>", "title>")]) == []
    assert warnings_for(row_of("plain_text_v1", "<ocr>{{ label }}</ocr>"), ["<ocr>Zweck</ocr>"]) == []


def test_an_evaluation_scores_content_and_notes_the_format():
    row = row_of("doctags_text_v1")
    scored = score_answer(row, "Zweck des Staates")
    assert (scored.score, scored.keeps_format) == (1, False)
    assert "1 of 2 responses break their format" in warnings_for(row, [row["label"], "Zweck"])[0]
    assert lacks_markup("<loc_0><loc_0><loc_499><loc_499>Zweck", row["label"])


PLUGIN = """
from ocr_rewards import Result, Scorer
from ocr_rewards.formats import Label, LabelFormat, Parsed

SHOUTED = LabelFormat(("text",), lambda text, _: Label(text.upper()), lambda text: Parsed(text.lower(), text.isupper()))
EXACT = Scorer(lambda prediction, truth: Result(float(prediction == truth), {}))
"""


def test_a_package_can_add_a_format_and_a_reward(tmp_path, monkeypatch):
    (tmp_path / "lab.py").write_text(PLUGIN)
    (info := tmp_path / "lab-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[ocr_rewards.formats]\nshouted_v1 = lab:SHOUTED\nplain_text_v1 = lab:SHOUTED\n"
        "[ocr_rewards.rewards]\nexact_v1 = lab:EXACT\nwrong_v1 = lab:SHOUTED\nabsent_v1 = lab:ABSENT\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    reward = Reward({"exact_v1": 1}, format="shouted_v1")

    assert [reward.score(answer, "A WORD").score for answer in ("A WORD", "a word", "A WARD")] == [1, 0.5, 0]
    assert {"looped", "padded", "unwrapped"} < probe(reward, "A WORD").cheats.keys()
    assert label_format("plain_text_v1").write("a", FRAME).text == "a"
    for name, words in (("wrong_v1", "is no Scorer"), ("absent_v1", "does not load"), ("exakt_v1", "mean 'exact_v1'")):
        with pytest.raises(RewardError, match=words):
            Reward({name: 1})


@pytest.mark.parametrize(
    ("weights", "task", "cheat"),
    [
        (["layout_iou_f1_v1", "page_markdown_v1"], "layout", "blanketed"),
        (["layout_iou_f1_v1", "formula_match_v1"], "layout", "blanketed"),
        (["table_teds_v1", "page_markdown_v1", "formula_match_v1"], "table", "empty_cells"),
    ],
)
def test_a_mixed_reward_is_probed_by_the_profile_that_knows_most(weights, task, cheat):
    truth = natural("mineru_layout_box_v1")[1] if task == "layout" else TABLE
    assert cheat in probe(Reward(dict.fromkeys(weights, 1)), truth).cheats


@pytest.mark.parametrize("truth", ["An SVG has a <text> element", "Press <nl>", "<formula>x</formula>"])
def test_text_that_spells_a_tag_is_not_taken_for_lost_markup(truth):
    assert not lacks_markup("An SVG has a text element", truth)


@pytest.mark.parametrize("name", ["doctags_page_v1", "mineru_layout_box_v1"])
@pytest.mark.parametrize("box", [(100, 100, 1002, 200), (-2, 100, 200, 200), (1100, 1100, 1200, 1200)])
def test_a_box_off_the_page_is_refused(name, box):
    regions = (Region("text", box, label="a"),)
    with pytest.raises(FormatError) as refusal:
        label_format(name).write(Page("a", regions=regions) if "page" in name else regions, FRAME)
    assert refusal.value.reason == "bad_box"


def test_a_survey_counts_broken_formats_from_the_scores():
    row, survey = row_of("doctags_text_v1"), MarkupSurvey()
    for answer in (row["label"], "Zweck", "", None):
        survey.add_text(row, answer)
        survey.add_score(score_answer(row, answer))
    assert list(survey.warnings()) == warnings_for(row, [row["label"], "Zweck"]) != []


@pytest.mark.parametrize("token", ["<|im_end|>", "</s>", "<|user|>"])
def test_an_end_token_left_in_an_answer_is_reported(token):
    (warning,) = warnings_for(row_of("plain_text_v1"), [f"Zweck{token}"])
    assert "keep their end token" in warning
