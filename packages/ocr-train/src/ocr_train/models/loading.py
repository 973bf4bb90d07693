"""Load a model's config, processor and weights through its family. Every command and trainer loads them here."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ocr_schema import StoreError
from ocr_train.models.family import Family, trusts_own_code
from ocr_train.models.registry import config_values, family_at

TIE_FLAG = "tie_word_embeddings"


def fetch_family(model: str | Path) -> Family:
    """Like `family_at`, but first download the config of a Hub id."""
    if not Path(model).is_absolute():
        from transformers.utils.hub import cached_file

        with suppress(OSError, ValueError):
            cached_file(str(model), "config.json")
    return family_at(model)


def hides_tie_flag(values: Mapping[str, Any]) -> bool:
    """transformers 4.57 saves the flag inside `text_config` alone. Version 5 and vLLM read only the root's."""
    text = values.get("text_config")
    return TIE_FLAG not in values and isinstance(text, dict) and text.get(TIE_FLAG) is True


def load_config(model: str | Path, *, trust_remote_code: bool = False, **options: Any) -> Any:
    family = fetch_family(model)
    config = family.load_config(str(model), trust_remote_code=trusts_own_code(family, trust_remote_code), **options)
    if hides_tie_flag(config_values(model)):
        config.tie_word_embeddings = True
    if hasattr(config, "vision_config") and type(config).__module__.startswith("transformers.models."):
        # The model's own code is not in use, but VERL would choose a class by it.
        vars(config).pop("auto_map", None)
    return config


def load_processor(model: str | Path, *, trust_remote_code: bool = False) -> Any:
    """Return the processor with the model's config on it, or the tokenizer of a model that reads no images."""
    family = fetch_family(model)
    processor = family.load_processor(str(model), trust_remote_code=trusts_own_code(family, trust_remote_code))
    processor.config = load_config(model, trust_remote_code=trust_remote_code)
    return processor


def auto_class(config: Any) -> Any:
    import transformers

    is_known = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    has_vision = is_known or "AutoModelForImageTextToText" in (getattr(config, "auto_map", None) or {})
    return transformers.AutoModelForImageTextToText if has_vision else transformers.AutoModelForCausalLM


@contextmanager
def quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging

    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def load_weights(loader: Any, model: str | Path, **options: Any) -> Any:
    """Call `from_pretrained`, which would draw a missing weight at random and only warn."""
    module, loading = loader.from_pretrained(model, output_loading_info=True, **options)
    if missing := sorted(loading["missing_keys"]):
        remedy = "Copy the model again, or make it with `ocr-train export`"
        if len(missing) == 1 and missing[0].endswith("lm_head.weight"):
            remedy = f'If it shares them with its embeddings, write "{TIE_FLAG}": true at the top of its config.json'
        raise StoreError(f"{model} lacks weights, such as {missing[0]}, which would be drawn at random. {remedy}.")
    return module
