"""What the toolkit needs to know of one architecture."""

# mypy: allow-untyped-calls

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from PIL import Image

from ocr_schema import ConfigError
from ocr_train.data.images import open_image

Options = Mapping[str, Any]
"""A profile's processor options for one task."""


class ImageShape(NamedTuple):
    width: int
    height: int
    min_pixels: int | None = None
    max_pixels: int | None = None


class TinyModel(NamedTuple):
    config: Any
    processor: Any
    """Or the tokenizer, for a model that reads no images."""


class Family:
    """As it stands, this class leaves everything to VERL and transformers. A family overrides what differs.

    A package offers its own subclass under the entry point group `ocr_train.families`.
    """

    model_types: tuple[str, ...] = ()
    """The values of `model_type` in `config.json` that this family takes."""
    is_known_to_verl = True
    """If not, VERL is given this family's processor, images and batches in the place of its own."""
    removes_padding = True
    """The rows of a pass may be joined into one sequence. Sequence parallelism and fused kernels go with that."""
    runs_on_megatron = True
    verl_patches: tuple[str, ...] = ()
    """Modules that each of VERL's processes imports before it builds the model."""
    own_options: tuple[str, ...] = ()
    """The options of the processor itself, beside those of its image processor."""

    def load_processor(self, model: str, *, trust_remote_code: bool = False) -> Any:
        import transformers

        return transformers.AutoProcessor.from_pretrained(model, trust_remote_code=trust_remote_code)

    def open_image(self, entry: Mapping[str, Any], processor: Any) -> Image.Image:
        """Return a row's image as the processor gets it in training."""
        image = open_image(entry)
        if not (self.is_known_to_verl and hasattr(processor.image_processor, "merge_size")):
            return image.convert("RGB")
        from qwen_vl_utils import fetch_image

        # VERL resizes with this before the processor does. The two differ on very small and very large images.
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
        """Return options under which a small image stays small, for the trial of an export on a CPU."""
        return {}

    def image_inputs(self, processor: Any, images: Sequence[Image.Image], options: Options) -> dict[str, Any]:
        """Return the tensors that stand for one row's images."""
        inputs = processor(text=[processor.image_token * len(images)], images=images, return_tensors="pt", **options)
        of_text = ("input_ids", "attention_mask", "mm_token_type_ids")
        return {name: value for name, value in inputs.items() if name not in of_text}

    def batch_images(self, rows: Sequence[Mapping[str, Any]], config: Any) -> dict[str, Any]:
        """Join the `image_inputs` of those rows of a pass that have images. There may be none."""
        import torch

        return {name: torch.cat([row[name] for row in rows]) for name in (rows[0] if rows else ())}

    def position_ids(self, processor: Any, input_ids: Any, image_inputs: Mapping[str, Any]) -> Any:
        """Return one unpadded row's positions, for a family that VERL does not know."""
        import torch

        return torch.arange(len(input_ids))

    def generation_inputs(self, config: Any, input_ids: Any) -> dict[str, Any]:
        """Return what `generate` needs beside the ids, their mask and the `image_inputs`."""
        return {}

    def placeholder_ids(self, config: Any) -> list[int]:
        """List the tokens that an answer must not hold, since no pixels would stand behind them."""
        return [config.image_token_id]

    def vision_modules(self, model: Any) -> list[Any]:
        """Return the tower and its projector, or nothing if they cannot be found."""
        tower = model.get_encoder(modality="image")
        return [] if {*tower.parameters()} & {*model.get_input_embeddings().parameters()} else [tower]

    def tiny_model(self, *, text_only: bool = False) -> TinyModel:
        """Describe a model of this architecture that trains in seconds. Its weights are drawn at random."""
        raise ConfigError("This family has no tiny model. Choose another --family.")
