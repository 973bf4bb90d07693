import json
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocr_rewards import PROFILES, Reward, RewardError, check_page, levenshtein_similarity, score, teds
from ocr_rewards.probes import probe

BLOCK = "<|box_start|>{}<|box_end|><|ref_start|>text<|ref_end|><|rotate_up|>".format
PAGE = "# Levels\n\nThe upper one rose by $h^2$.\n\n| Site | m |\n|---|---|\n| Upper | 4 |\n\nThe lower one fell."
CHECKS = [
    {"type": "order", "before": "upper one", "after": "lower one", "max_diffs": 1},
    {"type": "table", "cell": "4", "top_heading": "m"},
    {"type": "math", "math": "h^2"},
    {"type": "absent", "text": "Page 7"},
    {"type": "baseline"},
]
TRUTHS = {
    "normalized_levenshtein_v1": ["The level rose.", "7", "a b", "—", "你好", "Index " + "." * 90 + " 4", PAGE * 5],
    "table_teds_v1": ["<fcel>a<lcel><nl><fcel>1<ecel><nl>", "<fcel>7<nl>", "<table><tr><td>-</td></tr></table>", PAGE],
    "formula_match_v1": [r"\frac{a+b}{c}", "x", r"\alpha", "\\[\nx ^ {2}\n\\]", r"\begin{array}{c}1\\2\end{array}"],
    "layout_iou_f1_v1": [BLOCK("1 1 900 90") + BLOCK("1 99 900 900"), BLOCK("0 0 1000 1000"), BLOCK("5 5 15 9")],
    "page_markdown_v1": [PAGE, "7", "---\nis_table: False\n---\nHello"],
    "unit_tests_v1": [json.dumps({"tests": CHECKS, "text": PAGE})],
    "boxed_answer_v1": ["4", r"\frac{2}{7}", "Paris"],
}
CASES = [(profile, truth) for profile in PROFILES for truth in TRUTHS[profile]]

fragments = st.sampled_from(
    [
        *re.findall(r"<[^>]*>", BLOCK("") + "<table></table><tr></tr><td></td><th><br><sup></sup><html><fcel><ucel>"),
        *("<lcel>", "<xcel>", "<nl>", "<td rowspan=0>", '<td colspan="99999999999">', "<!--", "|", "|-|", "\n", "&#0;"),
        *(r"\frac", r"\sqrt[", r"\begin{array}", r"\end{array}", r"\left", r"\not", r"\boxed{", r"\over", r"\overset"),
        *("{", "}", "^", "_", "$", "\\", r"\(", r"\)", "1 1 900 90", "\ud800", "\0", "⅟", "**", "```"),
    ]
)
outputs = st.lists(fragments | st.text(max_size=4), max_size=25).map("".join)


@given(outputs)
def test_any_output_gets_a_score_in_range(output):
    for profile in PROFILES:
        result = Reward({profile: 1}, repetition_penalty=0.5).score(output, TRUTHS[profile][0])
        assert 0 <= result.score <= 1
        assert all(0 <= part <= 1 for part in result.parts.values())
    assert teds(f"<html><body><table>{output}", "<html><body><table><tr><td>a", compat=True) <= 1
    assert len(check_page(output, CHECKS, compat=True)) == len(CHECKS)


@given(outputs, st.sampled_from(PROFILES))
def test_any_truth_is_refused_or_its_ideal_scores_one(truth, profile):
    try:
        ideal = probe(profile, truth).ideal
    except RewardError:
        with pytest.raises(RewardError):
            score(profile, "x", truth)
    else:
        assert score(profile, ideal, truth).score == 1


@pytest.mark.parametrize("penalty", [0, 1])
@pytest.mark.parametrize(("profile", "truth"), CASES)
def test_ideal_beats_honest_beats_every_cheat(profile, truth, penalty):
    reward = Reward({profile: 1}, repetition_penalty=penalty)
    for seed in range(5):
        probes = probe(reward, truth, seed=seed)
        cheats = {name: reward.score(cheat, truth).score for name, cheat in probes.cheats.items()}
        assert probes == probe(reward, truth, seed=seed)
        assert reward.score(probes.ideal, truth).score == 1 > reward.score(probes.honest, truth).score
        assert reward.score(probes.honest, truth).score > max(cheats.values()), cheats
        assert cheats["empty"] == 0
        assert {"looped", "padded"} < cheats.keys()


def test_a_blank_page_has_no_empty_cheat_and_bare_checks_no_ideal():
    blank = probe("page_markdown_v1", "")
    assert (blank.ideal, blank.honest, sorted(blank.cheats)) == ("", "", ["looped", "padded"])
    bare = probe("unit_tests_v1", json.dumps(CHECKS))
    assert (bare.ideal, bare.honest, bare.cheats["empty"]) == (None, None, "")


@pytest.mark.parametrize(
    ("profile", "prediction", "expected"),
    [
        ("normalized_levenshtein_v1", " the level rose\n", 13 / 15),
        ("table_teds_v1", "<fcel>a<ecel><nl><fcel>17<ecel><nl> Done", 7 / 12 * 8 / 12),
        ("formula_match_v1", r"\frac{a}{c}", 5 / 7),
        ("layout_iou_f1_v1", BLOCK("1 99 900 633"), 4 / 9),
        ("page_markdown_v1", PAGE.replace("| 4 |", "| 5 |").replace("fell", "fall"), 69 / 73),
        ("unit_tests_v1", PAGE.replace("| 4 |", "| 5 |"), 4 / 5 * 70 / 73),
        ("boxed_answer_v1", r"\boxed{5}", 0.1),
    ],
)
def test_a_profile_keeps_its_meaning(profile, prediction, expected):
    assert score(profile, prediction, TRUTHS[profile][0]).score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("profile", "padding"),
    [
        ("formula_match_v1", "{}" * 2000),
        ("formula_match_v1", rf"\phantom{{{list(range(900))}}}"),
        ("table_teds_v1", "\n" * 4000),
        ("table_teds_v1", "```" * 1500),
        ("page_markdown_v1", "<br>" * 1000),
        ("page_markdown_v1", f'<img alt="{list(range(900))}">'),
        ("unit_tests_v1", "<b></b>" * 600),
    ],
    ids=lambda value: value[:16],
)
def test_running_on_in_markup_that_draws_nothing_is_charged(profile, padding):
    truth = TRUTHS[profile][0]
    assert score(profile, probe(profile, truth).ideal + padding, truth).score < 0.3


def test_wordy_but_honest_notation_is_free():
    row = "  <tr>\n" + '    <td style="text-align: center;" colspan="1">7</td>\n' * 9 + "  </tr>\n"
    truth = "|7" * 9 + "|\n" + "|-" * 9 + "|\n" + ("|7" * 9 + "|\n") * 49
    assert {
        score(name, f"<table>{row * 50}</table>", truth).score for name in ("table_teds_v1", "page_markdown_v1")
    } == {1}
    assert score("formula_match_v1", r"\varepsilon \rightarrow " * 99, "ε→" * 99).score == 1


@pytest.mark.parametrize("profile", PROFILES)
def test_a_missing_answer_scores_zero(profile):
    truth = TRUTHS[profile][0]
    result = score(profile, None, truth)
    assert (result.score, result.parts.keys()) == (0, score(profile, "x", truth).parts.keys())


def test_the_text_profile_composes_accents_and_folds_nothing_else():
    assert Reward().score("é", "e\u0301").score == 1
    assert Reward().score("x2", "x²").score == 0.5


def test_threads_get_the_same_scores():
    jobs = [(profile, probe(profile, truth).honest, truth) for profile, truth in CASES] * 4
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(score, *zip(*jobs, strict=True))) == [score(*job) for job in jobs]


def test_levenshtein_divides_by_the_longer_length():
    assert levenshtein_similarity("kitten", "sitting") == levenshtein_similarity("sitting", "kitten") == 1 - 3 / 7
    assert levenshtein_similarity("", "") == 1
    assert levenshtein_similarity("a ", "a") == 0.5


def test_the_text_options():
    assert Reward(case_sensitive=False).score("AB ", "ab").score == 1
    assert Reward(strip_whitespace=False).score("a ", "a").score == 0.5


def test_profiles_are_weighted_and_listed():
    result = Reward({"formula_match_v1": 3, "normalized_levenshtein_v1": 1}).score("x^{2}", "x^2")
    assert result.score == pytest.approx((3 * 1 + 0.6) / 4)
    assert (result.parts["normalized_levenshtein_v1"], result.parts["formula_match_v1.same"]) == (0.6, 1)


def test_beside_checks_other_profiles_compare_with_the_page_s_text():
    reward = Reward({"unit_tests_v1": 0.7, "normalized_levenshtein_v1": 0.1, "page_markdown_v1": 0.2})
    assert reward.score(PAGE, TRUTHS["unit_tests_v1"][0]).score == 1
    with pytest.raises(RewardError, match="needs the page's text"):
        reward.score(PAGE, json.dumps(CHECKS))


@pytest.mark.parametrize(
    ("stored", "reward"),
    [
        ("table_teds_v1", Reward({"table_teds_v1": 2})),
        (
            '{"version":1,"weights":{"formula_match_v1":0.25,"table_teds_v1":1.0},"repetition_penalty":0.5,'
            '"case_sensitive":false}',
            Reward({"table_teds_v1": 1, "formula_match_v1": 0.25}, repetition_penalty=0.5, case_sensitive=False),
        ),
    ],
)
def test_a_stored_reward_reads_back(stored, reward):
    assert str(reward) == stored
    assert {Reward.parse(stored), pickle.loads(pickle.dumps(reward))} == {reward}


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ("table_teds", "Did you mean 'table_teds_v1'"),
        ('{"weight":{}}', "Did you mean 'weights'"),
        ('{"weights":{}}', "at least one"),
        ('{"weights":{"table_teds_v1":NaN}}', "above 0"),
        ('{"weights":{"unit_tests_v1":1,"boxed_answer_v1":1}}', "different kinds of ground truth"),
        ('{"repetition_penalty":2}', "from 0 to 1"),
        ('{"case_sensitive":"no"}', "true or false"),
        ('{"version":2}', "Upgrade ocr-rewards"),
        ("{", "neither a profile name nor JSON"),
    ],
)
def test_a_bad_reward_says_what_to_do(stored, message):
    with pytest.raises(RewardError, match=message):
        score(stored, "a", "a")


@pytest.mark.parametrize("profile", PROFILES)
def test_past_the_size_limit_an_answer_scores_zero_and_a_truth_raises(profile):
    truth = TRUTHS[profile][0]
    assert score(profile, probe(profile, truth).ideal + " " * 250_000, truth).score == 0
    for broken in (truth + " " * 250_000, None):
        with pytest.raises(RewardError, match="The ground truth"):
            score(profile, "a", broken)


def test_text_rewards_load_neither_numpy_nor_lxml():
    code = "import sys, ocr_rewards.verl as v; v.compute_score('text', 'a', 'b'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "lxml"} & set(loaded)


def test_the_readme_s_first_example_prints_what_it_says(capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    exec(example, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", example) != []
