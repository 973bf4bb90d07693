"""The values of VERL's keys that depend on the model and its family."""

from ocr_train.launch import history
from ocr_train.launch.record import RunRecord
from ocr_train.models.loading import TIE_FLAG, hides_tie_flag
from ocr_train.models.registry import config_values, family_at
from ocr_train.settings.methods import AnyRun
from ocr_train.settings.sft import SftRun
from ocr_train.settings.verl_keys import model_key


def removes_padding(run: AnyRun) -> bool:
    return run.remove_padding and family_at(run.model_path).removes_padding


def runs_own_code(run: AnyRun) -> bool:
    return run.trust_remote_code and family_at(run.model_path).runs_own_code


def model_values(run: AnyRun) -> dict[str, object]:
    patches = {
        "families": True,
        "agent_loop": run.method == "grpo",
        "position_ids": run.method == "grpo",
        "step_clock": isinstance(run, SftRun),
        "frozen_vision": run.freeze_vision_tower and run.engine == "fsdp2",
        "speed.engine": run.engine == "fsdp2",
    }
    own = run.overridden.get(f"{model_key(run)}.external_lib") or []
    modules = [f"ocr_train.verl_ext.{name}" for name, wanted in patches.items() if wanted]
    modules += [own] if isinstance(own, str) else own
    values: dict[str, object] = {"{model}.external_lib": modules, "{engine}.seed": run.seed}
    if run.lora_targets:
        key = "{model}.lora.target_modules" if run.engine == "megatron" else "{model}.target_modules"
        values[key] = run.lora_targets
    if run.method == "grpo" and run.lora_rank and run.engine == "fsdp2" and not _resumes_with_vision_adapters(run):
        # vLLM ignores the tower's adapters, so it would sample from another model than the one that is trained.
        values["{model}.exclude_modules"] = rf"(.*\.)?({'|'.join(family_at(run.model_path).vision_names)})(\..*)?"
    if hides_tie_flag(config_values(run.model_path)):
        values[f"+{{model}}.override_config.{TIE_FLAG}"] = True
        if run.method == "grpo":
            values[f"+actor_rollout_ref.rollout.engine_kwargs.vllm.hf_overrides.{TIE_FLAG}"] = True
    return values


def _resumes_with_vision_adapters(run: AnyRun) -> bool:
    """A run of the first release has them, and its steps load only into the same modules."""
    if (step := history.resume_folder(run)) is None or not (file := step.parent / "run.json").is_file():
        return False
    return not any(".exclude_modules=" in argument for argument in RunRecord.read(file).command)
