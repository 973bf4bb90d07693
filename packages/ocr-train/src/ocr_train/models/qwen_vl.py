"""Qwen2-VL and its successors. MinerU2.5 and olmOCR are among them."""

from types import MappingProxyType, SimpleNamespace
from typing import Any

from ocr_rewards.formats import label_format
from ocr_train.models import tiny
from ocr_train.models.family import TinyModel
from ocr_train.models.patch_grid import PatchGrid

_CHAT_TOKENS = ("<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
_CONTENT = tiny.content_template("<|vision_start|><|image_pad|><|vision_end|>")
_TURNS = "{% for message in messages %}<|im_start|>{{ message.role }}\n" + _CONTENT + "<|im_end|>\n{% endfor %}"
_TEMPLATE = _TURNS + "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
_DEFAULT_SYSTEM_TURN = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n{% endif %}"
)
# Like Qwen3.5's, it needs a user's turn, gives only the last reply a thinking block, and opens one for the model.
_THINKING_TEMPLATE = (
    "{% if 'user' not in messages | map(attribute='role') %}{{ raise_exception('No turn is a user\\'s.') }}{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.role == 'assistant' and loop.last %}<think>\n\n</think>\n\n{% endif %}"
    "{% filter trim %}" + _CONTENT + "{% endfilter %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{% if enable_thinking is false %}{{ '\\n</think>\\n\\n' }}{% endif %}{% endif %}"
)
_TOWER = {"num_heads": 4, "hidden_size": tiny.WIDTH}
_LATER_TOWER = _TOWER | {"depth": 2, "intermediate_size": 2 * tiny.WIDTH, "out_hidden_size": tiny.WIDTH}
_INTERLEAVED_ROPE = tiny.ROPE | {"mrope_section": [3, 3, 2], "mrope_interleaved": True}
_NO_PARSER = {"parser": "A general model has no format of its own, and so no parser."}


class _Qwen(PatchGrid):
    is_known_to_verl = removes_padding = runs_on_megatron = True

    def placeholder_ids(self, config: Any) -> list[int]:
        return [config.image_token_id, config.video_token_id, config.vision_start_token_id]

    def image_encoder(self, model: Any) -> tuple[Any, str] | None:
        return model.model.visual, "forward"  # VERL's forward pass calls the tower itself

    def features_by_token(self, output: Any) -> Any:
        """Qwen3-VL also adds features from inside the tower to its first layers."""
        import torch

        return torch.stack([output.pooler_output, *(output.get("deepstack_features") or ())], dim=1)

    def encoder_output(self, features: Any) -> Any:
        last, *inner = features.unbind(1)
        return SimpleNamespace(pooler_output=last, deepstack_features=inner)

    def _tiny(self, tokenizer: Any, processor: str, text: dict[str, Any], tower: dict[str, Any]) -> TinyModel:
        import transformers

        markers = {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
        config = transformers.AutoConfig.for_model(
            self.model_types[0],
            text_config=tiny.text_config(tokenizer, **text),
            vision_config=tower,
            tie_word_embeddings=False,
            **tiny.token_ids(tokenizer, image="<|image_pad|>", video="<|video_pad|>", **markers),
        )
        patch = config.vision_config.patch_size
        size = {"shortest_edge": 4 * (2 * patch) ** 2, "longest_edge": 2048 * (2 * patch) ** 2}
        videos = "Qwen3VLVideoProcessor" if processor == "Qwen3VLProcessor" else "Qwen2VLVideoProcessor"
        parts = {
            "image_processor": transformers.Qwen2VLImageProcessor(size=size, patch_size=patch, **tiny.NORMALISATION),
            "video_processor": getattr(transformers, videos)(),
            "tokenizer": tokenizer,
        }
        whole = getattr(transformers, processor)(**parts, chat_template=tokenizer.chat_template)
        return TinyModel(config, whole, ("<|endoftext|>",))


class Qwen2Vl(_Qwen):
    model_types = ("qwen2_vl",)
    runs_on_megatron = False
    verl_patches = ("ocr_train.verl_ext.patches.qwen2_vl",)

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        """With MinerU2.5's markup as special tokens, so that a smoke run shows whether they reach the reward."""
        import transformers

        markup = (*label_format("mineru_layout_box_v1").tokens, *label_format("enhanced_otsl_v1").tokens)
        tokenizer = qwen_tokenizer(_TEMPLATE, *markup)
        if text_only:
            return TinyModel(transformers.AutoConfig.for_model("qwen2", **tiny.text_config(tokenizer)), tokenizer)
        tower = _TOWER | {"depth": 1, "embed_dim": tiny.WIDTH, "mlp_ratio": 2}
        return self._tiny(tokenizer, "Qwen2VLProcessor", {"rope_parameters": dict(tiny.SPATIAL_ROPE)}, tower)


class Qwen25Vl(_Qwen):
    model_types = ("qwen2_5_vl",)
    verl_patches = Qwen2Vl.verl_patches

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        text, tower = {"rope_parameters": dict(tiny.SPATIAL_ROPE)}, _LATER_TOWER | {"fullatt_block_indexes": [1]}
        return self._tiny(qwen_tokenizer(_DEFAULT_SYSTEM_TURN + _TEMPLATE), "Qwen2_5_VLProcessor", text, tower)


class Qwen3Vl(_Qwen):
    model_types = ("qwen3_vl", "qwen3_vl_moe")
    gaps = MappingProxyType(_NO_PARSER)

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        text = {"head_dim": 16, "rope_parameters": dict(_INTERLEAVED_ROPE)}
        tower = _LATER_TOWER | {"num_position_embeddings": 64, "deepstack_visual_indexes": [0]}
        return self._tiny(qwen_tokenizer(_TEMPLATE), "Qwen3VLProcessor", text, tower)


class Qwen35(_Qwen):
    model_types = ("qwen3_5", "qwen3_5_moe")
    verl_patches = ("ocr_train.verl_ext.patches.qwen3_5",)
    unused_weights = (r"^mtp\.",)  # for speculative decoding
    gaps = MappingProxyType({"transformers 4": "The architecture is new in transformers 5.", **_NO_PARSER})

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        text = {
            "head_dim": 64,
            "rope_parameters": _INTERLEAVED_ROPE | {"partial_rotary_factor": 0.25},
            "layer_types": ["linear_attention", "full_attention"],
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 16,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
        }
        tokenizer = qwen_tokenizer(_THINKING_TEMPLATE, "<think>", "</think>")
        return self._tiny(tokenizer, "Qwen3VLProcessor", text, _LATER_TOWER | {"num_position_embeddings": 64})


def qwen_tokenizer(template: str, *more_tokens: str, **options: Any) -> Any:
    special = ["<|endoftext|>", *_CHAT_TOKENS, *more_tokens]
    return tiny.byte_tokenizer(special, "Qwen2Tokenizer", eos_token="<|im_end|>", chat_template=template, **options)
