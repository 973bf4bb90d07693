"""What the toolkit needs to know of one architecture."""

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple

from PIL import Image

from ocr_schema import ConfigError
from ocr_train.data.images import SIZE_KEYS, as_served, open_image

Options = Mapping[str, Any]
"""A profile's processor options for one task."""

_OF_TEXT = ("input_ids", "attention_mask", "mm_token_type_ids")
_TRIAL_SIZE = 224, 112


class ImageShape(NamedTuple):
    """An image's size in pixels, and any limits on its area that its row sets."""

    width: int
    height: int
    min_pixels: int | None = None
    max_pixels: int | None = None
    is_asked_for: bool = False
    """The row asks for this size, or for these limits, and so is resized before the processor gets it."""


class TinyModel(NamedTuple):
    """The config and processor of a family's tiny model, which is made for tests and smoke runs."""

    config: Any
    processor: Any
    """The processor, or the tokenizer of a model that reads no images."""
    stop_tokens: tuple[str, ...] = ()
    """The tokens that end a response, besides the tokenizer's end token."""


class Family:
    """What training and inference need to know of one architecture.

    This class follows the conventions of transformers, and a subclass overrides what differs. A package offers its own
    subclass under the entry point group `ocr_train.families`.
    """

    model_types: tuple[str, ...] = ()
    """The values of `model_type` in `config.json` that this family takes."""
    architectures: tuple[str, ...] = ()
    """The values of `architectures` that it takes, for weights that are published under another model's type."""
    is_known_to_verl = False
    """VERL has its own processor, batches, fused kernels and sequence parallelism for it."""
    runs_own_code = True
    """Trusted code in a model's folder is used in the place of transformers' classes."""
    removes_padding = False
    """The rows of a pass may be joined into one sequence."""
    lists_features = True
    """`get_image_features` returns a tensor for each image, and not one for all."""
    runs_on_megatron = False
    serves_adapters = True
    """vLLM takes LoRA adapters for it."""
    verl_patches: tuple[str, ...] = ()
    """Modules that each of VERL's processes imports before it builds the model."""
    own_options: tuple[str, ...] = ()
    """The options of the processor itself, beside those of its image processor."""
    vision_names: tuple[str, ...] = (r"visual", r"vision_\w+", r"\w*projector", r"connector", r"embed_vision")
    """Patterns for the names of the tower and its projector."""
    served_prefixes: Mapping[str, str] = MappingProxyType({})
    """How a weight's name begins in transformers, and how in vLLM, where vLLM does not take the first."""
    unused_weights: tuple[str, ...] = ()
    """Patterns for the published weights that transformers does not load. An export gets them back, untrained."""
    gaps: Mapping[str, str] = MappingProxyType({})
    """The checks of the conformance suite that it cannot take, each with the reason."""

    def load_config(self, model: str, *, trust_remote_code: bool = False, **options: Any) -> Any:
        """Return the model's transformers config."""
        import transformers

        return transformers.AutoConfig.from_pretrained(model, trust_remote_code=trust_remote_code, **options)

    def load_processor(self, model: str, *, trust_remote_code: bool = False) -> Any:
        """Return the model's transformers processor."""
        import transformers

        return transformers.AutoProcessor.from_pretrained(model, trust_remote_code=trust_remote_code)

    def open_image(self, entry: Mapping[str, Any], processor: Any) -> Image.Image:
        """Return a row's image for the processor. As on a server, only that resizes it, unless the row asks."""
        image = as_served(open_image(entry))
        if entry.keys().isdisjoint(SIZE_KEYS) or not hasattr(processor.image_processor, "merge_size"):
            return image
        from qwen_vl_utils import fetch_image

        resized: Image.Image = fetch_image({**entry, "image": image}, processor.image_processor.patch_size)
        return resized

    def image_tokens(self, processor: Any, shape: ImageShape, options: Options) -> int | None:
        """Count the tokens that one image's placeholder becomes, or return None if that is unknown.

        Raises `ValueError` for a shape that cannot be used.
        """
        return None

    def option_problems(self, processor: Any, options: Sequence[Options], *, shares_passes: bool) -> Iterator[str]:
        """Say what is wrong with a run's sets of options. With `shares_passes`, any two may meet in one pass."""
        # transformers only warns of an option that it does not know.
        known = {*processor.image_processor.valid_kwargs.__annotations__, *self.own_options}
        for name in sorted({name for one in options for name in one} - known):
            yield f"The model's processor has no option {name!r}. Choose from: {', '.join(sorted(known))}."

    def cheapest_options(self, config: Any) -> Options:
        """Return options under which a small image stays small."""
        return {}

    def encode(
        self, processor: Any, text: str, images: Sequence[Image.Image] = (), options: Options | None = None
    ) -> tuple[list[int], dict[str, Any]]:
        """Return the ids of what a chat template wrote, with its images expanded, and the tensors of those images."""
        if not images:
            return getattr(processor, "tokenizer", processor)(text, add_special_tokens=False)["input_ids"], {}
        inputs = processor(text=[text], images=images, add_special_tokens=False, return_tensors="pt", **options or {})
        return inputs["input_ids"][0].tolist(), {name: one for name, one in inputs.items() if name not in _OF_TEXT}

    def image_inputs(self, processor: Any, images: Sequence[Image.Image], options: Options) -> dict[str, Any]:
        """Return the tensors that stand for one row's images."""
        return self.encode(processor, processor.image_token * len(images), images, options)[1]

    def batch_images(self, rows: Sequence[Mapping[str, Any]], config: Any) -> dict[str, Any]:
        """Join the `image_inputs` of one or more rows."""
        import torch

        return {name: torch.cat([row[name] for row in rows]) for name in rows[0]}

    def pass_kind(self, image_inputs: Mapping[str, Any]) -> Hashable:
        """Return what must be equal in two rows for `batch_images` to join them."""
        return tuple((name, getattr(one, "shape", ())[1:]) for name, one in sorted(image_inputs.items()))

    def image_encoder(self, model: Any) -> tuple[Any, str] | None:
        """Name the method that turns a pass's pixels into its image tokens, or None to encode every row anew."""
        owner = getattr(model, "model", None)
        return (owner, "get_image_features") if hasattr(owner, "get_image_features") else None

    def features_by_token(self, output: Any) -> Any:
        """Return that method's output as one tensor, whose first axis is the image tokens."""
        import torch

        return torch.cat(tuple(output.pooler_output)) if self.lists_features else output.pooler_output.flatten(0, -2)

    def encoder_output(self, features: Any) -> Any:
        """Turn such a tensor back into what the model expects of that method."""
        return SimpleNamespace(pooler_output=[features] if self.lists_features else features)

    def position_ids(self, processor: Any, input_ids: Any, image_inputs: Mapping[str, Any]) -> Any:
        """Return one unpadded row's positions. With M-RoPE they have four rows, and the first counts the tokens."""
        import torch

        counted, config = torch.arange(len(input_ids)), processor.config
        if (model_type := _class_with_m_rope(config.__class__)) is None:
            return counted
        without_weights = object.__new__(model_type)
        vars(without_weights)["config"] = config
        is_image = (input_ids == config.image_token_id).long()
        spatial, _ = without_weights.get_rope_index(
            input_ids[None], mm_token_type_ids=is_image[None], image_grid_thw=image_inputs.get("image_grid_thw")
        )
        return torch.cat([counted[None], spatial[:, 0]])

    def generation_inputs(self, config: Any, input_ids: Any) -> dict[str, Any]:
        """Return what `generate` needs beside the ids, their mask and the `image_inputs`."""
        has_m_rope = _class_with_m_rope(config.__class__) is not None
        return {"mm_token_type_ids": (input_ids == config.image_token_id).long()} if has_m_rope else {}

    def placeholder_ids(self, config: Any) -> list[int]:
        """List the tokens that a response must not hold, since no pixels would stand behind them."""
        return [config.image_token_id]

    def served_name(self, weight: str) -> str:
        """Return the name under which vLLM takes a weight from the trainer."""
        for own, served in self.served_prefixes.items():
            if weight.startswith(own):
                return served + weight.removeprefix(own)
        return weight

    def vision_modules(self, model: Any) -> list[Any]:
        """Return what holds the weights of the tower and its projector: all that lie outside the language model."""
        import torch

        language = [model.get_decoder(), model.get_input_embeddings(), model.get_output_embeddings()]
        language_weights = {weight for part in language if part is not None for weight in part.parameters()}
        vision = [weight for weight in model.parameters() if weight not in language_weights]
        return [torch.nn.ParameterList(vision)] if vision else []

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        """Describe a model of this architecture that trains in seconds. Its weights are drawn at random."""
        raise ConfigError("This family has no tiny model. Choose another --family.")

    def published_config(self, config: dict[str, Any]) -> dict[str, Any]:
        """Give a tiny model's `config.json` the shape of the published one."""
        return config


class Generic(Family):
    """An architecture that has no family. Where VERL has a processor for it, that is used."""

    is_known_to_verl = runs_on_megatron = True

    def image_encoder(self, model: Any) -> None:
        return None


class LeftToVerl(Generic):
    """A text model, or one that has no family but its own code in VERL."""

    removes_padding = True


def trusts_own_code(family: Family, trust_remote_code: bool) -> bool:
    return trust_remote_code and family.runs_own_code


@cache
def _class_with_m_rope(config_type: type) -> Any:
    import transformers

    if (model_type := transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(config_type, None)) is None:
        return None
    classes = (one for one in vars(sys.modules[model_type.__module__]).values() if isinstance(one, type))
    return next((one for one in classes if hasattr(one, "get_rope_index")), None)


def option_errors(family: Family, processor: Any, options: Sequence[Options], *, shares_passes: bool) -> list[str]:
    """Try a profile's processor options on the model's processor, before any row depends on them."""
    if not any(options):
        return []
    try:
        problems = list(family.option_problems(processor, options, shares_passes=shares_passes))
        if not problems:
            for one in options:
                family.image_tokens(processor, ImageShape(*_TRIAL_SIZE), one)
                inputs = family.image_inputs(processor, [Image.new("RGB", _TRIAL_SIZE)], one)
                family.batch_images([inputs], processor.config)
    except Exception as cause:  # noqa: BLE001 (a processor meets a wrong value with any error)
        problems = [f"The model's processor fails with the options {[one for one in options if one]}: {cause!r}."]
    return [f"{problem} Correct `processor` in the view's profile, and build the view again." for problem in problems]
