"""How a label is drawn, and how two drawings are compared."""

import json
import re
from itertools import pairwise

import lxml.html
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocr_data.html.difference import differences, mark_differences
from ocr_data.html.markup import direction, draw_label
from ocr_data.html.pictures import Picture, place_boxes
from ocr_rewards.evaluation import box_errors, canonical_form
from ocr_rewards.formats.layout import LayoutBox

SCRIPT = "<script>document.title = 'ran'</script>"
PIECES = [SCRIPT, "<img src=x onerror=1>", "[a](http://x)", "![a](http://x)", "<http://x>", r"\href{javascript:1}{a}"]
PIECES += [r"\(", r"\)", "$$", r"\text{", "}", "<table><tr><td onclick=1>", "</td></tr></table>", "<fcel>", "<nl>", "`"]
PIECES += ["```", "\n", '" onclick="1', "\ufdd00\ufdd0", r"\(x^2\)", r"\eqref{a}", "**", "1. ", "# ", "|-|"]
LABELS = st.lists(st.sampled_from(PIECES) | st.text("ab <>&\\{}字ب", max_size=4), max_size=12).map("".join)
TASKS = st.sampled_from(["text", "table", "formula", "page"])


def tree(drawing):
    return lxml.html.fragment_fromstring(str(drawing), create_parent="div")


def drawn(label, task):
    return tree(draw_label(label, task))


def marks(truth, prediction, task):
    drawings = mark_differences(draw_label(truth, task), draw_label(prediction, task))
    return [[one.text_content() for one in tree(own).xpath("//mark | //*[@data-differs]")] for own in drawings]


@given(LABELS, LABELS, TASKS)
def test_a_label_keeps_its_text_and_gets_no_markup_into_a_page(label, other, task):
    plain = draw_label(f"7531 {label}", task)
    marked = tree(mark_differences(plain, draw_label(other, task))[0])
    assert "7531" in marked.text_content()
    assert marked.text_content() == tree(plain).text_content()
    assert not marked.xpath("//script | //img | //a | //style | //iframe | //svg")
    assert not marked.xpath("//@href | //@src | //@id | //@*[starts-with(name(), 'on')]")


@pytest.mark.parametrize("task", ["text", "table", "formula", "page", "question"])
def test_markup_in_a_label_is_shown_as_text(task):
    assert SCRIPT in drawn(rf"\text{{{SCRIPT}}}", task).text_content().replace("\xa0", " ").replace("’", "'")


@pytest.mark.parametrize(
    ("latex", "lines"),
    [
        (r"\text{if a<b then c}", ["if a<b then c"]),
        (r"\begin{gathered}1\\2\end{gathered}", ["1", "2"]),
        (r"1\\2", ["1", "2"]),
        (r"\begin{split}1&=2\\&=3\end{split}", ["1=2", "=3"]),
        (r"\begin{align}1&=2\end{align}", ["1=2"]),
        (r"1=2\tag{7}", ["1=2(7)"]),
        (r"\boldsymbol{x}\mbox{ok}50\%", ["𝒙ok50%"]),
        (r"\text{\sout{a}\textbf{b}}\\\operatorname{rank}A", ["ab", "rankA"]),
    ],
)
def test_a_formula_loses_nothing_and_gains_nothing(latex, lines):
    (math,) = drawn(latex, "formula").xpath("math")
    rows = math.xpath(".//mtr[not(.//mtr)]") or [math]
    assert [row.text_content().replace("\xa0", " ") for row in rows] == lines


@pytest.mark.parametrize(
    "latex", [r"\frac{a}{b", r"\ce{H2O}", "50% of x", r"a\\% b", r"\def\a#1{\a{#1#1}}\a x", r"x\label{a}", "x" * 4001]
)
def test_a_formula_that_cannot_be_drawn_whole_is_shown_as_its_source(latex):
    assert [code.text for code in drawn(latex, "formula").find_class("undrawn")] == [latex]
    assert f"a \\({latex}\\) b" in drawn(f"a \\({latex}\\) b", "page").text_content()


@pytest.mark.parametrize(
    "name",
    ["<plaintext>", r"\lt q\gt", "<b>a</b>", "</em>", "</mo><script>a</script><mo>", "<![CDATA[><q>]]>", "a<b"],
)
@pytest.mark.parametrize("lines", [r"\operatorname{%s}x\\y", r"\begin{cases}\operatorname*{%s}\end{cases}"])
def test_an_operators_name_gets_no_markup_into_a_page(lines, name):
    assert [code.text for code in drawn(lines % name, "formula").find_class("undrawn")] == [lines % name]
    assert drawn(lines % "rank", "formula").xpath("//mo[.='rank']")


def test_real_formulas_are_drawn_with_all_their_digits(samples):
    pairs = map(json.loads, (samples / "golden/formula_pairs.jsonl").read_text().splitlines())
    formulas = {pair[side] for pair in pairs for side in "ab"}
    pages = json.loads((samples / "omnidocbench/OmniDocBench_demo_subset.json").read_text())
    blocks = [block for page in pages for block in page["layout_dets"] if block["category_type"] == "equation_isolated"]
    formulas |= {block["latex"].strip("$\n") for block in blocks}
    drawings = {latex: drawn(latex, "formula") for latex in formulas}
    undrawn = [latex for latex, drawing in drawings.items() if drawing.find_class("undrawn")]
    assert len(undrawn) < 0.05 * len(formulas), undrawn
    for latex, drawing in drawings.items():
        assert sorted(re.findall("[0-9]", drawing.text_content())) == sorted(re.findall("[0-9]", latex)), latex


def test_a_page_keeps_its_numbers_lines_cells_and_private_characters():
    page = drawn("2019. Founded\n2021. Sold\n\none\ntwo \ue000\n\n| a |\n|---|\n| b | c |\n\n```\\(x\\)\ncode", "page")
    assert [item.text_content().split() for item in page.xpath("//li")] == [["2019.Founded"], ["2021.Sold"]]
    assert page.xpath("//p[br]")[0].text_content() == "one\ntwo \ue000"
    assert [cell.text_content() for cell in page.xpath("//td")] == ["a", "b", "c"]
    assert page.xpath("//pre")[0].text_content().strip() == "xcode"


@pytest.mark.parametrize("line", ["> 50 patients", "2*3*4 = 24", "def __init__ and **bold**", ">> a", "***a** b*"])
def test_a_page_keeps_the_marks_of_quotations_and_emphasis(line):
    assert drawn(line, "page").text_content().strip() == line


@pytest.mark.parametrize("latex", [r"\boldsymbol{0}", r"\bm{\mathrm{0}}", r"\pmb 0", r"1\\\boldsymbol{\text{0}}"])
def test_every_kind_of_symbol_can_be_bold(latex):
    assert [one.text_content() for one in drawn(latex, "formula").find_class("heavy")] == ["0"]


def test_a_line_that_starts_with_bm_is_not_bold():
    assert drawn(r"1\\bm", "formula").text_content() == "1bm"


def test_a_row_of_dashes_too_deep_for_markdown_loses_nothing():
    page = "- " * 80 + "cut here\n\nthe end"
    assert drawn(page, "page").text_content() == page


def test_an_otsl_answer_and_a_table_that_is_cut_off_are_drawn():
    row = {"extra_info": {"reward_profile": "table_teds_v1"}, "target_format": "table_html_v1", "label": "", "task": ""}
    for answer in ("<fcel>a<lcel><nl>", '<table><tr><td colspan="2">a'):
        (cell,) = drawn(canonical_form(row, answer).text, "table").xpath("//td")
        assert (cell.get("colspan"), cell.text_content()) == ("2", "a")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ID الاسم العمر", "rtl"),
        ("שלום is a Hebrew word", "ltr"),
        (r"<td>حيث</td><td>\(a + b = c \cdot d\)</td>", "rtl"),
        ("12.5%", ""),
    ],
)
def test_the_direction_is_that_of_the_words_and_not_of_the_first_letter(text, expected):
    assert direction(text) == expected


@pytest.mark.parametrize(
    ("task", "truth", "prediction", "expected"),
    [
        ("text", "a fine day & night", "a fime bay & night", [["fine day"], ["fime bay"]]),
        ("text", "今天天气", "今夭天气", [["天"], ["夭"]]),
        ("text", "كتاب جديد", "كتاب حديد", [["جديد"], ["حديد"]]),
        ("formula", r"\frac{12}{y}", r"\frac {13} y", [["12"], ["13"]]),
        ("formula", "x^2", "x_2", [["x2"], ["x2"]]),
        ("table", "<table><tr><th>a<td>1.5</table>", "<fcel>a<fcel>1.6<nl>", [["5"], ["6"]]),
        ("table", "<fcel>a<lcel><nl>", "<fcel>a<nl>", [["a"], ["a"]]),
        ("page", "# Title\n\n7. item \\(x=1\\)", "# Title\n\n8. item $x=2$", [["7", "1"], ["8", "2"]]),
    ],
)
def test_only_what_differs_is_marked_in_the_drawings(task, truth, prediction, expected):
    assert marks(truth, prediction, task) == expected
    assert marks(truth, truth, task) == [[], []]


@given(*[st.text("ab <>\\字\n", max_size=30)] * 2)
def test_a_difference_spells_both_texts(truth, prediction):
    stretches = differences(truth, prediction)
    assert "".join(text for kind, text in stretches if kind != "extra") == truth
    assert "".join(text for kind, text in stretches if kind != "missing") == prediction


def test_each_kind_of_wrong_box_is_named():
    true = [LayoutBox(0, top, 500, top + 100, "text") for top in range(0, 700, 100)]
    found = [true[1]._replace(type="title"), true[2]._replace(angle=90), true[3]._replace(x1=400)]
    found += [true[6], true[4], true[5], LayoutBox(600, 0, 900, 100, "text")]
    missing, extra = ({at: error.description for at, error in own.items()} for own in box_errors(true, found))
    assert missing == {0: "missing", 1: "text read as title", 2: "0° read as 90°", 3: "overlap 80%", 6: "out of order"}
    assert extra == {0: "text read as title", 1: "0° read as 90°", 2: "overlap 80%", 3: "out of order", 6: "extra"}
    assert box_errors(true, true) == ({}, {})


@pytest.mark.parametrize("left", [0, 500, 990])
def test_the_numbers_of_boxes_in_one_place_do_not_cover_each_other(left):
    placed = place_boxes([LayoutBox(left, 995, 1000, 1000, "text")] * 8, Picture("", 100, 100), {})
    rights = sorted(box.tag[0] for box in placed)
    assert all(40 <= right <= 1000 for right in rights)
    assert all(later - earlier >= 40 for earlier, later in pairwise(rights))
