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
from ocr_train.checks.report import Finding, error, summary_of, unchecked, warning
from ocr_train.models.loading import auto_class, load_config, load_weights, quiet_transformers
from ocr_train.models.registry import family_of
from ocr_train.settings import AnyRun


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
            lack, random = str(problem).partition(". Wait")[0], run.spell("random_weights", True)
            yield error("model", f"{lack}. Copy the model again or, to start from its config, use {random}.")


def load_model(run: AnyRun) -> tuple[Model | None, list[Finding]]:
    from ocr_train.verl_ext.preflight import load_tokenizer_and_processor

    def refusal(fault: str) -> tuple[None, list[Finding]]:
        return None, [error("model", f"The model {run.model_path} {fault}")]

    trust, prefix = run.trust_remote_code, run.model_key
    try:
        config = load_config(run.overridden.get(f"{prefix}.hf_config_path") or run.model_path, trust_remote_code=trust)
        if getattr(config, "is_encoder_decoder", False):
            return refusal("is an encoder with a decoder, and VERL trains only decoders. Use another model.")
        tokenizer_path = run.overridden.get(f"{prefix}.tokenizer_path") or run.model_path
        tokenizer, processor = load_tokenizer_and_processor(tokenizer_path, trust_remote_code=trust)
    except Exception as cause:  # noqa: BLE001 (tokenizers raises a bare Exception)
        if "trust_remote_code" in str(cause):
            return refusal(f"brings its own code. If you trust it, use {run.spell('trust_remote_code', True)}.")
        return refusal(f"does not load. Correct {run.spell('model_path')}, or copy it again. ({summary_of(cause)})")
    if processor is None and hasattr(config, "vision_config"):
        return refusal("has a vision tower, but no processor. Copy its processor's files too.")
    templated = processor or tokenizer
    templated.chat_template = run.overridden.get(f"{prefix}.custom_chat_template") or templated.chat_template
    if not templated.chat_template:
        return refusal("has no chat template. Add a chat_template.jinja.")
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
        yield unchecked("model", f"The model's weights. The trainer stops if one is missing. ({summary_of(cause)})")


def _measure(config: Any, trust_remote_code: bool) -> tuple[int | None, int, tuple[str, ...]]:
    import torch

    try:
        with torch.device("meta"):
            module = auto_class(config).from_config(config, trust_remote_code=trust_remote_code)
    except (ValueError, ImportError):
        return None, 0, ()
    parts = family_of(config.model_type).vision_modules(module) if hasattr(config, "vision_config") else []
    of_vision = sum(weight.numel() for part in parts for weight in part.parameters())
    return module.num_parameters(), of_vision, tuple(name for name, _ in module.named_modules())


def _check_fit(run: AnyRun, model: Model) -> Iterator[Finding]:
    text, spell = model.config.get_text_config(), run.spell
    heads = text.num_attention_heads
    key_heads = getattr(text, "num_key_value_heads", None) or heads
    sizes = {"tensor_parallel_size": run.tensor_parallel_size}
    if run.engine == "fsdp2":
        sizes["sequence_parallel_size"] = run.sequence_parallel_size
    if run.method == "grpo":
        sizes["rollout_tensor_parallel_size"] = run.rollout_tensor_parallel_size
    for setting, size in sizes.items():
        # vLLM splits the vision tower too.
        vision = getattr(model.config, "vision_config", None) if setting == "rollout_tensor_parallel_size" else None
        vision_heads = getattr(vision, "num_heads", heads)
        fitting = [
            count
            for count in range(1, heads + 1)
            if heads % count == vision_heads % count == 0 and (key_heads % count == 0 or count % key_heads == 0)
        ]
        if size not in fitting:
            of_vision = f", and {vision_heads} in the vision tower" if vision else ""
            yield error(
                "parallelism",
                f"{spell(setting)} is {size}, but the model has {heads} attention heads and {key_heads} key-value heads"
                f"{of_vision}. Choose from: {', '.join(map(str, fitting))}.",
            )
    if text.num_hidden_layers % run.pipeline_parallel_size:
        stages = spell("pipeline_parallel_size", run.pipeline_parallel_size)
        yield error("parallelism", f"{stages} does not divide the {text.num_hidden_layers} layers. Choose a divisor.")
    if run.lora_rank and run.engine == "fsdp2" and model.module_names:
        for target in run.lora_targets:
            if not any(f".{name}".endswith(f".{target}") for name in model.module_names):
                hint = did_you_mean(target, {name.rpartition(".")[2] for name in model.module_names})
                yield error("model", f"{spell('lora_targets')} names {target!r}, which the model lacks. {hint}")
    if run.freeze_vision_tower and model.processor is None:
        yield error("model", f"The model {run.model_path} has no vision tower. Unset {spell('freeze_vision_tower')}.")
    positions = getattr(text, "max_position_embeddings", run.max_sequence_tokens)
    if run.max_sequence_tokens > positions:
        excess = f"is {run.max_sequence_tokens}, over the model's {positions}. Lower it."
        if run.method == "grpo":  # vLLM would not start
            yield error("length", f"{spell('max_prompt_tokens')} + {spell('max_answer_tokens')} {excess}")
        else:
            yield warning("length", f"{spell('max_tokens')} {excess}")
