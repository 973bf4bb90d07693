"""PaddleOCR-VL. It is published with its own code for transformers 4, and trained here with transformers' class."""

from types import MappingProxyType
from typing import Any

from ocr_rewards.formats import label_format
from ocr_train.models import tiny
from ocr_train.models.family import TinyModel
from ocr_train.models.patch_grid import PatchGrid

_IMAGE = "<|IMAGE_PLACEHOLDER|>"
_MARKERS = {"video": "<|video_pad|>", "vision_start": "<|IMAGE_START|>", "vision_end": "<|IMAGE_END|>"}
# Like the published one, it writes nothing for a content that is a string, and all images before the text.
_TEMPLATE = (
    "<|begin_of_sentence|>{% for message in messages %}"
    "{{ {'user': 'User: ', 'assistant': 'Assistant: '}.get(message.role, '') }}"
    "{% for part in message.content if part.type == 'image' %}<|IMAGE_START|><|IMAGE_PLACEHOLDER|><|IMAGE_END|>"
    "{% endfor %}{% for part in message.content if part.type == 'text' %}{{ part.text }}{% endfor %}"
    "{{ '</s>' if message.role == 'assistant' else '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant: {% endif %}"
)


class PaddleOcrVl(PatchGrid):
    model_types = ("paddleocr_vl",)
    runs_own_code = serves_adapters = lists_features = False
    removes_padding = True
    vision_names = ("visual", "projector")
    served_prefixes = MappingProxyType(
        {"model.visual.": "visual.", "model.projector.": "mlp_AR.", "model.language_model.": "model."}
    )
    unused_weights = ("packing_position_embedding", r"vision_model\.head\.")
    gaps = MappingProxyType(
        {"transformers 4": "There it needs the maker's own code. An export carries those files, but they have not run."}
    )

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        import transformers

        special = ["<unk>", "</s>", "<|begin_of_sentence|>", _IMAGE, *_MARKERS.values()]
        special += label_format("enhanced_otsl_v1").tokens
        tokenizer = tiny.byte_tokenizer(special, eos_token="</s>", image_token=_IMAGE, chat_template=_TEMPLATE)
        tower = {"num_hidden_layers": 1, "num_attention_heads": 4, "image_size": 112}
        config = transformers.AutoConfig.for_model(
            "paddleocr_vl",
            text_config=tiny.text_config(tokenizer, head_dim=16, rope_parameters=dict(tiny.SPATIAL_ROPE)),
            vision_config=tower | {"hidden_size": tiny.WIDTH, "intermediate_size": 2 * tiny.WIDTH},
            tie_word_embeddings=False,
            **tiny.token_ids(tokenizer, image=_IMAGE, **_MARKERS),
        )
        size = {"shortest_edge": 112896, "longest_edge": 1003520}
        images = transformers.PaddleOCRVLImageProcessor(size=size, **tiny.NORMALISATION)
        return TinyModel(config, transformers.PaddleOCRVLProcessor(images, tokenizer, _TEMPLATE))

    def published_config(self, config: dict[str, Any]) -> dict[str, Any]:
        return config.pop("text_config") | config  # type: ignore[no-any-return]
