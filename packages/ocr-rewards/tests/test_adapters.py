import pickle

import pytest

from ocr_rewards import RewardError
from ocr_rewards.trl import RewardFunction
from ocr_rewards.verl import compute_score

OTSL, HTML = "<fcel>a<nl>", "<table><tr><td>a</td></tr></table>"


def test_verl_gets_the_same_keys_for_every_task():
    table = compute_score("table", HTML, OTSL, {"reward_profile": "table_teds_v1"})
    text = compute_score(data_source="text", solution_str="", ground_truth="a", extra_info=None, unused=1)
    assert table == {"score": 1, "perfect": 1, "empty": 0, "repetition": 0}
    assert text == {"score": 0, "perfect": 0, "empty": 1, "repetition": 0}


def test_verl_sees_loops_even_with_no_penalty():
    assert compute_score("text", "a" * 100, "a")["repetition"] == 0.99


def test_the_row_s_profile_wins_over_the_keyword():
    row = {"reward_profile": "normalized_levenshtein_v1"}
    assert compute_score("table", HTML, OTSL, reward_profile="table_teds_v1")["score"] == 1
    assert compute_score("table", HTML, OTSL, row, reward_profile="table_teds_v1")["score"] < 1


def test_a_broken_truth_names_its_row():
    with pytest.raises(RewardError, match=r"Row doc-7 of table: .* holds no HTML"):
        compute_score("table", HTML, "a", {"reward_profile": "table_teds_v1", "sample_id": "doc-7"})


def test_trl_takes_plain_and_conversational_completions():
    reward = pickle.loads(pickle.dumps(RewardFunction("table_teds_v1", truth_column="label")))
    completions = [
        HTML,
        [{"role": "assistant", "content": HTML}, {"role": "tool", "content": "ok"}],
        [{"role": "assistant", "content": [{"type": "text", "text": HTML}]}],
        [{"role": "assistant", "content": None}],
    ]
    assert reward(prompts=[""] * 4, completions=completions, label=[OTSL] * 4) == [1, 1, 1, 0]
    assert reward.__name__ == "table_teds_v1"


def test_trl_reads_a_view_s_columns():
    rows = {
        "reward_model": [{"ground_truth": OTSL}, {"ground_truth": "ab"}],
        "extra_info": [{"reward_profile": "table_teds_v1"}, {}],
    }
    assert RewardFunction()([HTML, "a"], **rows) == [1, 0.5]


def test_trl_names_the_columns_when_the_truth_is_missing():
    with pytest.raises(RewardError, match="one of: answer"):
        RewardFunction()(["a"], answer=["a"])


def test_trl_keeps_what_follows_an_end_token_inside_a_completion():
    class Letters:
        eos_token_id, pad_token_id = ord("$"), ord("_")

        def decode(self, ids, skip_special_tokens):
            return "".join(map(chr, ids))

    reward = RewardFunction(tokenizer=Letters())
    ids = [list(b"ab$__"), list(b"ab$c$")]
    assert reward(["", ""], completion_ids=ids, ground_truth=["ab", "ab"]) == [1, 0.5]
