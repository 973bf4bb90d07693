"""Hands VERL what the model's family knows. VERL imports this as `model.external_lib`.

Each of VERL's processes loads the processor before it builds the model, so that is where the family is found.
"""

# mypy: allow-untyped-calls

from functools import partial
from importlib import import_module
from typing import Any

from tensordict import NonTensorData  # type: ignore[import-untyped]
from verl.utils.device import get_device_id
from verl.workers.config import model as model_config
from verl.workers.engine.fsdp import transformer_impl

from ocr_train.models.family import Family
from ocr_train.models.registry import family_of_processor
from ocr_train.verl_ext.preflight import load_processor


def _load_processor_and_patch(path: str, **options: Any) -> Any:
    processor = load_processor(path, **options)
    family = family_of_processor(processor)
    for module in family.verl_patches:
        import_module(module)
    batch = _verls_batch if family.is_known_to_verl else partial(_batch_images, family, processor.config)
    vars(transformer_impl)["extract_multi_modal_inputs"] = batch
    return processor


def _batch_images(family: Family, config: Any, rows: Any) -> dict[str, Any]:
    """VERL joins every tensor on its first axis, which fails for images of unequal size."""
    inputs = (row.data if isinstance(row, NonTensorData) else row for row in rows)
    batch = family.batch_images([one for one in inputs if one], config)
    return {name: value.to(get_device_id()) for name, value in batch.items()}


_verls_batch = vars(transformer_impl)["extract_multi_modal_inputs"]
vars(model_config)["hf_processor"] = _load_processor_and_patch
