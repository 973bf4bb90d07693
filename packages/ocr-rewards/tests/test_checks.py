import json

import pytest

from ocr_rewards import RewardError, check_page, score

PROSE = "The **upper** reservoir rose by 3–4 metres.\n\nThe lower one fell."
TABLE = (
    "<table><thead><tr><td rowspan=2>Site</td><td colspan=2>Level</td></tr><tr><td>May</td><td>June</td></tr></thead>"
    "<tr><th>Upper</th><td>4.1</td><td>3.8</td></tr><tr><th>Lower</th><td>2.0</td><td>1&amp;2</td></tr></table>"
)


def verdicts(output, **test):
    """Return the default verdict, then olmOCR's."""
    return tuple(check_page(output, [test], compat=compat)[0] for compat in (False, True))


def test_compat_gives_olmocr_s_verdicts(golden):
    rows = golden("unit_tests.jsonl")
    wrong = [row["test"] for row in rows if check_page(row["output"], [row["test"]], compat=True) != [row["passed"]]]
    assert rows
    assert wrong == []


@pytest.mark.parametrize(
    ("output", "test", "passes"),
    [
        (PROSE, {"type": "present", "text": "upper reservoir rose by 3-4"}, True),
        (PROSE, {"type": "present", "text": "UPPER"}, False),
        (PROSE, {"type": "present", "text": "UPPER", "case_sensitive": False, "first_n": None}, True),
        (PROSE, {"type": "present", "text": "uper reservoir", "max_diffs": 1}, True),
        (PROSE, {"type": "absent", "text": "upper", "last_n": 20}, True),
        (PROSE, {"type": "order", "before": "upper", "after": "lower"}, True),
        (PROSE, {"type": "order", "before": "lower", "after": "upper"}, False),
        (PROSE, {"type": "order", "before": "resevoir", "after": "lover one", "max_diffs": 1}, True),
        (PROSE, {"type": "order", "before": "resevoir", "after": "lover ore", "max_diffs": 1}, False),
        (TABLE, {"type": "table", "cell": "3.8", "up": "June", "left": "4.1", "down": "1&2"}, True),
        (TABLE, {"type": "table", "cell": "2.0", "top_heading": "Level", "left_heading": "Lower"}, True),
        (TABLE, {"type": "table", "cell": "2.0", "top_heading": "4.1"}, False),
        (TABLE, {"type": "table", "cell": "Site", "right": "May"}, True),
        (TABLE, {"type": "table", "cell": "Site", "up": "Site"}, False),
        ("<table><tr><td>a</td></tr><tr><td>b</td></tr>", {"type": "table", "cell": "b", "top_heading": "a"}, True),
        ("| k | v |\n|---|---|\n| a | 7 |", {"type": "table", "cell": "7", "top_heading": "v"}, True),
        ("| k | v |\n|---|---|\n| a | 7 |", {"type": "table", "cell": "7", "ignore_markdown_tables": True}, False),
        (r"So $x^{2}$ holds.", {"type": "math", "math": "x^2"}, True),
        (r"\[ x = 1, y = 2 \]", {"type": "math", "math": "x=1"}, True),
        ("$x^3$", {"type": "math", "math": "x^2"}, False),
        ("$x^1 + y$", {"type": "math", "math": "x_1 + y"}, False),
        ("$x$", {"type": "math", "math": "x", "ignore_dollar_delimited": True}, False),
        (PROSE, {"type": "format", "text": "upper", "format": "bold"}, True),
        (PROSE, {"type": "format", "text": "upper", "format": "italic"}, False),
        ("<EM>in vivo</EM>", {"type": "format", "text": "In Vivo", "format": "italic", "case_sensitive": False}, True),
        ("x\n## The *whole* story\ny", {"type": "format", "text": "whole story", "format": "heading"}, True),
        ("#hashtag", {"type": "format", "text": "hashtag", "format": "heading"}, False),
        ("as said,[^2] then", {"type": "footnote", "marker": "2", "appears_before_marker": "As said"}, True),
        ("as said¹² then", {"type": "footnote", "marker": "12", "appears_after_marker": "then"}, True),
        ("as said<sup>*</sup> then", {"type": "footnote", "marker": "*", "appears_after_marker": "said"}, False),
        ("[^2]: The note itself", {"type": "footnote", "marker": "2"}, False),
        (PROSE, {"type": "baseline"}, True),
        ("Contents " + ". " * 80 + "7", {"type": "baseline"}, True),
        ("Text" + "ab" * 31, {"type": "baseline"}, False),
        ("", {"type": "baseline"}, False),
        ("漢字", {"type": "baseline", "check_disallowed_characters": True}, False),
        ("![A page](a.png)", {"type": "baseline", "max_length": 0}, False),
        ("![A page](a.png)", {"type": "baseline", "max_length": 0, "max_length_skips_image_alt_tags": True}, True),
    ],
)
def test_both_modes_agree_on_honest_pages(output, test, passes):
    assert verdicts(output, **test) == (passes, passes)


@pytest.mark.parametrize(
    ("output", "test"),
    [
        ("\n", {"type": "present", "text": "two words"}),
        ("nothing alike", {"type": "present", "text": "zq", "max_diffs": 2}),
        ("lower, upper. upper, lower.", {"type": "order", "before": "upper", "after": "lower"}),
        ("Intro. " + "Total due now. " * 200, {"type": "baseline"}),
        ("**w**", {"type": "format", "text": "two words", "format": "bold"}),
        (r"\(x=12\), \(x=1.5\), \(x=1^2\), x=1", {"type": "math", "math": "x=1"}),
        ("$x_2$", {"type": "math", "math": "x^2"}),
        ("$I + v$", {"type": "math", "math": r"\mathcal{I} + \vec{v}"}),
        ("Intro <!-- two words -->", {"type": "present", "text": "two words"}),
        ("Text" + "a" * 40 + "\n", {"type": "baseline"}),
    ],
)
def test_the_default_closes_loopholes(output, test):
    assert verdicts(output, **test) == (False, True)


@pytest.mark.parametrize(
    ("output", "test"),
    [
        ("漢字", {"type": "baseline"}),
        (r"It costs $5, so $x^{2}$ holds.", {"type": "math", "math": "x^2"}),
        ("a<br />b", {"type": "present", "text": "a b"}),
        ("<table><tr><td>a<td>b<tr><td>c<td>d</table>", {"type": "table", "cell": "d", "left": "c"}),
        ("| k | v |\n|---|---|\n| a \\| b | 7 |", {"type": "table", "cell": "7", "left": "a | b"}),
    ],
)
def test_the_default_passes_right_answers_that_olmocr_fails(output, test):
    assert verdicts(output, **test) == (True, False)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({"type": "colour", "id": "f7"}, "Check f7: the type 'colour' is not supported"),
        ({"type": "format", "text": "a", "format": "red"}, "format is 'red'"),
        ({"type": "footnote"}, "marker is missing"),
        ({"type": "present", "txt": "a"}, "no key 'txt'"),
        ({"type": "present", "text": " "}, "text is missing or blank"),
        ({"type": "present", "text": "a", "max_diffs": "2"}, "max_diffs is '2'"),
        ({"type": "order", "before": "ab", "after": "cd", "max_diffs": 2}, "over half"),
        ({"type": "table"}, "cell is missing"),
        ({"type": "math", "math": r"\quad"}, "draws nothing"),
        ("present", "Check 1 is 'present'"),
    ],
)
def test_an_invalid_check_is_refused_by_name(test, message):
    with pytest.raises(RewardError, match=message):
        check_page(PROSE, [test])


def test_silence_and_loops_earn_nothing_from_absent_checks():
    truth = json.dumps([{"type": "absent", "text": "Page 7"}, {"type": "present", "text": "never written"}])
    answers = PROSE, "", "\n", "Total due now. " * 200
    assert [score("unit_tests_v1", answer, truth).score for answer in answers] == [0.5, 0, 0, 0]


def test_silence_is_right_on_a_blank_page():
    truth = json.dumps([{"type": "baseline", "max_length": 3}, {"type": "absent", "text": "Page 7"}])
    assert [score("unit_tests_v1", answer, truth).score for answer in ("", PROSE)] == [1, 0]


def test_the_true_text_makes_padding_cost():
    truth = json.dumps({"tests": [{"type": "present", "text": "reservoir"}], "text": PROSE})
    assert score("unit_tests_v1", PROSE, truth).score == 1
    assert score("unit_tests_v1", PROSE * 2, truth).score == 0.5


def test_a_true_page_that_holds_both_orders_scores_one():
    page = "Pumps, then valves. Again: Pumps, then valves."
    truth = json.dumps({"tests": [{"type": "order", "before": "Pumps", "after": "valves"}], "text": page})
    assert score("unit_tests_v1", page, truth).score == 1


def test_past_the_limit_of_near_matches_only_exact_ones_count():
    test, noise = {"type": "order", "before": "axbxcx", "after": "dxexfx", "max_diffs": 3}, "x" * 60_000
    assert verdicts("axbxc! dxexfx", **test) == (True, True)
    assert verdicts("axbxc! dxexfx" + noise, **test) == (False, False)
    assert verdicts("axbxcx dxexfx" + noise, **test) == (True, True)


def test_a_long_walk_to_a_heading_and_huge_spans_get_a_verdict():
    test = {"type": "table", "cell": "a", "top_heading": "b"}
    assert verdicts("| b |\n" + "| a |\n" * 20_000, **test) == (True, True)
    assert verdicts("<table><tr><td rowspan=300000 colspan=300000>a</table>" * 1000, **test) == (False, False)
