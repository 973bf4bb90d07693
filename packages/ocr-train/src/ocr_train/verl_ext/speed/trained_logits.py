"""Computes logits only where they predict a response's token. Elsewhere, VERL gets zeros that no loss reads."""

from typing import Any

import torch
from verl.utils import tensordict_utils


class TrainedLogits:
    def __init__(self, engine: Any, model: Any) -> None:
        self._engine, self._head = engine, model.get_output_embeddings()
        self._verls_inputs, self._verls_outputs = engine.prepare_model_inputs, engine.prepare_model_outputs
        self._wanted: torch.Tensor | None = None
        """Places in the model's input, padding included, until the output layer has taken them."""

    def install(self) -> None:
        if self._head is not None:
            self._head.register_forward_pre_hook(self._select)
            self._engine.prepare_model_inputs, self._engine.prepare_model_outputs = self._inputs, self._outputs

    def _inputs(self, micro_batch: Any) -> Any:
        inputs, output_args = self._verls_inputs(micro_batch=micro_batch)
        if (places := _predicting_places(micro_batch)) is not None:
            offsets = micro_batch["input_ids"].offsets()
            rows = torch.searchsorted(offsets, places, right=True) - 1
            is_joined = "temperature_rmpad" in output_args
            self._wanted = places if is_joined else places - offsets[rows] + rows * inputs["input_ids"].shape[1]
            temperatures = output_args["temperature_rmpad"][places] if is_joined else output_args["temperature"][rows]
            output_args["trained"] = places, temperatures
        return inputs, output_args

    def _select(self, _head: Any, args: Any) -> Any:
        wanted, self._wanted = self._wanted, None
        return None if wanted is None else (args[0].flatten(0, 1)[wanted][None], *args[1:])

    def _outputs(self, output: Any, output_args: Any, micro_batch: Any, **options: Any) -> Any:
        was_ignored, self._wanted = self._wanted is not None, None  # by a model that only reads the layer's weight
        if "trained" not in output_args or was_ignored:
            return self._verls_outputs(output=output, output_args=output_args, micro_batch=micro_batch, **options)
        places, temperatures = output_args["trained"]
        labels = output_args["input_ids_rmpad_rolled"][places]
        # To VERL, the chosen places are one row without padding.
        flags = {name: _flag(micro_batch, name) for name in ("calculate_entropy", "calculate_sum_pi_squared")}
        one_row = tensordict_utils.get_tensordict(
            {"input_ids": torch.nested.nested_tensor_from_jagged(labels, places.new_tensor([0, len(places)]))}, flags
        )
        own_args = {"input_ids_rmpad_rolled": labels, "temperature_rmpad": temperatures, "pad_size": 0}
        results = self._verls_outputs(output=output, output_args=output_args | own_args, micro_batch=one_row, **options)
        ids = micro_batch["input_ids"]
        return {
            name: torch.nested.nested_tensor_from_jagged(
                one.values().new_zeros(len(ids.values())).index_copy(0, places, one.values()), ids.offsets()
            )
            for name, one in results.items()
        }


def _predicting_places(batch: Any) -> torch.Tensor | None:
    """Return the places, in the rows put end to end, whose next token a loss may read. None stands for all."""
    if _flag(batch, "use_fused_kernels") or _flag(batch, "distillation_use_topk"):
        return None
    ids, responses = batch["input_ids"], batch.get("responses", None)
    if responses is None:
        is_response = batch["loss_mask"].values().bool()
    elif responses.is_nested:  # GRPO's masks cover only the responses, with which the rows end
        starts = (ids.offsets()[1:] - responses.offsets().diff()).repeat_interleave(ids.offsets().diff())
        is_response = torch.arange(len(starts), device=starts.device) >= starts
    else:
        return None
    is_wanted = is_response.roll(-1)
    is_wanted[0] |= ~is_wanted.any()  # or this rank would leave the backward pass out
    return torch.as_tensor(is_wanted.nonzero()[:, 0])


def _flag(batch: Any, name: str) -> bool:
    return bool(tensordict_utils.get_non_tensor_data(batch, name, False))
