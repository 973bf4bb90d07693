"""LightOnOCR: Pixtral's tower before Qwen3.

It is published with Mistral 3's `model_type`, under which transformers' Auto classes draw its tower at random.
"""

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ocr_train.models import tiny
from ocr_train.models.family import Family, ImageShape, Options, TinyModel
from ocr_train.models.qwen_vl import qwen_tokenizer

# Like the published one, it always begins with a system turn, be it empty.
_TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|im_start|>system<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    + tiny.content_template("<|image_pad|>")
    + "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_MARKERS = {"image_token": "<|image_pad|>", "image_break_token": "<|vision_pad|>", "image_end_token": "<|vision_end|>"}


class LightOnOcr(Family):
    model_types = ("lighton_ocr",)
    architectures = ("LightOnOCRForConditionalGeneration", "LightOnOcrForConditionalGeneration")
    removes_padding = True
    vision_names = ("vision_encoder", "vision_projection")
    gaps = MappingProxyType(
        {"transformers 4": "The architecture is new in transformers 5.", "parser": "Its Markdown has no parser."}
    )

    def load_config(self, model: str, *, trust_remote_code: bool = False, **options: Any) -> Any:
        from transformers.models.lighton_ocr.configuration_lighton_ocr import LightOnOcrConfig

        values, _ = LightOnOcrConfig.get_config_dict(model)
        values["model_type"] = LightOnOcrConfig.model_type
        if "image_token_index" in values:  # Mistral 3's name for it
            values["image_token_id"] = values.pop("image_token_index")
        return LightOnOcrConfig.from_dict(values, name_or_path=model, **options)

    def load_processor(self, model: str, *, trust_remote_code: bool = False) -> Any:
        from transformers.models.lighton_ocr.processing_lighton_ocr import LightOnOcrProcessor

        processor: Any = LightOnOcrProcessor.from_pretrained(model)
        # vLLM rounds an image to whole tokens. Left alone, this rounds to patches, and the model drops an odd one.
        processor.image_processor.patch_size = processor.effective_patch_size
        return processor

    def image_tokens(self, processor: Any, shape: ImageShape, options: Options) -> int:
        import numpy as np
        from transformers.models.pixtral.image_processing_pixtral import get_resize_output_image_size

        side = options.get("size", processor.image_processor.size)["longest_edge"]
        token = processor.effective_patch_size
        without_pixels = np.broadcast_to(0, (3, shape.height, shape.width))
        height, width = get_resize_output_image_size(without_pixels, (side, side), (token, token), "channels_first")
        if min(height, width) <= 0:
            raise ValueError("its sides leave no patch")
        return int(height // token * (width // token))

    def batch_images(self, rows: Sequence[Mapping[str, Any]], config: Any) -> dict[str, Any]:
        """Pad to the largest. The tower cuts each image back to its size."""
        import torch

        height, width = (max(row["pixel_values"].shape[axis] for row in rows) for axis in (2, 3))

        def padded(pixels: Any) -> Any:
            return torch.nn.functional.pad(pixels, (0, width - pixels.shape[3], 0, height - pixels.shape[2]))

        return super().batch_images([{**row, "pixel_values": padded(row["pixel_values"])} for row in rows], config)

    def pass_kind(self, image_inputs: Mapping[str, Any]) -> Hashable:
        """Rows of like height and width, since a strip beside a column would be padded to a page."""
        return tuple(side.bit_length() // 2 for side in image_inputs["pixel_values"].shape[2:])

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        import transformers

        tokenizer = qwen_tokenizer(_TEMPLATE, "<|vision_pad|>", **_MARKERS)
        tower = {"num_hidden_layers": 1, "num_attention_heads": 4, "head_dim": 16, "image_size": 1540, "patch_size": 14}
        config = transformers.AutoConfig.for_model(
            "lighton_ocr",
            text_config=tiny.text_config(tokenizer, head_dim=16),
            vision_config=tower | {"hidden_size": tiny.WIDTH, "intermediate_size": 2 * tiny.WIDTH},
            image_token_id=tokenizer.image_token_id,
        )
        images = transformers.PixtralImageProcessor(size={"longest_edge": 1540}, patch_size=14, **tiny.NORMALISATION)
        # vLLM reads its files as those of this class.
        processor = transformers.PixtralProcessor(images, tokenizer, 14, 2, _TEMPLATE, **_MARKERS)
        return TinyModel(config, processor, ("<|endoftext|>",))

    def published_config(self, config: dict[str, Any]) -> dict[str, Any]:
        own = {"model_type": "mistral3", "architectures": [self.architectures[0]], "vision_feature_layer": -1}
        return config | own
