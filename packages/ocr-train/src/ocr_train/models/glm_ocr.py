"""GLM-OCR. Its response ends where the user's next turn would begin."""

from types import MappingProxyType
from typing import Any

from ocr_train.models import tiny
from ocr_train.models.family import TinyModel
from ocr_train.models.patch_grid import PatchGrid

_CHAT_TOKENS = ("<|endoftext|>", "[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>")
_MARKERS = {
    "image": "<|image|>",
    "image_start": "<|begin_of_image|>",
    "image_end": "<|end_of_image|>",
    "video": "<|video|>",
    "video_start": "<|begin_of_video|>",
    "video_end": "<|end_of_video|>",
}
# Like GLM's, it gives a reply a thinking block that the generation prompt lacks, and no end token.
_TEMPLATE = (
    "[gMASK]<sop>{% for message in messages %}<|{{ message.role }}|>\n"
    "{% if message.role == 'assistant' %}<think></think>\n{% endif %}"
    + tiny.content_template("<|begin_of_image|><|image|><|end_of_image|>")
    + "{% endfor %}{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)


class GlmOcr(PatchGrid):
    model_types = ("glm_ocr",)
    removes_padding = True
    unused_weights = (r"language_model\.layers\.16\.",)  # for speculative decoding, after the 16 layers
    gaps = MappingProxyType({"transformers 4": "The architecture is new in transformers 5."})

    def placeholder_ids(self, config: Any) -> list[int]:
        return [config.image_token_id, config.video_token_id]

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        import transformers

        special = [*_CHAT_TOKENS, *_MARKERS.values()]
        tokenizer = tiny.byte_tokenizer(special, eos_token="<|endoftext|>", chat_template=_TEMPLATE)
        tower = {"depth": 1, "num_heads": 4, "hidden_size": tiny.WIDTH, "out_hidden_size": tiny.WIDTH}
        config = transformers.AutoConfig.for_model(
            "glm_ocr",
            text_config=tiny.text_config(tokenizer, head_dim=16, rope_parameters=dict(tiny.SPATIAL_ROPE)),
            vision_config=tower | {"intermediate_size": 2 * tiny.WIDTH},
            **tiny.token_ids(tokenizer, **_MARKERS),
        )
        size = {"shortest_edge": 12544, "longest_edge": 9633792}
        images = transformers.Glm46VImageProcessor(size=size, **tiny.NORMALISATION)
        processor = transformers.Glm46VProcessor(images, tokenizer, transformers.Glm46VVideoProcessor(), _TEMPLATE)
        return TinyModel(config, processor, ("<|user|>",))
