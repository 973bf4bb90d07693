"""VERL's engine, driven in this process, beside plain transformers."""

import re

import pytest
import torch
from verl.utils import tensordict_utils

from ocr_train.launch.verl_values import model_values

ALL_OFF = {"fill_passes": False, "encode_images_once": False, "trained_logits_only": False, "lean_tower": False}


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def take_a_step(trainer):
    """Return the loss, and the gradients before they are clipped."""
    engine, gradients = trainer.engine, {}
    step = engine.optimizer_step

    def keep_gradients():
        weights = engine.module.named_parameters()
        gradients.update({name: whole(one.grad).clone() for name, one in weights if one.grad is not None})
        return step()

    engine.optimizer_step = keep_gradients
    batch = tensordict_utils.get_tensordict(next(iter(trainer.train_dataloader)), trainer.batch_options())
    loss = tensordict_utils.get(trainer.training_client.train_batch(batch), "metrics")["loss"]
    return float(torch.tensor(loss).sum()), gradients


def assert_equal_to_transformers(base, in_verl, run):
    with in_verl(base.config(run)) as trainer:
        loss, gradients = take_a_step(trainer)
        first = trainer.train_dataset[0]
    stop, model = int(first["input_ids"][first["loss_mask"].bool()][-1]), base.plain_model()
    encode = base.processor.tokenizer.encode
    answers = [[*encode(row["chosen"], add_special_tokens=False), stop] for row in base.rows]
    expected = -torch.cat([base.plain_log_probs(model, *pair) for pair in zip(base.rows, answers, strict=True)]).mean()
    expected.backward()

    assert stop in model.generation_config.eos_token_id
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    reached = {name: weight for name, weight in model.named_parameters() if weight.grad is not None}
    assert gradients.keys() == reached.keys()
    for name, weight in reached.items():
        # The gradient of a key's bias is zero but for rounding.
        assert (gradients[name] - weight.grad).norm() <= 1e-3 * weight.grad.norm() + 1e-7, name


def test_padded_rows_give_the_loss_and_gradients_of_transformers(either_base, in_verl, tmp_path):
    assert_equal_to_transformers(either_base, in_verl, either_base.run("sft", tmp_path))


def test_so_do_passes_of_one_row_of_which_one_has_no_image(base, in_verl, tmp_path):
    assert_equal_to_transformers(base, in_verl, base.run("sft", tmp_path, micro_batch_size=1))


def test_so_do_packed_rows(either_base, in_verl, tmp_path):
    run = either_base.run("sft", tmp_path, remove_padding=True)
    if not either_base.family.removes_padding:
        assert not either_base.config(run).model.use_remove_padding
        pytest.skip("Packing is turned off for this family.")
    assert_equal_to_transformers(either_base, in_verl, run)


def test_so_does_an_architecture_with_no_family(base_with_no_family, in_verl, tmp_path):
    assert_equal_to_transformers(base_with_no_family, in_verl, base_with_no_family.run("sft", tmp_path))


def test_a_pass_without_images_runs_the_tower_too(base, in_verl, tmp_path):
    """Under FSDP, the other ranks would wait for it for ever."""
    with in_verl(base.config(base.run("sft", tmp_path, batch_size=1, micro_batch_size=1))) as trainer:
        trainer.train_dataloader = [trainer.collate_fn([trainer.train_dataset[2]])]
        _, gradients = take_a_step(trainer)

    base.plain_log_probs(model := base.plain_model(), base.rows[0], [1, 2]).sum().backward()
    assert gradients.keys() == {name for name, weight in model.named_parameters() if weight.grad is not None}


def test_freezing_leaves_the_tower_and_projector_alone_and_trains_the_rest(either_base, in_verl, tmp_path):
    run = either_base.run("sft", tmp_path, freeze_vision_tower=True, learning_rate=0.1, warmup_ratio=0)
    with in_verl(either_base.config(run)) as trainer:
        take_a_step(trainer)
        after = {name: whole(weight) for name, weight in trainer.engine.module.named_parameters()}

    # Those weights see that get no gradient from a row without an image.
    model = either_base.plain_model()
    either_base.plain_log_probs(model, either_base.rows[2], [1, 2]).sum().backward()
    seeing = {name for name, weight in model.named_parameters() if weight.grad is None}
    assert {name for name, weight in model.named_parameters() if torch.equal(weight, after[name])} == seeing != set()


def test_grpo_gives_no_adapter_to_what_vllm_would_ignore(base, tmp_path):
    excluded = model_values(base.run("grpo", tmp_path, lora_rank=4))["{model}.exclude_modules"]
    model = base.plain_model()
    seeing = {weight for part in base.family.vision_modules(model) for weight in part.parameters()}
    layers = {name: one for name, one in model.named_modules() if isinstance(one, torch.nn.Linear)}
    assert all(bool(re.fullmatch(excluded, name)) == (layer.weight in seeing) for name, layer in layers.items())


def two_steps(base, in_verl, folder, **flags):
    """Train on each row twice over. Return the steps, and how many images the tower was given in each."""
    run = base.run("sft", folder, micro_batch_size=None, learning_rate=1e-30, **flags)
    with in_verl(base.config(run)) as trainer:
        rows = [trainer.train_dataset[number] for number in (0, 1, 3, 1, 0, 3)]
        trainer.train_dataloader = [trainer.collate_fn(rows)]
        seeing = {weight for part in base.family.vision_modules(trainer.engine.module) for weight in part.parameters()}
        layers = [one for one in trainer.engine.module.modules() if getattr(one, "weight", None) in seeing]
        results, seen = [], []
        linear = next(one for one in layers if type(one).__name__ == "Linear")
        linear.register_forward_hook(lambda _, __, output: seen.append(output[..., 0].numel()))
        for _ in range(2):
            seen.clear()
            results.append((*take_a_step(trainer), sum(seen)))
    return results


@pytest.mark.parametrize("frozen", [False, True], ids=["trained", "frozen"])
def test_an_image_is_encoded_once_to_the_same_loss_and_gradients(base, in_verl, tmp_path, frozen):
    (loss, gradients, patches), _ = two_steps(base, in_verl, tmp_path, freeze_vision_tower=frozen, **ALL_OFF)

    steps = two_steps(base, in_verl, tmp_path, freeze_vision_tower=frozen)

    assert [own_patches for *_, own_patches in steps] == [patches / 2, 0 if frozen else patches / 2]
    for own_loss, own_gradients, _ in steps:
        assert own_loss == pytest.approx(loss, rel=1e-5)
        assert own_gradients.keys() == gradients.keys()
        for name, gradient in gradients.items():
            assert (own_gradients[name] - gradient).norm() <= 1e-3 * gradient.norm() + 1e-7, name
