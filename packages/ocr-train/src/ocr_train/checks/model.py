"""Load the model's config, tokenizer and processor as VERL will, and hold the settings against them."""

# mypy: allow-untyped-calls

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ocr_ckpt.layout import find_checkpoint
from ocr_schema import StoreError
from ocr_schema.closed_model import did_you_mean
from ocr_train.checks.report import Finding, error, gist, warning
from ocr_train.settings.grpo import GrpoRun
from ocr_train.settings.methods import AnyRun
from ocr_train.settings.sft import SftRun
from ocr_train.settings.verl_keys import model_key

# VERL passes a processor that it does not know over with a warning, and then fails on the first image.
_PROCESSORS = "Qwen2-VL, Qwen2.5-VL, Qwen3-VL, GLM-4V, Mllama and Gemma4"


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
    import transformers

    from ocr_train.verl_ext.preflight import load_tokenizer_and_processor

    trust, prefix = run.trust_remote_code, model_key(run)
    try:
        config_path = run.overridden.get(f"{prefix}.hf_config_path") or run.model_path
        config = transformers.AutoConfig.from_pretrained(config_path, trust_remote_code=trust)
        tokenizer_path = run.overridden.get(f"{prefix}.tokenizer_path") or run.model_path
        tokenizer, processor, reason = load_tokenizer_and_processor(tokenizer_path, trust_remote_code=trust)
    except Exception as cause:  # noqa: BLE001 (tokenizers raises a bare Exception)
        if "trust_remote_code" in str(cause):
            message = f"The model {run.model_path} brings its own code. If you trust it, set TRUST_REMOTE_CODE=True."
        else:
            message = f"The model {run.model_path} does not load. Correct MODEL_PATH, or copy it again. ({gist(cause)})"
        return None, [error("model", message)]
    if processor is None and hasattr(config, "vision_config"):
        message = f"VERL cannot load the processor of {run.model_path}. It takes those of {_PROCESSORS}. {reason}"
        return None, [error("model", message.strip())]
    speaker = processor or tokenizer
    speaker.chat_template = run.overridden.get(f"{prefix}.custom_chat_template") or speaker.chat_template
    if not speaker.chat_template:
        return None, [error("model", f"The model {run.model_path} has no chat template. Add a chat_template.jinja.")]
    model = Model(config, tokenizer, processor, *_measure(config, trust))
    return model, list(_check_fit(run, model))


def _measure(config: Any, trust_remote_code: bool) -> tuple[int | None, int, tuple[str, ...]]:
    import torch

    from ocr_train.random_model import build_model

    try:
        with torch.device("meta"):
            module = build_model(config, trust_remote_code=trust_remote_code)
    except (ValueError, ImportError):
        return None, 0, ()
    tower = module.get_encoder(modality="image") if hasattr(config, "vision_config") else module
    seeing = 0 if tower is module else sum(weight.numel() for weight in tower.parameters())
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
    if run.engine == "megatron" and model.config.model_type == "qwen2_vl":
        yield error("model", "Megatron has no Qwen2-VL, only its successors. Use --recipe fsdp2.")
    for target in run.lora_targets if run.lora_rank and run.engine == "fsdp2" and model.module_names else ():
        if not any(f".{name}".endswith(f".{target}") for name in model.module_names):
            hint = did_you_mean(target, {name.rpartition(".")[2] for name in model.module_names})
            yield error("model", f"LORA_TARGET_MODULES names {target!r}, which the model lacks. {hint}")
    if run.freeze_vision_tower and model.processor is None:
        yield error("model", f"The model {run.model_path} has no vision tower. Unset FREEZE_VISION_TOWER.")
    if run.max_sequence_tokens > (positions := getattr(text, "max_position_embeddings", run.max_sequence_tokens)):
        variables = "MAX_LENGTH" if isinstance(run, SftRun) else "MAX_PROMPT_LENGTH + MAX_RESPONSE_LENGTH"
        yield warning("length", f"{variables} is {run.max_sequence_tokens}, over the model's {positions}. Lower it.")
