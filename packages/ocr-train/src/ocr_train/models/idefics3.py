"""Idefics3: an image is cut into square tiles, beside one overview. granite-docling and SmolDocling are among them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from ocr_rewards.formats import label_format
from ocr_train.models import tiny
from ocr_train.models.family import Family, ImageShape, Options, TinyModel

_END = "<|end_of_text|>"
_CHAT_TOKENS = (_END, "<|start_of_role|>", "<|end_of_role|>")
_IMAGE_TOKENS = ("<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>")
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|start_of_role|>{{ message.role }}<|end_of_role|>"
    + tiny.content_template("<image>")
    + "<|end_of_text|>\n{% endfor %}{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}"
)


class Idefics3(Family):
    model_types = ("idefics3",)
    removes_padding = True
    lists_features = False
    vision_names = ("vision_model", "connector")
    own_options = ("image_seq_len",)

    def image_tokens(self, processor: Any, shape: ImageShape, options: Options) -> int:
        from transformers.models.idefics3.processing_idefics3 import get_image_prompt_string

        _, rows, columns = processor.image_processor.get_number_of_image_patches(shape.height, shape.width, options)
        # Each tile is named by its row and column, which past the fourth are several tokens.
        markers = processor.fake_image_token, processor.image_token, processor.global_image_tag
        frame = get_image_prompt_string(rows, columns, 0, *markers)
        tokens_per_tile = options.get("image_seq_len", processor.image_seq_len)
        return len(processor.tokenizer.tokenize(frame)) + int((rows * columns + 1) * tokens_per_tile)

    def option_problems(self, processor: Any, options: Sequence[Options], *, shares_passes: bool) -> Iterator[str]:
        yield from super().option_problems(processor, options, shares_passes=shares_passes)
        images, tiles = processor.image_processor, set()
        token_side = processor.config.vision_config.patch_size * processor.config.scale_factor
        for one in options:
            tile = one.get("max_image_size", images.max_image_size)["longest_edge"]
            tiles.add(tile)
            tokens = one.get("image_seq_len", processor.image_seq_len)
            if tile % token_side or tokens != (tile // token_side) ** 2:
                yield (
                    f"A tile of {tile} pixels does not give {tokens} tokens. Make max_image_size a multiple of "
                    f"{token_side}, and image_seq_len the square of their ratio."
                )
            side = one.get("size", images.size)["longest_edge"]
            if one.get("do_image_splitting", images.do_image_splitting) and side > tile and side % tile:
                yield f"With a size of {side}, a server miscounts an image's tokens. Give a multiple of {tile}."
            if not one.get("do_resize", images.do_resize):
                yield "With do_resize off, a server miscounts an image's tokens. Use a `sheet` of the processor's size."
        if shares_passes and len(tiles) > 1:
            sizes = " and ".join(map(str, sorted(tiles)))
            yield f"Tiles of {sizes} pixels cannot share a pass. Use one max_image_size, or set no size of passes."

    def cheapest_options(self, config: Any) -> Options:
        one_token = {"longest_edge": config.vision_config.patch_size * config.scale_factor}
        return {"size": one_token, "max_image_size": one_token, "image_seq_len": 1}

    def batch_images(self, rows: Sequence[Mapping[str, Any]], config: Any) -> dict[str, Any]:
        """The model hands its tiles' tokens out in order, whatever their rows. So each tile stands alone, unpadded."""
        import torch

        names = ("pixel_values", "pixel_attention_mask")
        return {name: torch.cat([row[name].flatten(0, 1) for row in rows]).unsqueeze(1) for name in names}

    def pass_kind(self, image_inputs: Mapping[str, Any]) -> Hashable:
        return tuple(image_inputs["pixel_values"].shape[-2:])

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        """With granite-docling's template, tags and tiles. A tile is 16 tokens here, and not 64."""
        import transformers

        tags = [tag for tag in label_format("doctags_page_v1").tokens if not tag.startswith("<loc_")]
        places = [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)]
        special = [*_CHAT_TOKENS, *_IMAGE_TOKENS, *places, *tags]
        tokenizer = tiny.byte_tokenizer(special, bos_token=_END, eos_token=_END, chat_template=_CHAT_TEMPLATE)
        tower = {"num_hidden_layers": 1, "num_attention_heads": 4, "image_size": 512, "patch_size": 64}
        config = transformers.AutoConfig.for_model(
            "idefics3",
            text_config=tiny.text_config(tokenizer, model_type="llama", use_cache=False, max_position_embeddings=8192),
            vision_config=tower | {"hidden_size": tiny.WIDTH // 2, "intermediate_size": tiny.WIDTH},
            scale_factor=2,
            tie_word_embeddings=True,
            image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
            pad_token_id=tokenizer.pad_token_id,
        )
        sizes = {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}
        # Not the tiny normalisation: the model would take a white tile, all zeros, for padding.
        images = transformers.Idefics3ImageProcessor(**sizes, image_mean=[0.99] * 3, image_std=[0.5] * 3)
        return TinyModel(config, transformers.Idefics3Processor(images, tokenizer, 16, _CHAT_TEMPLATE))
