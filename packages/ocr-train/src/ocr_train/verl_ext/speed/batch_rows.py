"""Reads rows, and their images, out of one of VERL's batches."""

from typing import Any

from tensordict import NonTensorData, NonTensorStack  # type: ignore[import-untyped]
from verl.utils.tensordict_utils import index_select_tensor_dict

IMAGE_KEYS = "ocr_image_keys"


def column(batch: Any, name: str) -> list[Any]:
    """Return a column of Python objects, with None for each row if the batch lacks it."""
    values = batch.get(name, None)
    if values is None:
        return [None] * len(batch)
    return [value.data if isinstance(value, NonTensorData) else value for value in values]


def rows_of(batch: Any, rows: list[int]) -> Any:
    """Indexing a column of objects by a list would leave a cycle, which keeps the pixels until it is collected."""
    objects = {name: values for name, values in batch.items() if isinstance(values, NonTensorStack)}
    chosen = index_select_tensor_dict(batch.exclude(*objects), rows)
    for name, values in objects.items():
        chosen[name] = NonTensorStack(*(values[row] for row in rows))
    return chosen


def image_inputs(batch: Any) -> list[dict[str, Any]]:
    # `images_seqlens` is for VERL's count of operations, and no input of the model.
    return [
        {name: one for name, one in (row or {}).items() if name != "images_seqlens" and one is not None}
        for row in column(batch, "multi_modal_inputs")
    ]


def image_tokens(batch: Any, config: Any) -> list[int]:
    placeholder = getattr(config, "image_token_id", None)
    if placeholder is None:
        return [0] * len(batch)
    ids = batch["input_ids"]
    counted = (ids.values() == placeholder).cumsum(0)[ids.offsets()[1:] - 1]
    return list(counted.diff(prepend=counted.new_zeros(1)).tolist())
