import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocr_rewards import Reward
from ocr_rewards.evaluation import ErrorSheet, Folding, confusion_table, count_edits, edits_of_answer, score_answer


def row(number, label, task="text", target_format="plain_text_v1"):
    names = dict.fromkeys(("id", "canonical_record_id", "document_id"), str(number))
    facts = {"task": task, "source_name": "S", "label": label, "target_format": target_format}
    reward = {"reward_profile": str(Reward(format=target_format))}
    return names | facts | {"extra_info": reward, "prompt": [], "prompt_template_id": "p"}


def sheet_of(*answers):
    sheet = ErrorSheet()
    for one, prediction in answers:
        sheet.add(score_answer(one, prediction), edits_of_answer(one, prediction))
    return sheet


def test_a_rate_is_all_edits_over_all_characters_and_not_a_mean_of_rows():
    rates = sheet_of((row(1, "a"), "b"), (row(2, "one two x"), "one two x")).rates().overall
    assert (rates.characters, rates.cer, rates.words, rates.wer) == (10, 0.1, 4, 0.25)
    assert rates.cer_interval == (0, 1)


def test_a_row_with_several_answers_counts_once_and_a_change_is_of_the_rows_that_both_have():
    ours = sheet_of((row(1, "abcd"), "abcd"), (row(1, "abcd"), "ab"), (row(2, "abcd"), ""))
    assert ours.rates().overall.cer == 5 / 8
    change = ours.compared_with(sheet_of((row(1, "abcd"), "a"))).overall
    assert (change.rows, change.cer) == (1, -0.5)


def test_an_empty_truth_gives_no_rate_alone_but_its_insertions_count_beside_others():
    assert sheet_of((row(1, " "), "xy")).rates().overall.cer is None
    assert sheet_of((row(1, " "), "xy"), (row(2, "abcd"), "abcd")).rates().overall.cer == 0.5


def test_markup_is_no_error():
    html = "# Title\n\n<table><tr><td>a &amp; b</td><td>1</td></tr><tr><td>c</td><td>2</td></tr></table>"
    page = row(1, html, "page", "page_markdown_v1")
    assert edits_of_answer(page, "## **Title**\n\n| a & b | 1 |\n|---|---|\n| c | 2 |")[:2] == (17, 0)
    label = "<doctag><text><loc_0><loc_0><loc_9><loc_9>Word</text></doctag>"
    assert edits_of_answer(row(1, label, target_format="doctags_text_v1"), "Ward")[:2] == (4, 1)
    assert edits_of_answer(row(1, "x", "formula", "latex_plain_v1"), "y") is None


@pytest.mark.parametrize(
    ("read", "truth", "folding"),
    [
        ("WORD", "word", Folding(case=True)),
        ("ＡＢ１ ｶﾞ", "AB1 ガ", Folding(width=True)),
        ("“Yes” - it is.", "Yes, it is", Folding(punctuation=True)),
        ("Wasser für", "Waſſer fuͤr", Folding(replacements={"ſ": "s", "u": "u", "uͤ": "ü"})),
    ],
)
def test_folding_forgives_only_when_asked(read, truth, folding):
    assert (count_edits(read, truth).character_edits > 0, count_edits(read, truth, folding).character_edits) == (
        True,
        0,
    )


def test_folding_case_and_width_forgives_no_misreading():
    assert count_edits("strasse x2 s", "straße x² ſ", Folding(case=True, width=True)).word_edits == 3


def test_a_chinese_character_is_a_word():
    assert count_edits("今天天汽 good", "今天天气 good")[2:4] == (5, 1)


def test_edits_that_touch_are_one_confusion_and_the_unseen_are_shown():
    sheet = sheet_of((row(1, "corn burn"), "com bum"), (row(2, "a b"), "ab"), (row(3, "x"), "x\x1b"))
    assert confusion_table(sheet.confusions())[1:] == [
        ["rn", "m", "2"],
        ["(nothing)", "U+001B", "1"],
        ["␣", "(nothing)", "1"],
    ]


@given(st.text("ab c", max_size=20), st.text("ab c", max_size=20))
def test_edits_are_symmetric_and_none_only_for_equal_words(one, other):
    edits, back = count_edits(one, other), count_edits(other, one)
    assert (edits.character_edits, edits.word_edits) == (back.character_edits, back.word_edits)
    assert (edits.character_edits == 0) == (edits.word_edits == 0) == (one.split() == other.split())
