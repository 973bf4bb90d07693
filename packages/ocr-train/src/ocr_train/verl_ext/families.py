"""Hands VERL what the model's family knows. VERL imports this as `model.external_lib`.

Each of VERL's processes loads the processor before it builds the model, so that is where the family is found.
"""

from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from PIL import Image
from tensordict import NonTensorData  # type: ignore[import-untyped]
from verl.utils import model as verls_models
from verl.utils.device import get_device_id
from verl.workers.config import model as model_config
from verl.workers.engine.fsdp import transformer_impl

import ocr_train.verl_ext.position_tables  # noqa: F401
from ocr_train.models.family import Family
from ocr_train.models.loading import load_config, load_weights
from ocr_train.models.registry import family_of, family_of_processor
from ocr_train.verl_ext.preflight import load_verls_processor

_verls_batch = verls_models.extract_multi_modal_inputs
_verls_auto_class = verls_models.get_hf_auto_model_class
_verls_module = transformer_impl.FSDPEngine._build_module


def _load_processor_and_patch(path: str, **options: Any) -> Any:
    processor = load_verls_processor(path, **options)
    family = family_of_processor(processor)
    for module in family.verl_patches:
        import_module(module)
    batch = _verls_batch if family.is_known_to_verl else partial(_batch_images, family, processor.config)
    vars(transformer_impl)["extract_multi_modal_inputs"] = batch
    return processor


def _batch_images(family: Family, config: Any, rows: Any) -> dict[str, Any]:
    """VERL joins every tensor on its first axis, which fails for images of unequal size."""
    unwrapped = (row.data if isinstance(row, NonTensorData) else row for row in rows)
    inputs = [{name: one for name, one in row.items() if name != "images_seqlens"} for row in unwrapped if row]
    return _on_device(family.batch_images(inputs, config)) if inputs else {}


def _on_device(tensors: dict[str, Any]) -> dict[str, Any]:
    return {name: value.to(get_device_id()) for name, value in tensors.items()}


def _with_all_weights(hf_config: Any) -> Any:
    loader = _verls_auto_class(hf_config)

    def from_pretrained(pretrained_model_name_or_path: str, **options: Any) -> Any:
        return load_weights(loader, pretrained_model_name_or_path, **options)

    return SimpleNamespace(from_pretrained=from_pretrained, from_config=loader.from_config)


def _build_module(engine: Any) -> Any:
    module, processor = _verls_module(engine), engine.model_config.processor
    family = family_of_processor(processor)
    if not family.is_known_to_verl:
        blank = family.image_inputs(processor, [Image.new("RGB", (56, 56))], family.cheapest_options(module.config))
        module.model.register_forward_pre_hook(partial(_run_tower_anyway, blank), with_kwargs=True)
    return module


def _run_tower_anyway(blank: dict[str, Any], model: Any, args: Any, inputs: dict[str, Any]) -> Any:
    """Under FSDP every rank must run the tower, even in a pass without images. This changes no gradient."""
    if inputs.get("pixel_values") is not None:
        return None
    embeddings = model.get_input_embeddings()(inputs["input_ids"])
    pixels = _on_device(blank)
    pixels["pixel_values"] = pixels["pixel_values"].to(embeddings.dtype)
    features = model.get_image_features(**pixels, return_dict=True).pooler_output
    return args, inputs | {"input_ids": None, "inputs_embeds": embeddings + 0 * torch.cat(tuple(features)).mean()}


def _with_served_names(weights: dict[str, Any], module: Any) -> dict[str, Any]:
    family = family_of(module.config.model_type)
    return {family.served_name(name): one for name, one in verls_models.convert_weight_keys(weights, module).items()}


vars(model_config).update(
    hf_processor=_load_processor_and_patch,
    AutoConfig=SimpleNamespace(from_pretrained=load_config),
)
vars(verls_models)["get_hf_auto_model_class"] = _with_all_weights
vars(transformer_impl)["convert_weight_keys"] = _with_served_names
transformer_impl.FSDPEngine._build_module = _build_module  # type: ignore[method-assign]
