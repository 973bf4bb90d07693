"""Models with random weights: a tiny one for smoke runs on a CPU, and a run's own, since VERL can only load weights."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ocr_schema import ConfigError
from ocr_train.export.base_files import write_base_files
from ocr_train.export.staging import staged_model_folder
from ocr_train.installation import require_transformers
from ocr_train.models import DEFAULT_TINY_FAMILY
from ocr_train.models.family import Family, TinyModel
from ocr_train.models.loading import auto_class, load_config
from ocr_train.models.registry import family_named
from ocr_train.settings import AnyRun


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
    require_transformers("tiny-model")
    tiny = chosen.tiny_model(text_only=text_only)
    if text_only and hasattr(tiny.config, "vision_config"):
        raise ConfigError("This family has no model without a vision tower. Leave out --text-only or --family.")
    with staged_model_folder(output_dir, overwrite=overwrite) as folder:
        return save_tiny_model(chosen, tiny, folder, seed)


def save_tiny_model(family: Family, tiny: TinyModel, folder: Path, seed: int) -> int:
    """Write the files as published models have them, which transformers 4 reads too."""
    import torch
    import transformers

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = auto_class(tiny.config).from_config(tiny.config)
    tokenizer = getattr(tiny.processor, "tokenizer", tiny.processor)
    model.generation_config = transformers.GenerationConfig(
        eos_token_id=tokenizer.convert_tokens_to_ids([tokenizer.eos_token, *tiny.stop_tokens]),
        pad_token_id=tokenizer.pad_token_id,
    )
    model.save_pretrained(folder)
    tiny.processor.save_pretrained(folder)
    if images := getattr(tiny.processor, "image_processor", None):
        images.save_pretrained(folder)
    _rewrite(folder / "config.json", lambda config: family.published_config(_with_old_rope_keys(config)))
    _rewrite(folder / "tokenizer_config.json", _with_old_token_keys)
    return int(model.num_parameters())


def _rewrite(file: Path, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    file.write_text(json.dumps(change(json.loads(file.read_bytes())), indent=2), encoding="utf-8")


def _with_old_rope_keys(config: dict[str, Any]) -> dict[str, Any]:
    text = config.get("text_config", config)
    if rope := text.get("rope_parameters"):
        text["rope_theta"] = rope["rope_theta"]
        if "mrope_section" in rope:
            text["rope_scaling"] = rope
    return config


def _with_old_token_keys(config: dict[str, Any]) -> dict[str, Any]:
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    return config


def write_random_model(run: AnyRun, folder: Path) -> None:
    """Write the run's model with weights drawn from its seed, so that every node and every launch gets the same."""
    import torch

    config = load_config(run.model_path, trust_remote_code=run.trust_remote_code)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.seed)
        auto_class(config).from_config(config, trust_remote_code=run.trust_remote_code).save_pretrained(folder)
    write_base_files(run.model_path, {}, folder)
