"""VERL's merger, with LoRA folded into the weights, and the base's own files, and a trial of the model.

python -m ocr_train.verl_ext.merger SHARDS_FOLDER MODEL_FOLDER BASE_FILES [--trust-remote-code]
"""

# mypy: allow-untyped-calls

import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from verl.model_merger.base_model_merger import ModelMergerConfig
from verl.model_merger.fsdp_model_merger import FSDPModelMerger

from ocr_train.launch.base_files import model_files
from ocr_train.models.registry import family_of
from ocr_train.verl_ext.preflight import load_tokenizer_and_processor

_DOWN, _EMBEDDING_DOWN = ".lora_A.default.weight", ".lora_embedding_A.default"
_TIED_LAYERS = ("lm_head", "embed_tokens")


def fold_lora(weights: dict[str, torch.Tensor], scale: float, *, is_tied: bool) -> None:
    """Add each adapter to its layer, and give the weights the names that they have without PEFT."""
    for name in [name for name in weights if name.endswith((_DOWN, _EMBEDDING_DOWN))]:
        layer = name.rpartition(".lora_")[0]
        if is_tied and layer.endswith(_TIED_LAYERS):
            raise ValueError(f"{layer} has an adapter and shares its weights, so the adapter cannot be folded in")
        down, up = weights.pop(name), weights.pop("_B.".join(name.rsplit("_A.", 1)))
        change = scale * up.float().flatten(1) @ down.float().flatten(1)
        base = weights[key := f"{layer}.base_layer.weight"]
        weights[key] = (base + (change if name.endswith(_DOWN) else change.T).reshape(base.shape)).to(base.dtype)
    for name in list(weights):
        weights[name.removeprefix("base_model.model.").replace(".base_layer.", ".")] = weights.pop(name)


class FoldingMerger(FSDPModelMerger):
    def save_lora_adapter(self, state_dict: dict[str, torch.Tensor]) -> None:
        # VERL would write the adapters beside the untrained weights.
        if any(".lora_" in name for name in state_dict):
            lora: Any = self._load_lora_train_meta() or {}
            if not (lora.get("r") and lora.get("lora_alpha")):
                raise ValueError("lora_train_meta.json does not give the adapters' rank and alpha")
            is_tied = bool(getattr(self.model_config, "tie_word_embeddings", False))
            fold_lora(state_dict, lora["lora_alpha"] / lora["r"], is_tied=is_tied)


def try_model(folder: str, model_type: Any, *, trust_remote_code: bool = False) -> None:
    """Raise unless every weight loads, and the model answers what its own processor makes of a question."""
    model, loading = model_type.from_pretrained(folder, trust_remote_code=trust_remote_code, output_loading_info=True)
    if faults := {kind: sorted(names)[:3] for kind, names in loading.items() if names}:
        raise ValueError(f"the weights do not fit the model: {faults}")
    if name := next((name for name, weight in model.named_parameters() if not weight.isfinite().all()), None):
        raise ValueError(f"{name} holds values that are not finite, so training had diverged")
    tokenizer, processor, reason = load_tokenizer_and_processor(folder, trust_remote_code=trust_remote_code)
    if processor is None and hasattr(model.config, "vision_config"):
        raise ValueError(f"the processor does not load. {reason}")
    image = {"type": "image", "image": Image.new("RGB", (56, 56), "white")}
    question = [{"role": "user", "content": [image, {"type": "text", "text": "Read:"}] if processor else "Read:"}]
    options = dict(family_of(model.config.model_type).cheapest_options(model.config))
    more = {"processor_kwargs": options} if options else {}
    inputs = (processor or tokenizer).apply_chat_template(
        question, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt", **more
    )
    with torch.inference_mode():
        if not model(**inputs).logits.isfinite().all():
            raise ValueError("the model's output is not finite")


def main() -> None:
    shards, target, base_files, *options = sys.argv[1:]
    trust = "--trust-remote-code" in options
    config = ModelMergerConfig(
        operation="merge",
        backend="fsdp",
        local_dir=shards,
        target_dir=target,
        hf_model_config_path=str(Path(shards, "huggingface")),
        trust_remote_code=trust,
    )
    merger = FoldingMerger(config)
    merger.merge_and_save()
    if files := list(Path(base_files).iterdir()):
        for rewritten in model_files(Path(target)):
            rewritten.unlink()
        for file in files:
            shutil.copyfile(file, Path(target, file.name))
    try_model(target, merger.get_transformers_auto_model_class(), trust_remote_code=trust)


if __name__ == "__main__":
    main()
