"""Check a run's settings, and the profiles of its views, against its model's family."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from ocr_schema import load_profile, profile_names, stored_profiles
from ocr_train.checks.report import Finding, error, summary_of, warning
from ocr_train.data.files import processor_options, views_of
from ocr_train.models.family import option_errors
from ocr_train.models.registry import GENERIC, family_at, family_of_processor
from ocr_train.settings import AnyRun

_OWN_FAMILY = "`ocr-train models` lists the families, and a package can add one."


def check_family(run: AnyRun, config: Any, processor: Any | None) -> Iterator[Finding]:
    family, model_type, spell = family_at(run.model_path), config.model_type, run.spell
    if run.engine == "megatron" and not family.runs_on_megatron:
        yield error("model", f"Megatron has no {model_type}. Use {spell('recipe', 'fsdp2')}.")
    if run.lora_rank and not can_use_lora(run):
        yield error("model", f"vLLM takes no LoRA adapters for {model_type}. Unset {spell('lora_rank')}.")
    needs_verls_code = run.sequence_parallel_size > 1 or run.overridden.get(f"{run.model_key}.use_fused_kernels")
    if needs_verls_code and not (family.is_known_to_verl and family.removes_padding):
        yield error("model", f"{model_type} needs {spell('sequence_parallel_size')} and use_fused_kernels unset.")
    elif run.remove_padding and not family.removes_padding:
        yield warning("model", f"{spell('remove_padding')} is turned off, since it is not proven for {model_type}.")
    if processor is None or family.model_types:
        return
    reason = _refusal(processor) if family is GENERIC else None
    if reason:
        yield error(
            "model", f"{model_type} has no family, and the generic one cannot train it: {reason}. {_OWN_FAMILY}"
        )
    else:
        yield warning(
            "model",
            f"{model_type} has no family, and is tried through the generic one. Unproven for it: that losses and "
            "positions equal those of transformers, that tokens equal vLLM's, and that an export loads where the base "
            f"does. Try a few steps, an export and `evaluate` first. {_OWN_FAMILY}",
        )


def can_use_lora(run: AnyRun) -> bool:
    is_merged = run.overridden.get(f"{run.model_key}.lora.merge")
    return bool(run.method != "grpo" or is_merged or family_at(run.model_path).serves_adapters)


def _refusal(processor: Any) -> str | None:
    if processor.config.model_type == "glm4v":
        return "VERL 0.9.1 replaces its forward pass with one that fails in transformers 5"
    if getattr(processor, "is_from_verl", False):
        return None
    try:
        images = [Image.new("RGB", (side, 224)) for side in (224, 896)]
        rows = [GENERIC.encode(processor, str(processor.image_token), [image]) for image in images]
        for ids, inputs in rows:
            for name, tensor in inputs.items():
                if tuple(tensor.shape[:2]) == (1, len(ids)):
                    return f"its processor gives {name} for each token, which VERL cannot batch"
        GENERIC.batch_images([inputs for _, inputs in rows], processor.config)
    except Exception as cause:  # noqa: BLE001 (an unknown processor can raise anything)
        return f"two images of unequal size do not make a batch ({summary_of(cause)})"
    return None


def check_processor_options(run: AnyRun, processor: Any | None, files: Sequence[Path]) -> Iterator[Finding]:
    if processor is None:
        return
    family = family_of_processor(processor)
    if not run.use_ocr_dataset and (any(processor_options(files)) or not family.is_known_to_verl):
        yield error(
            "model", f"VERL's own dataset would show this model other pixels. Unset {run.spell('use_ocr_dataset')}."
        )
    used = []
    for view in views_of(files):
        by_task = view.profile.processor if view.profile else {}
        used += [by_task.get(task, {}) for task in {count.task for count in view.manifest.row_counts}]
    shares_passes = run.packs or run.sequences_per_pass > 1
    for problem in option_errors(family, processor, used, shares_passes=shares_passes):
        yield error("model", problem)


def check_weights_of_profiles(run: AnyRun, model_type: str, files: Sequence[Path]) -> Iterator[Finding]:
    """Warn of a profile for other weights. A model can learn another model's prompts, but it takes longer."""
    own = _weights_behind(run.model_path)
    for view in views_of(files):
        profile = view.profile
        if profile is None:
            continue
        if profile.model_types and model_type not in profile.model_types:
            fault = f"was made for other weights, {(profile.weights or profile.model_types)[0]}"
        elif own and own.isdisjoint(profile.weights):
            fault = f"was not made for this model's weights, {min(own)}"
        else:
            continue
        yield warning(
            "model",
            f"The profile of the view {view.root} {fault}, so the model may not know its prompts and formats. "
            "Build the view with the model's own profile. `ocr-train models` lists them.",
        )


def _weights_behind(model: str) -> set[str]:
    """Return the Hub ids that the profiles of an export name, or else those with the model's own name."""
    if trained := stored_profiles(Path(model)):
        return {hub_id for profile in trained.values() for hub_id in profile.weights}
    names = set(re.split("/|--", model.lower()))  # the Hub's cache joins owner and name with dashes
    known = (hub_id for name in profile_names() for hub_id in load_profile(name).weights)
    return {hub_id for hub_id in known if hub_id.rpartition("/")[2].lower() in names}
