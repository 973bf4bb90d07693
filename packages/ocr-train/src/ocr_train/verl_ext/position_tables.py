"""Keeps a tower's table of positions in the same shard as the module that reads it.

With an untied head, VERL 0.9.1 shards every `Embedding` alone, and FSDP gathers it only when it is called.
Some towers never call their table: they read its weight, to scale it to the image.
"""

from typing import Any

from verl.utils import fsdp_utils

verls_targets = fsdp_utils._select_fsdp2_wrap_targets


def _targets(model: Any, layer_names: Any) -> list[Any]:
    tables = [module for name, module in model.named_modules() if name.endswith("position_embedding")]
    return [module for module in verls_targets(model, layer_names) if module not in tables]


vars(fsdp_utils)["_select_fsdp2_wrap_targets"] = _targets
