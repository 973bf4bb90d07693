"""VERL's merger, with LoRA folded into the weights, and the base's own files, and a trial of the model.

python -m ocr_train.verl_ext.merger SHARDS_FOLDER MODEL_FOLDER BASE_FILES [--trust-remote-code]
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from verl.model_merger.base_model_merger import ModelMergerConfig
from verl.model_merger.fsdp_model_merger import FSDPModelMerger

from ocr_train.export.base_files import UNUSED_WEIGHTS, add_weights, model_files
from ocr_train.models.chat import Chat
from ocr_train.models.loading import TIE_FLAG, auto_class, hides_tie_flag, load_config
from ocr_train.models.registry import config_values, family_of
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
        key = f"{layer}.base_layer.weight"
        base = weights[key]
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


def try_model(folder: str, *, trust_remote_code: bool = False) -> None:
    """Raise unless every weight loads, and the model answers what its own processor makes of a question."""
    config = load_config(folder, trust_remote_code=trust_remote_code)
    model, loading = auto_class(config).from_pretrained(
        folder, config=config, trust_remote_code=trust_remote_code, output_loading_info=True
    )
    if faults := {kind: sorted(names)[:3] for kind, names in loading.items() if names}:
        raise ValueError(f"the weights do not fit the model: {faults}")
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise ValueError(f"{name} holds values that are not finite, so training had diverged")
    tokenizer, processor = load_tokenizer_and_processor(folder, trust_remote_code=trust_remote_code)
    if processor is None and hasattr(config, "vision_config"):
        raise ValueError("the processor does not load")
    family, preprocessor = family_of(config.model_type), processor or tokenizer
    content = [{"type": "image"}, {"type": "text", "text": "Read:"}] if processor else "Read:"
    text = Chat(preprocessor).prompt([{"role": "user", "content": content}])
    images = [Image.new("RGB", (56, 56), "white")] if processor else []
    ids, pixels = family.encode(preprocessor, text, images, family.cheapest_options(config))
    input_ids = torch.tensor([ids])
    pixels = {name: one.to(model.dtype) if one.is_floating_point() else one for name, one in pixels.items()}
    with torch.inference_mode():
        logits = model(input_ids=input_ids, **pixels, **family.generation_inputs(config, input_ids)).logits
    if not logits.isfinite().all():
        raise ValueError("the model's output is not finite")


def write_tie_flag(folder: Path) -> None:
    """Put the flag where transformers 5 and vLLM look for it too."""
    config = config_values(folder)
    if hides_tie_flag(config):
        (folder / "config.json").write_text(json.dumps(config | {TIE_FLAG: True}, indent=2), encoding="utf-8")


def export(shards: Path, target: Path, base_files: Path, *, trust_remote_code: bool = False) -> None:
    config = ModelMergerConfig(
        operation="merge",
        backend="fsdp",
        local_dir=str(shards),
        target_dir=str(target),
        hf_model_config_path=str(shards / "huggingface"),
        trust_remote_code=trust_remote_code,
    )
    FoldingMerger(config).merge_and_save()
    if files := [file for file in base_files.iterdir() if file.name != UNUSED_WEIGHTS]:
        for rewritten in model_files(target):
            rewritten.unlink()
        for file in files:
            shutil.copyfile(file, target / file.name)
    write_tie_flag(target)
    try_model(str(target), trust_remote_code=trust_remote_code)
    if (base_files / UNUSED_WEIGHTS).is_file():
        add_weights(base_files / UNUSED_WEIGHTS, target)


if __name__ == "__main__":
    export(*map(Path, sys.argv[1:4]), trust_remote_code="--trust-remote-code" in sys.argv[4:])
