"""Translate a run's settings into values of VERL's Hydra keys."""

from pathlib import Path

from ocr_train.data.files import cache_root
from ocr_train.launch import history
from ocr_train.launch.record import record_beside
from ocr_train.models.family import trusts_own_code
from ocr_train.models.loading import TIE_FLAG, hides_tie_flag
from ocr_train.models.registry import config_values, family_at
from ocr_train.settings import AnyRun, DpoRun, GrpoRun, SftRun

DROPPED_ROWS = "dropped_rows.jsonl"
INITIAL_MODEL = "initial_model"

_NEVER = 10**9
_FLAT_BATCHES_PER_STEP = 4
_DATASETS = {"sft": "sft_dataset.SftDataset", "grpo": "rl_dataset.RlDataset", "dpo": "dpo.dataset.PairDataset"}
# A loss that divides by a response's length needs a larger beta. These are from the papers on DPO, Tülu 3 and SimPO.
_USUAL_BETAS = {"dpo": 0.1, "dpo_norm": 5.0, "simpo": 2.0}
_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}

Values = dict[str, object]


def verl_values(run: AnyRun, launch_folder: Path) -> Values:
    settings = run.model_dump() | _translated_settings(run, launch_folder)
    values: Values = {
        key: mark.unset if settings[name] is None else settings[name] for name, key, mark in run.verl_keys(run.engine)
    }
    derived = (
        model_values(run)
        | (_megatron_values(run) if run.engine == "megatron" else _fsdp_values(run))
        | (_grpo_values(run) if run.method == "grpo" else _sft_values(run))
        | _dataset_values(run, launch_folder)
        | _profiler_values(run, launch_folder)
    )
    values |= {run.verl_key(key, run.engine): value for key, value in derived.items()}
    return values | {"trainer.device": run.device}


def _translated_settings(run: AnyRun, launch_folder: Path) -> Values:
    """Return the settings that VERL needs in another form than users give them."""
    settings: Values = {
        "model_path": str(launch_folder / INITIAL_MODEL) if run.random_weights else run.model_path,
        "run_name": run.name,
        "remove_padding": removes_padding(run),
        "trust_remote_code": runs_own_code(run),
        "loggers": list(dict.fromkeys([*run.loggers, "file"])),
        "micro_batch_size": run.sequences_per_pass,
        "packing": run.packs,
        "max_tokens_per_device": run.packed_tokens,
        # VERL stops after its epochs even when steps remain, and then saves nothing. An epoch has a step at least.
        "epochs": run.epochs or run.steps or 1,
        # With -1, GRPO would skip the last step's checkpoint and validation too.
        "save_every_steps": run.save_every_steps or _NEVER,
        # SFT fails at its first validation step when it has nothing to validate on.
        "validate_every_steps": (run.validate_every_steps or _NEVER) if run.validates else -1,
        "validate_first": run.validates and (run.validate_first or run.validate_only),
        "resume_mode": "resume_path" if run.resume_from else run.resume_mode,
    }
    if run.method == "grpo":
        settings["mini_batch_size"] = run.prompts_per_update
        settings["clip_range_high"] = run.clip_range_high or run.clip_range
    if isinstance(run, DpoRun):
        beta = run.dpo_beta or _USUAL_BETAS[run.dpo_loss]
        margin = beta / 2 if run.simpo_margin is None else run.simpo_margin
        settings |= {"dpo_beta": beta, "simpo_margin": 0.0 if run.has_reference else margin}
        if run.cache_only:
            settings["resume_mode"] = "disable"
    if not run.validates:
        # GRPO insists on validation rows, even if it never reads them.
        settings["val_files"] = run.train_files if run.method == "grpo" else None
    return settings


def _fsdp_values(run: AnyRun) -> Values:
    engines = ["{engine}", "actor_rollout_ref.ref.fsdp_config"] if run.method == "grpo" else ["{engine}"]
    values: Values = {f"+{engine}.mixed_precision.param_dtype": run.precision for engine in engines}
    if not removes_padding(run) and run.device != "npu":  # torch-npu has its own flash attention
        values["+{model}.override_config.attn_implementation"] = "sdpa"
    if run.optimizer == "adamw_8bit":
        # bitsandbytes' optimisers cannot step FSDP2's sharded tensors.
        values |= {"{optim}.optimizer_impl": "torchao.optim", "{optim}.optimizer": "AdamW8bit"}
    elif _fuses_optimizer(run):
        values["++{optim}.override_optimizer_config.fused"] = True
    if run.method == "grpo":
        values |= {
            "actor_rollout_ref.actor.use_torch_compile": run.torch_compile,
            "actor_rollout_ref.ref.fsdp_config.use_torch_compile": run.torch_compile,
            "actor_rollout_ref.ref.fsdp_config.fsdp_size": run.shard_size or -1,
        }
    return values


def _fuses_optimizer(run: AnyRun) -> bool:
    is_users_own = run.entry_point or any("optimizer" in key for key in run.overridden)
    return run.fused_optimizer and run.device != "npu" and run.precision != "fp16" and not is_users_own


def _megatron_values(run: AnyRun) -> Values:
    transformer: Values = {}
    if run.gradient_checkpointing:
        transformer |= {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
    if run.freeze_vision_tower:
        transformer |= {"freeze_vision_model": True, "freeze_vision_projection": True}
    values: Values = {f"++{{engine}}.override_transformer_config.{key}": value for key, value in transformer.items()}
    # VERL declares `betas` for Megatron too, but does not hand it over.
    values |= {f"++{{optim}}.override_optimizer_config.adam_beta{n}": beta for n, beta in enumerate(run.betas, 1)}
    values |= {"{engine}.dtype": _DTYPES[run.precision], "{engine}.use_remove_padding": run.remove_padding}
    if run.method == "grpo":
        values["actor_rollout_ref.ref.megatron.dtype"] = _DTYPES[run.precision]
    return values


def _sft_values(run: SftRun) -> Values:
    # These two choose the rows of a cap. Without them it takes the first rows, which are all of one task.
    values: Values = {"++data.shuffle": True, "++data.seed": run.seed}
    if run.method == "dpo":
        # Other runs find the first copy. The second outlives a container, for a run that resumes.
        values["+dpo.cache_folders"] = [str(cache_root()), run.ckpts_dir]
    return values


def _grpo_values(run: GrpoRun) -> Values:
    values: Values = {
        "data.trust_remote_code": runs_own_code(run),
        "actor_rollout_ref.actor.use_kl_loss": run.kl_coefficient > 0,
        "actor_rollout_ref.actor.data_loader_seed": run.seed,
        "actor_rollout_ref.rollout.seed": run.seed,
        "actor_rollout_ref.rollout.agent.default_agent_loop": "ocr_single_turn",
        # Otherwise vLLM wants room for the longest text that the model allows, and for its longest video.
        "actor_rollout_ref.rollout.max_model_len": run.max_sequence_tokens,
        "+actor_rollout_ref.rollout.engine_kwargs.vllm.limit_mm_per_prompt.video": 0,
        # Otherwise the pixels of every validation row are held at once. A training step holds this many rows' too.
        "data.val_batch_size": run.batch_size * run.group_size,
    }
    if run.drop_flat_groups:
        values["algorithm.filter_groups.enable"] = True
        values["+trainer.v1.sampler.sampler_kwargs.max_dropped_groups"] = _FLAT_BATCHES_PER_STEP * run.batch_size
    if run.precision == "fp16":
        values["actor_rollout_ref.rollout.dtype"] = "float16"
    if run.lora_rank and run.engine == "fsdp2":
        # Only the adapters are sent after each step, so vLLM has to load the base weights itself.
        values["actor_rollout_ref.rollout.load_format"] = "safetensors"
    if run.rollout_graph_mode:
        key = "+actor_rollout_ref.rollout.engine_kwargs.vllm.compilation_config.cudagraph_mode"
        values[key] = run.rollout_graph_mode
    return values


def _dataset_values(run: AnyRun, launch_folder: Path) -> Values:
    if not run.use_ocr_dataset:
        return {}
    module, _, name = _DATASETS[run.method].rpartition(".")
    values: Values = {}
    if run.overlong_rows == "drop":
        values["+data.dropped_rows_file"] = str(launch_folder / DROPPED_ROWS)
    if run.augment:
        schedule = {"presets": list(run.augment), "probability": run.augment_probability, "seed": run.seed}
        values |= {f"+data.augmentation.{key}": value for key, value in schedule.items()}
    return values | {"data.custom_cls.path": f"pkg://ocr_train.verl_ext.{module}", "data.custom_cls.name": name}


def _profiler_values(run: AnyRun, launch_folder: Path) -> Values:
    if not run.profile_steps:
        return {}
    first, last = run.profile_steps[0], run.profile_steps[-1]
    tool, folder = "npu" if run.device == "npu" else "torch", str(launch_folder / "profile")
    if run.method != "grpo":
        return {
            "trainer.profile_interval": [first, last],
            "profiler.enable": True,
            "profiler.ranks": [0],
            "profiler.tool": tool,
            "profiler.save_path": folder,
        }
    return {
        "global_profiler.steps": list(range(first, last + 1)),
        "global_profiler.tool": tool,
        "global_profiler.save_path": folder,
        "actor_rollout_ref.actor.profiler.enable": True,
        "actor_rollout_ref.actor.profiler.ranks": [0],
    }


def removes_padding(run: AnyRun) -> bool:
    return run.remove_padding and family_at(run.model_path).removes_padding


def runs_own_code(run: AnyRun) -> bool:
    return trusts_own_code(family_at(run.model_path), run.trust_remote_code)


def model_values(run: AnyRun) -> dict[str, object]:
    patches = {
        "rollout_ports": run.method == "grpo" and run.device != "cpu",
        "families": True,
        "agent_loop": run.method == "grpo",
        "position_ids": run.method == "grpo",
        "step_clock": run.method != "grpo",
        "frozen_vision": run.freeze_vision_tower and run.engine == "fsdp2",
        "speed.engine": run.engine == "fsdp2",
    }
    own = run.overridden.get(f"{run.model_key}.external_lib") or []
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
    record = record_beside(history.resume_folder(run))
    return record is not None and not any(".exclude_modules=" in argument for argument in record.command)
