"""Hydra keys that VERL lacks, accepts and ignores, or refuses in combination."""

import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import OmegaConf

from ocr_schema.configs import did_you_mean
from ocr_train.checks.report import Finding, error, summary_of, unchecked, warning
from ocr_train.launch.plan import LaunchPlan, plan_launch
from ocr_train.settings import AnyRun
from ocr_train.settings.hydra import parse_override

_ACTOR = "actor_rollout_ref.actor"
# Keys that VERL declares and never reads, with what to use instead. `Spelling.within` respells the settings.
IGNORED_KEYS = {
    "sft": {
        "data.balance_dp_token": "Remove it",
        "trainer.balance_batch": "Remove it",
        "data.mm_processor_kwargs": "Give each image a max_pixels, or change the model's processor config",
    },
    "grpo": {
        "custom_reward_function": "Use reward.custom_reward_function",
        "reward_model": "Use the keys under reward",
        f"{_ACTOR}.freeze_vision_tower": "Use the setting freeze_vision_tower",
        f"{_ACTOR}.grad_clip": "Use the setting max_grad_norm",
        f"{_ACTOR}.clip_ratio": "Use the setting clip_range",
    },
}
# VERL passes these groups on whole, so their keys need not occur in its code.
_FREE_FORM = re.compile(r"kwargs\.|override_\w+\.|^hydra\.")


def check_overrides(run: AnyRun) -> Iterator[Finding]:
    """Check what needs no VERL."""
    drop = run.spell("overlong_rows", "drop")
    for key, value in run.overridden.items():
        for ignored, remedy in IGNORED_KEYS["grpo" if run.method == "grpo" else "sft"].items():
            if f"{key}.".startswith(f"{ignored}."):
                yield error("keys", f"VERL accepts {key} and ignores it. {run.spell.within(remedy)}.")
        if key == "data.truncation" and value != "error":
            yield error("keys", f"data.truncation={value} cuts rows, and their end token. Use {drop} instead.")
        if key == "data.filter_overlong_prompts" and value:
            yield error("keys", f"{key} decodes every image, and drops rows unlisted. Use {drop} instead.")
        if key == "data.pad_mode" and value != "no_padding":
            yield error("keys", f"VERL's engines train only with data.pad_mode=no_padding, not {value}. Remove it.")
        if key.endswith("rollout.max_model_len") and isinstance(value, int) and value < run.max_sequence_tokens:
            yield error(
                "keys", f"{key} is {value}, under a prompt and its response. Raise it to {run.max_sequence_tokens}."
            )
        if key.endswith("sync_refill_failed_groups") and value:
            yield warning("keys", f"With {key}, a run in which every rollout fails never ends. Remove it.")
        if key.endswith("filter_groups.max_num_gen_batches") and value:
            yield warning("keys", f"VERL ignores {key}. Use {run.spell('drop_flat_groups', True)}, which has a limit.")
        if key.endswith("checkpoint.save_contents") and not {"model", "optimizer", "extra"} <= {*map(str, value or ())}:
            yield error("resume", f"With {key}={value} the run cannot resume. Keep model, optimizer and extra in it.")


def plan_keys(run: AnyRun) -> LaunchPlan:
    """Plan without looking for the other nodes, or for a step to start from. Those are no matter of keys."""
    rendezvous = {"node_rank": 0, "master_addr": "127.0.0.1"} if run.method != "grpo" else {}
    return plan_launch(run.model_copy(update={"resume_mode": "disable", "model_path": "model", **rendezvous}))


def compose_config(plan: LaunchPlan) -> tuple[Any | None, list[Finding]]:
    """Return the config that the installed VERL would start with, unless Hydra refuses it."""
    name = "sft_trainer_engine" if plan.run.method != "grpo" else "ppo_trainer"
    ours = [text for text in plan.overrides if text not in plan.run.overrides]
    with initialize_config_dir(str(_verl_folder() / "trainer" / "config"), version_base=None):
        try:
            return compose(name, list(plan.overrides)), list(_unread_keys(plan.run))
        except HydraException as refusal:
            if plan.run.entry_point:
                return None, [unchecked("keys", "The overrides, since they do not fit VERL's own config.")]
            try:
                known = {*_keys_of(OmegaConf.to_container(compose(name, ours)))}
            except HydraException:
                known = set()
            keys = [parse_override(text).key_or_group for text in plan.run.overrides if not text.startswith("+")]
            unknown = [key for key in keys if key not in known] if known else []
            findings = [error("keys", f"VERL has no key {key}. {_suggestion(key, known)}") for key in unknown]
            unexplained = error("keys", f"Hydra refuses the overrides. Correct them: {summary_of(refusal)}")
            return None, findings or [unexplained]


def validate_with_verl(run: AnyRun, config: Any) -> Iterator[Finding]:
    from ocr_train.verl_ext import preflight

    validate = preflight.validate_grpo if run.method == "grpo" else preflight.validate_sft
    try:
        validate(config)
    except Exception as refusal:  # noqa: BLE001 (VERL asserts, and Hydra wraps what it raises)
        cause = refusal.__cause__ or refusal
        # To check a LoRA rank VERL imports vLLM, and says with a ValueError that it is missing.
        if isinstance(cause, ImportError) or str(cause).startswith("vllm version None"):
            yield unchecked("combination", f"VERL's own validation, which needs more packages ({summary_of(cause)}).")
        else:
            yield error("combination", f"VERL refuses this config: {summary_of(cause)}")


def _unread_keys(run: AnyRun) -> Iterator[Finding]:
    """A leading + makes Hydra take any key, a misspelt one too. VERL cannot read a name that is not in its code."""
    added = [parse_override(text).key_or_group for text in run.overrides if text.startswith("+")]
    added = [key for key in added if not _FREE_FORM.search(key)]
    if not added or run.entry_point or run.has_custom_dataset:
        return
    code = b"\n".join(file.read_bytes() for file in _verl_folder().rglob("*") if file.suffix in (".py", ".yaml"))
    words = {word.decode() for word in set(re.findall(rb"\w+", code))}
    for key in added:
        if unknown := [part for part in key.split(".") if part not in words]:
            yield error("keys", f"VERL never reads {key}: its code has no {unknown[0]!r}. Correct or remove it.")


def _suggestion(key: str, known: set[str]) -> str:
    hint = did_you_mean(key, known)
    return hint if hint.endswith("?") else "Correct it or, for a key that VERL's YAML leaves out, put + before it."


def _keys_of(group: Any, prefix: str = "") -> Iterator[str]:
    for name, value in group.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _keys_of(value, f"{prefix}{name}.")


def _verl_folder() -> Path:
    spec = find_spec("verl")
    return Path(str(spec and spec.origin)).parent
