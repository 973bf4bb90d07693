"""Fills the passes that would hold one row, up to what the longest allowed row needs."""

from typing import Any

import torch
from verl.utils import tensordict_utils
from verl.utils.device import get_device_id
from verl.workers.engine.fsdp import transformer_impl
from verl.workers.engine.utils import prepare_micro_batches

from ocr_train.data.passes import PassBudget, RowSize, fill_passes, split_passes
from ocr_train.models.family import Family
from ocr_train.verl_ext.speed.batch_rows import IMAGE_KEYS, column, image_inputs, image_tokens, rows_of

_PASSES = "ocr_passes"


class FilledPasses:
    def __init__(self, engine: Any, family: Family, tokens: int, image_tokens: int) -> None:
        self._engine, self._family, self._limits = engine, family, (tokens, image_tokens)
        self._verls_batch = engine.forward_backward_batch

    def install(self) -> None:
        self._engine.forward_backward_batch = self._run_batch

    def _run_batch(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        if not _option(data, "use_dynamic_bsz", True) and _option(data, "micro_batch_size_per_gpu", None) == 1:
            data = data.copy()
            # With this flag, VERL puts the rows' results back in their order.
            tensordict_utils.assign_non_tensor(data, use_dynamic_bsz=True)
            tensordict_utils.assign_non_tensor_data(data, _PASSES, self._passes(data))
        return self._verls_batch(data, *args, **kwargs)

    def _passes(self, data: Any) -> list[list[int]]:
        size, lengths = _option(data, "force_group_size", 1), data["input_ids"].offsets().diff().tolist()
        keys, inputs = column(data, IMAGE_KEYS), image_inputs(data)
        seen = image_tokens(data, self._engine.model_config.hf_config)
        rows = [
            RowSize(
                lengths=tuple(lengths[first : first + size]),
                image=keys[first],
                image_tokens=seen[first] * (1 if keys[first] else size),
                kind=self._family.pass_kind(inputs[first]) if inputs[first] else None,
            )
            for first in range(0, len(data), size)
        ]
        passes = fill_passes(rows, PassBudget(*self._limits, is_padded=not _option(data, "use_remove_padding", True)))
        # Under FSDP, every rank takes part in every pass.
        count = torch.tensor(len(passes), device=get_device_id())
        torch.distributed.all_reduce(count, torch.distributed.ReduceOp.MAX)
        return [
            [row * size + within for row in one for within in range(size)]
            for one in split_passes(passes, rows, int(count))
        ]


def _option(data: Any, name: str, default: Any) -> Any:
    return tensordict_utils.get_non_tensor_data(data, name, default)


def _micro_batches(data: Any, **options: Any) -> Any:
    if (passes := _option(data, _PASSES, None)) is None:
        return prepare_micro_batches(data, **options)
    return [rows_of(data, rows) for rows in passes], passes


vars(transformer_impl)["prepare_micro_batches"] = _micro_batches
