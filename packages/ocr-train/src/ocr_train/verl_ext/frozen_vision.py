"""Freezes the vision tower and its projector. VERL imports this as `model.external_lib`; its own key does nothing."""

from typing import Any

from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

from ocr_train.models.registry import family_of

_shard = FSDPEngine._build_fsdp_module


def _freeze_then_shard(engine: FSDPEngine, module: Any) -> Any:
    # LoRA is applied by now, so the tower's adapters stay at zero too.
    if not (parts := family_of(module.config.model_type).vision_modules(module)):
        raise ValueError(f"transformers finds no vision tower in {type(module).__name__}. Unset FREEZE_VISION_TOWER.")
    for part in parts:
        part.requires_grad_(False)
    return _shard(engine, module)  # type: ignore[no-untyped-call]


FSDPEngine._build_fsdp_module = _freeze_then_shard  # type: ignore[method-assign]
