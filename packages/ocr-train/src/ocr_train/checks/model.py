"""Load the model's config, tokenizer and processor as VERL will, and hold the settings against them."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ocr_ckpt import find_checkpoint
from ocr_schema import StoreError
from ocr_schema.configs import did_you_mean
from ocr_train.checks.family import check_family
from ocr_train.checks.report import Finding, error, gist, unchecked, warning
from ocr_train.models.loading import auto_class, load_config, load_weights, quiet_transformers
from ocr_train.models.registry import family_of
from ocr_train.settings import AnyRun, GrpoRun, SftRun
from ocr_train.settings.verl_keys import model_key


@dataclass(frozen=True)
class Model:
    config: Any
    tokenizer: Any
    processor: Any | None
    """None for a text-only model."""
    parameters: int | None = None
    vision_parameters: int = 0
    module_names: tuple[str, ...] = ()


def check_model_folder(run: AnyRun) -> Iterator[Finding]:
    folder = Path(run.model_path)
    if not folder.is_absolute():
        return
    if not (folder / "config.json").is_file():
        yield error(
            "model",
            f"The model {folder} has no config.json. Give a Hugging Face folder; "
            "`ocr-train export` makes one from a checkpoint.",
        )
    elif not run.random_weights:
        try:
            find_checkpoint(folder)
        except StoreError as problem:
            lack = str(problem).partition(". Wait")[0]
            yield error("model", f"{lack}. Copy the model again or, to start from its config, set RANDOM_WEIGHTS=True.")


def load_model(run: AnyRun) -> tuple[Model | None, list[Finding]]:
    from ocr_train.verl_ext.preflight import load_tokenizer_and_processor

    trust, prefix = run.trust_remote_code, model_key(run)
    try:
        config = load_config(run.overridden.get(f"{prefix}.hf_config_path") or run.model_path, trust_remote_code=trust)
        if getattr(config, "is_encoder_decoder", False):
            message = (
                f"{run.model_path} is an encoder with a decoder, and VERL trains only decoders. Use another model."
            )
            return None, [error("model", message)]
        tokenizer_path = run.overridden.get(f"{prefix}.tokenizer_path") or run.model_path
        tokenizer, processor = load_tokenizer_and_processor(tokenizer_path, trust_remote_code=trust)
    except Exception as cause:  # noqa: BLE001 (tokenizers raises a bare Exception)
        if "trust_remote_code" in str(cause):
            message = f"The model {run.model_path} brings its own code. If you trust it, set TRUST_REMOTE_CODE=True."
        else:
            message = f"The model {run.model_path} does not load. Correct MODEL_PATH, or copy it again. ({gist(cause)})"
        return None, [error("model", message)]
    if processor is None and hasattr(config, "vision_config"):
        message = f"The model {run.model_path} has a vision tower, but no processor. Copy its processor's files too."
        return None, [error("model", message)]
    speaker = processor or tokenizer
    speaker.chat_template = run.overridden.get(f"{prefix}.custom_chat_template") or speaker.chat_template
    if not speaker.chat_template:
        return None, [error("model", f"The model {run.model_path} has no chat template. Add a chat_template.jinja.")]
    model = Model(config, tokenizer, processor, *_measure(config, trust))
    return model, [*_check_fit(run, model), *check_family(run, config, processor), *_check_weights(run, config)]


def _check_weights(run: AnyRun, config: Any) -> Iterator[Finding]:
    """Load them onto no device, which reads only their names and shapes."""
    if run.random_weights:
        return
    if not Path(run.model_path).is_absolute():
        yield unchecked("model", "Whether the Hub's files hold every weight. The trainer stops if they do not.")
        return
    try:
        with quiet_transformers():
            options = {"config": deepcopy(config), "device_map": "meta", "trust_remote_code": run.trust_remote_code}
            load_weights(auto_class(config), run.model_path, **options)
    except StoreError as problem:
        yield error("model", str(problem))
    except Exception as cause:  # noqa: BLE001 (a model's own code can raise anything)
        yield unchecked("model", f"The model's weights. The trainer stops if one is missing. ({gist(cause)})")


def _measure(config: Any, trust_remote_code: bool) -> tuple[int | None, int, tuple[str, ...]]:
    import torch

    try:
        with torch.device("meta"):
            module = auto_class(config).from_config(config, trust_remote_code=trust_remote_code)
    except (ValueError, ImportError):
        return None, 0, ()
    parts = family_of(config.model_type).vision_modules(module) if hasattr(config, "vision_config") else []
    seeing = sum(weight.numel() for part in parts for weight in part.parameters())
    return module.num_parameters(), seeing, tuple(name for name, _ in module.named_modules())


def _check_fit(run: AnyRun, model: Model) -> Iterator[Finding]:
    text = model.config.get_text_config()
    heads = text.num_attention_heads
    key_heads = getattr(text, "num_key_value_heads", None) or heads
    sizes = {"TP_SIZE": run.tensor_parallel_size, "SP_SIZE": run.sequence_parallel_size if run.engine == "fsdp2" else 1}
    if isinstance(run, GrpoRun):
        sizes["ROLLOUT_TP_SIZE"] = run.rollout_tensor_parallel_size
    for variable, size in sizes.items():
        # vLLM splits the vision tower too.
        vision = getattr(model.config, "vision_config", None) if variable == "ROLLOUT_TP_SIZE" else None
        vision_heads = getattr(vision, "num_heads", heads)
        fitting = [
            count
            for count in range(1, heads + 1)
            if heads % count == vision_heads % count == 0 and (key_heads % count == 0 or count % key_heads == 0)
        ]
        if size not in fitting:
            seeing = f", and {vision_heads} in the vision tower" if vision else ""
            yield error(
                "parallelism",
                f"{variable} is {size}, but the model has {heads} attention heads and {key_heads} key-value heads"
                f"{seeing}. Choose from: {', '.join(map(str, fitting))}.",
            )
    if text.num_hidden_layers % run.pipeline_parallel_size:
        yield error(
            "parallelism",
            f"PP_SIZE is {run.pipeline_parallel_size}. Choose a divisor of the {text.num_hidden_layers} layers.",
        )
    for target in run.lora_targets if run.lora_rank and run.engine == "fsdp2" and model.module_names else ():
        if not any(f".{name}".endswith(f".{target}") for name in model.module_names):
            hint = did_you_mean(target, {name.rpartition(".")[2] for name in model.module_names})
            yield error("model", f"LORA_TARGET_MODULES names {target!r}, which the model lacks. {hint}")
    if run.freeze_vision_tower and model.processor is None:
        yield error("model", f"The model {run.model_path} has no vision tower. Unset FREEZE_VISION_TOWER.")
    if run.max_sequence_tokens > (positions := getattr(text, "max_position_embeddings", run.max_sequence_tokens)):
        variables = "MAX_LENGTH" if isinstance(run, SftRun) else "MAX_PROMPT_LENGTH + MAX_RESPONSE_LENGTH"
        report = error if isinstance(run, GrpoRun) else warning  # vLLM would not start
        yield report("length", f"{variables} is {run.max_sequence_tokens}, over the model's {positions}. Lower it.")
