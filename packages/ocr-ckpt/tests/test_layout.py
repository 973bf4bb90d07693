import json
import shutil

import pytest

from ocr_ckpt.layout import find_checkpoint
from ocr_schema import StoreError


@pytest.mark.parametrize("grpo", [False, True])
def test_a_step_is_found_from_its_run_itself_or_its_weights(save_step, grpo):
    early, last = save_step(9, grpo=grpo), save_step(10, grpo=grpo)
    weights = last / "actor" if grpo else last

    for path in (last.parent, last, weights):
        checkpoint = find_checkpoint(path)
        assert (checkpoint.folder, checkpoint.weights_folder, checkpoint.step) == (last, weights, 10)
    assert find_checkpoint(last.parent, 9).folder == early


def test_a_link_to_a_step_is_that_step(save_step, tmp_path):
    (tmp_path / "best").symlink_to(save_step(3))
    assert find_checkpoint(tmp_path / "best").step == 3


def test_a_step_that_verl_has_not_finished_is_passed_over_or_refused(save_step):
    unfinished, finished = save_step(20), save_step(10)

    assert find_checkpoint(finished.parent).folder == finished
    with pytest.raises(StoreError, match=r"still being written.*last finished step is 10"):
        find_checkpoint(unfinished)


@pytest.mark.parametrize("name", ["model_world_size_2_rank_1.pt", "optim_world_size_2_rank_0.pt", "fsdp_config.json"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_a_missing_or_empty_file_is_named(save_step, name, damage):
    step = save_step(1)
    damage(step / name)
    with pytest.raises(StoreError, match=f"lacks {name}"):
        find_checkpoint(step)


def test_a_step_that_was_rotated_away_is_refused(save_step):
    step = save_step(1, grpo=True)
    shutil.rmtree(step / "actor")
    with pytest.raises(StoreError, match="holds no model weights"):
        find_checkpoint(step)


def test_the_wrong_step_is_refused_with_the_right_ones(save_step):
    save_step(5)
    step = save_step(10)
    with pytest.raises(StoreError, match=r"no step 7\. Choose from: 5, 10"):
        find_checkpoint(step.parent, 7)
    with pytest.raises(StoreError, match="is step 10, not step 5"):
        find_checkpoint(step, 5)


def test_a_hugging_face_folder_needs_every_shard_of_its_index(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    index = {"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    (tmp_path / "model-1.safetensors").write_bytes(b"weights")
    with pytest.raises(StoreError, match=r"lacks model-2\.safetensors"):
        find_checkpoint(tmp_path)

    (tmp_path / "model-2.safetensors").write_bytes(b"weights")
    assert find_checkpoint(tmp_path).layout == "huggingface"
