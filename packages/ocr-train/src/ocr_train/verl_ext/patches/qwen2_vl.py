"""Keeps Qwen2-VL and Qwen2.5-VL alive on a micro-batch without an image.

For such a batch VERL 0.9.1 runs the vision tower on a blank image, and takes the result for a tensor, which it no
longer is in transformers 5. A text-only row gets there, and so does the padding that replaces a failed rollout.
"""

from types import SimpleNamespace
from typing import Any

from verl.models.transformers import qwen2_vl
from verl.utils.transformers_compat import unpack_visual_output

verls_input_embeds = qwen2_vl._get_input_embeds


def _input_embeds(model: Any, input_ids: Any, attention_mask: Any, images: Any, videos: Any, *grids: Any) -> Any:
    def tower(*args: Any, **kwargs: Any) -> Any:
        return unpack_visual_output(model.visual(*args, **kwargs))[0]

    seen: Any = model
    if images is None and videos is None:
        seen = SimpleNamespace(visual=tower, config=model.config, get_input_embeddings=model.get_input_embeddings)
    return verls_input_embeds(seen, input_ids, attention_mask, images, videos, *grids)


vars(qwen2_vl)["_get_input_embeds"] = _input_embeds
