"""Freezes the vision tower and its projector. VERL imports this as `model.external_lib`; its own key does nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

from ocr_train.models.registry import family_of

_shard, _verls_disable_adapter = FSDPEngine._build_fsdp_module, FSDPEngine.disable_adapter


def _spare_backward_pass(model: Any, frozen: set[Any]) -> None:
    """With gradient checkpointing, transformers makes the tower's patches ask for a gradient that nothing uses."""
    for layer in model.modules():
        for key, hook in list(layer._forward_hooks.items()):
            if getattr(hook, "__name__", None) == "make_inputs_require_grads" and frozen >= set(layer.parameters()):
                del layer._forward_hooks[key]


def _freeze_then_shard(engine: FSDPEngine, module: Any) -> Any:
    # LoRA is applied by now, so the tower's adapters stay at zero too.
    parts = family_of(module.config.model_type).vision_modules(module)
    if not parts:
        raise ValueError(f"{type(module).__name__} has no vision tower. Unset the setting freeze_vision_tower.")
    for part in parts:
        part.requires_grad_(False)
    _spare_backward_pass(module, {weight for part in parts for weight in part.parameters()})
    return _shard(engine, module)


@contextmanager
def _disable_adapter(engine: Any) -> Iterator[None]:
    """After GRPO's reference pass, PEFT makes every adapter trainable, the frozen tower's too."""
    frozen = {name for name, weight in engine.module.named_parameters() if not weight.requires_grad}
    with _verls_disable_adapter(engine):
        yield
    for name, weight in engine.module.named_parameters():
        if name in frozen:
            weight.requires_grad_(False)


FSDPEngine._build_fsdp_module = _freeze_then_shard  # type: ignore[method-assign]
FSDPEngine.disable_adapter = _disable_adapter  # type: ignore[method-assign, assignment]
