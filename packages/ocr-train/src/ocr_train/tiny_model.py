"""A model of well under a million random weights, for rehearsing a job on a CPU."""

# mypy: allow-untyped-calls

from pathlib import Path

from ocr_train.extras import require_training_stack
from ocr_train.models import DEFAULT_TINY_FAMILY
from ocr_train.models.registry import family_named
from ocr_train.models.tiny import end_tokens
from ocr_train.staging import staged_model_folder


def write_tiny_model(
    output_dir: Path,
    *,
    seed: int = 0,
    text_only: bool = False,
    overwrite: bool = False,
    family: str = DEFAULT_TINY_FAMILY,
) -> int:
    """Write a family's tiny model with its processor as a Hugging Face folder, and return its number of parameters.

    It has one token for each byte, and nothing is downloaded. With `text_only` it has no vision tower.
    """
    chosen = family_named(family)
    require_training_stack("tiny-model")
    import torch
    import transformers

    from ocr_train.random_model import build_model

    config, processor = chosen.tiny_model(text_only=text_only)
    with staged_model_folder(output_dir, overwrite=overwrite) as folder, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = build_model(config, trust_remote_code=False)
        tokenizer = getattr(processor, "tokenizer", processor)
        model.generation_config = transformers.GenerationConfig(**end_tokens(tokenizer))
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
    return int(model.num_parameters())
