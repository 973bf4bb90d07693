"""Load the model's config, tokenizer and processor as VERL will, and hold the settings against them."""

# mypy: allow-untyped-calls

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ocr_ckpt.layout import find_checkpoint
from ocr_schema import StoreError
from ocr_schema.closed_model import did_you_mean
from ocr_train.checks.report import Finding, error, gist, warning
from ocr_train.data.files import processor_options, views_of
from ocr_train.models.options import option_errors
from ocr_train.models.registry import family_of
from ocr_train.settings.grpo import GrpoRun
from ocr_train.settings.methods import AnyRun
from ocr_train.settings.sft import SftRun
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
        # VERL passes a processor that it does not know over with a warning, and then fails on the first image.
        message = (
            f"VERL cannot load the processor of {run.model_path}, and no model family takes {config.model_type!r}. "
            f"Use another model, or install a package with its family. {reason}"
        )
        return None, [error("model", message.strip())]
    speaker = processor or tokenizer
    speaker.chat_template = run.overridden.get(f"{prefix}.custom_chat_template") or speaker.chat_template
    if not speaker.chat_template:
        return None, [error("model", f"The model {run.model_path} has no chat template. Add a chat_template.jinja.")]
    model = Model(config, tokenizer, processor, *_measure(config, trust))
    return model, list(_check_fit(run, model))


def check_processor_options(run: AnyRun, model: Model, files: Sequence[Path]) -> Iterator[Finding]:
    """Hold the options of the views' profiles against the model's processor."""
    if model.processor is None:
        return
    family, options = family_of(model.config.model_type), processor_options(files)
    if not run.use_ocr_dataset and (any(options) or not family.is_known_to_verl):
        yield error("model", "VERL's own dataset would show this model other pixels. Unset USE_OCR_DATASET.")
    used = []
    for view in views_of(files):
        by_task = view.profile.processor if view.profile else {}
        used += [by_task.get(task, {}) for task in {count.task for count in view.manifest.row_counts}]
    shares_passes = run.packs or run.sequences_per_pass > 1
    for problem in option_errors(family, model.processor, used, shares_passes=shares_passes):
        yield error("model", problem)


def _check_family(run: AnyRun, model_type: str) -> Iterator[Finding]:
    family = family_of(model_type)
    if run.engine == "megatron" and not family.runs_on_megatron:
        yield error("model", f"Megatron has no {model_type}. Use --recipe fsdp2.")
    if family.removes_padding:
        return
    if run.sequence_parallel_size > 1 or run.overridden.get(f"{model_key(run)}.use_fused_kernels"):
        yield error("model", f"{model_type} trains with neither SP_SIZE nor use_fused_kernels. Unset them.")
    elif run.remove_padding:
        yield warning("model", f"USE_REMOVE_PADDING is turned off, since it is not proven for {model_type}.")


def _measure(config: Any, trust_remote_code: bool) -> tuple[int | None, int, tuple[str, ...]]:
    import torch

    from ocr_train.random_model import build_model

    try:
        with torch.device("meta"):
            module = build_model(config, trust_remote_code=trust_remote_code)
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
    yield from _check_family(run, model.config.model_type)
    for target in run.lora_targets if run.lora_rank and run.engine == "fsdp2" and model.module_names else ():
        if not any(f".{name}".endswith(f".{target}") for name in model.module_names):
            hint = did_you_mean(target, {name.rpartition(".")[2] for name in model.module_names})
            yield error("model", f"LORA_TARGET_MODULES names {target!r}, which the model lacks. {hint}")
    if run.freeze_vision_tower and model.processor is None:
        yield error("model", f"The model {run.model_path} has no vision tower. Unset FREEZE_VISION_TOWER.")
    if run.max_sequence_tokens > (positions := getattr(text, "max_position_embeddings", run.max_sequence_tokens)):
        variables = "MAX_LENGTH" if isinstance(run, SftRun) else "MAX_PROMPT_LENGTH + MAX_RESPONSE_LENGTH"
        yield warning("length", f"{variables} is {run.max_sequence_tokens}, over the model's {positions}. Lower it.")
