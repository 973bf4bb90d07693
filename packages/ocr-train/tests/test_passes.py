"""Which rows share a pass and a rank, and when the speed-ups are on."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocr_train import plan_launch, resolve_run
from ocr_train.data.passes import PassBudget, RowSize, assign_groups, fill_passes, split_passes
from ocr_train.launch.speed_ups import VARIABLE, SpeedUps

REQUIRED = {"MODEL_PATH": "/model", "TRAIN_FILE": "/train", "VAL_FILE": "/val", "CKPTS_DIR": "/ckpts"}
IMAGE_TOKENS = {None: 0, "crop": 10, "table": 30, "page": 60}


def row(image, answer, kind=None):
    return RowSize((IMAGE_TOKENS[image] + answer,), image, IMAGE_TOKENS[image], kind)


ROWS = st.lists(
    st.builds(row, st.sampled_from(list(IMAGE_TOKENS)), st.integers(1, 70), st.sampled_from([None, "tiled"])),
    min_size=1,
    max_size=30,
)


@given(ROWS, st.integers(1, 400), st.integers(1, 100), st.booleans())
def test_each_row_is_in_one_pass_and_no_shared_pass_outgrows_the_room(rows, tokens, image_tokens, is_padded):
    passes = fill_passes(rows, PassBudget(tokens, image_tokens, is_padded))

    assert sorted(number for one in passes for number in one) == list(range(len(rows)))
    for own in ([rows[number] for number in one] for one in passes if len(one) > 1):
        lengths = [one.lengths[0] for one in own]
        places = len(own) * max(lengths) if is_padded else sum(lengths)
        assert 0.85 * places <= sum(lengths) <= places <= tokens
        assert sum(IMAGE_TOKENS[image] for image in {one.image for one in own}) <= image_tokens
        assert len({one.kind for one in own}) == 1


@given(ROWS, st.data())
def test_a_rank_can_take_any_number_of_passes_up_to_its_rows(rows, data):
    passes = fill_passes(rows, PassBudget(200, 100, is_padded=False))
    count = data.draw(st.integers(len(passes), len(rows)))

    split = split_passes(passes, rows, count)

    assert len(split) == count
    assert sorted(number for one in split for number in one) == list(range(len(rows)))
    assert all(one and any(set(one) <= set(whole) for whole in passes) for one in split)


def test_a_groups_responses_share_a_pass_with_their_image_counted_once():
    rows = [row(image, 10) for _ in range(4) for image in ("page", "table")]
    assert fill_passes(rows, PassBudget(300, 60, is_padded=False)) == [[0, 2, 4, 6], [1, 3, 5, 7]]


@given(st.integers(1, 4), st.integers(1, 6), st.data())
def test_ranks_are_dealt_equally_many_rows_and_each_row_once(ranks, share, data):
    one_each = {"min_size": ranks * share, "max_size": ranks * share}
    groups, work = (data.draw(st.lists(st.integers(1, most), **one_each)) for most in (4, 999))

    hands = assign_groups(groups, work, ranks)

    assert [len(hand) for hand in hands] == [share] * ranks
    assert sorted(number for hand in hands for number in hand) == list(range(len(groups)))


@pytest.mark.parametrize(("page", "held"), [(10, [{"a": 4}, {"b": 4}]), (900, [{"a": 2, "b": 2}] * 2)])
def test_a_group_stays_on_one_rank_unless_the_others_would_wait_for_it(page, held):
    groups = "abababab"
    assert [Counter(groups[row] for row in hand) for hand in assign_groups(groups, [page, 10] * 4, 2)] == held


def speed_ups(method, variables, overrides=()):
    run = resolve_run(method, environment=REQUIRED | variables, overrides=overrides)
    return SpeedUps.model_validate_json(plan_launch(run, environment={}).environment[VARIABLE])


@pytest.mark.parametrize(
    ("method", "variables", "overrides", "tokens"),
    [
        ("sft", {"MAX_LENGTH": "900"}, [], 900),
        ("dpo", {"MAX_LENGTH": "900"}, [], 1800),
        ("grpo", {"MAX_PROMPT_LENGTH": "900", "MAX_RESPONSE_LENGTH": "50"}, [], 950),
        ("sft", {"MAX_LENGTH": "32768"}, [], 4096),
        ("grpo", {"MAX_PROMPT_LENGTH": "900", "MAX_RESPONSE_LENGTH": "16384"}, [], 4996),
        ("grpo", {}, ["algorithm.rollout_correction={rollout_is:token}"], None),
        ("sft", {"FILL_PASSES": "False"}, [], None),
        ("sft", {"MICRO_BATCH_SIZE_PER_GPU": "1"}, [], None),
        ("sft", {}, ["data.micro_batch_size_per_gpu=1"], None),
        ("sft", {"MICRO_BATCH_SIZE_PER_GPU": "1", "FILL_PASSES": "True"}, [], 4096),
        ("grpo", {"LOSS_AGG_MODE": "seq-mean-token-sum-norm"}, [], None),
        ("grpo", {}, ["actor_rollout_ref.actor.policy_loss.loss_mode=clip_cov"], None),
    ],
)
def test_passes_are_filled_unless_the_user_sized_them_or_the_loss_depends_on_them(
    launchable, method, variables, overrides, tokens
):
    assert speed_ups(method, launchable | variables, overrides).pass_tokens == tokens


@pytest.mark.parametrize(("variables", "overrides"), [({"ENTRY_POINT": "own"}, []), ({}, ["model.external_lib=own"])])
def test_a_loss_of_the_users_own_gets_all_logits_and_the_passes_that_it_had(launchable, variables, overrides):
    ours, own = speed_ups("sft", launchable), speed_ups("sft", launchable | variables, overrides)
    assert (ours.trained_logits_only, own.trained_logits_only, own.pass_tokens) == (True, False, None)


@pytest.mark.parametrize(("epochs", "gib", "is_kept"), [("1", "64", False), ("2", "64", True), ("2", "0", False)])
def test_features_go_to_disk_only_if_a_row_will_come_again(launchable, epochs, gib, is_kept):
    chosen = speed_ups("sft", launchable | {"TOTAL_EPOCHS": epochs, "IMAGE_CACHE_GIB": gib})
    assert chosen.image_cache == ("/ckpts/image-features" if is_kept else None)


@pytest.fixture
def launchable(tmp_path, write_rows):
    rows = str(write_rows(tmp_path / "rows.parquet", [[]]))
    return {"TRAIN_FILE": rows, "VAL_FILE": rows}
