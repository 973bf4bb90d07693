"""Keeps GRPO alive when all the sequences on a device have one length. VERL imports this as `model.external_lib`.

M-RoPE has four rows of position ids for a sequence. When a batch's sequences are equally long, torch nests them
along those rows and not along the tokens. VERL 0.9.1 only relabels the tensor, and then fails or splits it wrongly.
Layout pages, which all have one size, get there as soon as every response reaches the length limit.
"""

from typing import Any

from verl.utils import tensordict_utils
from verl.workers import engine_workers
from verl.workers.engine import base


def nest_position_ids_by_token(batch: Any) -> None:
    ids = batch.get("position_ids", None)
    if ids is not None and ids.is_nested and ids.dim() == 3:
        values, tokens = ids.values(), batch["input_ids"].offsets()[-1]
        if values.shape[-1] != tokens or ids.offsets()[-1] != tokens:
            sequences = list(values.chunk(len(batch)))
            batch["position_ids"] = tensordict_utils.nested_tensor_from_tensor_list(sequences, ragged_idx=2)
    tensordict_utils.maybe_fix_3d_position_ids(batch)


for module in (base, engine_workers):
    module.maybe_fix_3d_position_ids = nest_position_ids_by_token  # type: ignore[attr-defined]
