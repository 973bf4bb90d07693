"""Qwen2-VL and its successors: images of any size, cut into flat patches. MinerU2.5 and olmOCR are among them."""

# mypy: allow-untyped-calls

from collections.abc import Iterator, Sequence
from typing import Any

from ocr_rewards.formats import label_format
from ocr_train.models import tiny
from ocr_train.models.family import Family, ImageShape, Options, TinyModel

_CHAT_TOKENS = ("<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_PIXELS_PER_TOKEN = 28 * 28


class Qwen3Vl(Family):
    model_types: tuple[str, ...] = ("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")

    def image_tokens(self, processor: Any, shape: ImageShape, options: Options) -> int:
        from qwen_vl_utils.vision_process import SPATIAL_MERGE_SIZE, smart_resize

        images = processor.image_processor
        try:
            # VERL resizes once with qwen-vl-utils, and the processor resizes that again.
            factor = images.patch_size * SPATIAL_MERGE_SIZE
            height, width = smart_resize(shape.height, shape.width, factor, shape.min_pixels, shape.max_pixels)
            return int(images.get_number_of_image_patches(height, width, _as_limits(options)) // images.merge_size**2)
        except (ZeroDivisionError, AssertionError):
            raise ValueError("its sides or its pixel limits leave no patch") from None

    def option_problems(self, processor: Any, options: Sequence[Options], *, shares_passes: bool) -> Iterator[str]:
        yield from super().option_problems(processor, options, shares_passes=shares_passes)
        for one in options:
            if ("min_pixels" in one) != ("max_pixels" in one):
                yield "transformers ignores min_pixels or max_pixels alone, and vLLM does not. Give both."
            if "size" in one and one["size"].keys() != {"shortest_edge", "longest_edge"}:
                yield "`size` is a range of areas here. Give both shortest_edge and longest_edge."

    def generation_inputs(self, config: Any, input_ids: Any) -> dict[str, Any]:
        return {"mm_token_type_ids": (input_ids == config.image_token_id).long()}

    def placeholder_ids(self, config: Any) -> list[int]:
        return [config.image_token_id, config.video_token_id, config.vision_start_token_id]


class Qwen25Vl(Qwen3Vl):
    model_types = ("qwen2_5_vl",)
    verl_patches = ("ocr_train.verl_ext.patches.qwen2_vl",)


class Qwen2Vl(Qwen25Vl):
    model_types = ("qwen2_vl",)
    runs_on_megatron = False

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        """With MinerU2.5's markup as special tokens, so that a rehearsal shows whether they reach the reward."""
        import transformers
        from transformers.models.qwen2_vl.video_processing_qwen2_vl import Qwen2VLVideoProcessor

        markup = (*label_format("mineru_layout_box_v1").tokens, *label_format("enhanced_otsl_v1").tokens)
        special = [*_CHAT_TOKENS, *markup]
        vocabulary = tiny.byte_vocabulary(["<|endoftext|>", *special])
        tokenizer = transformers.Qwen2Tokenizer(
            vocabulary, merges=[], eos_token="<|im_end|>", extra_special_tokens=special, chat_template=_CHAT_TEMPLATE
        )
        text = tiny.text_config(tokenizer)
        if text_only:
            return TinyModel(transformers.AutoConfig.for_model("qwen2", **text), tokenizer)
        config = transformers.AutoConfig.for_model(
            "qwen2_vl",
            text_config=text | {"rope_parameters": tiny.ROPE | {"mrope_section": [2, 3, 3]}},
            vision_config={
                "depth": 1,
                "num_heads": 4,
                "embed_dim": tiny.WIDTH,
                "hidden_size": tiny.WIDTH,
                "mlp_ratio": 2,
            },
            tie_word_embeddings=False,
            image_token_id=vocabulary["<|image_pad|>"],
            video_token_id=vocabulary["<|video_pad|>"],
            vision_start_token_id=vocabulary["<|vision_start|>"],
            vision_end_token_id=vocabulary["<|vision_end|>"],
        )
        size = {"shortest_edge": 4 * _PIXELS_PER_TOKEN, "longest_edge": 2048 * _PIXELS_PER_TOKEN}
        processor = transformers.Qwen2VLProcessor(
            image_processor=transformers.Qwen2VLImageProcessor(size=size, **tiny.NORMALISATION),
            video_processor=Qwen2VLVideoProcessor(),
            tokenizer=tokenizer,
            chat_template=_CHAT_TEMPLATE,
        )
        return TinyModel(config, processor)


def _as_limits(options: Options) -> dict[str, Any]:
    """The processor takes its range of areas as `size`, or as both limits at once. Its counter takes only limits."""
    limits = {name: options[name] for name in ("min_pixels", "max_pixels") if name in options}
    others = {name: value for name, value in options.items() if name not in limits}
    if len(limits) < 2:
        limits = {}
        if size := options.get("size"):
            limits = {"min_pixels": size["shortest_edge"], "max_pixels": size["longest_edge"]}
    return others | limits
