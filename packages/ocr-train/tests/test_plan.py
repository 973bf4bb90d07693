import json
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from ocr_schema import ConfigError
from ocr_train import plan_launch, resolve_run

ODD = '/no such/it\'s "a" $dir, [1]=é\\'
VARIABLES = {
    "MODEL_PATH": f"{ODD}/m",
    "TRAIN_FILE": f"{ODD}/train",
    "VAL_FILE": f"{ODD}/val",
    "CKPTS_DIR": f"{ODD}/007",
}


def plan(method, device="npu", overrides=(), **variables):
    environment = VARIABLES | variables
    run = resolve_run(method, environment=environment, flags={"device": device}, overrides=overrides)
    return plan_launch(run, environment=environment)


def composed(launch):
    """Return the config that the installed VERL would start with. Hydra refuses any key that it does not have."""
    if (verl := find_spec("verl")) is None:
        pytest.skip("needs the cpu extra")
    with initialize_config_dir(str(Path(verl.origin).parent / "trainer" / "config"), version_base=None):
        name = "ppo_trainer" if launch.run.method == "grpo" else "sft_trainer_engine"
        return compose(name, list(launch.overrides))


@pytest.mark.parametrize("device", ["npu", "cuda", "cpu"])
def test_sft_composes_against_verl(device):
    config = composed(plan("sft", device))
    from verl.utils.config import omega_conf_to_dataclass
    from verl.utils.import_utils import load_extern_object

    assert (config.model.path, config.data.train_files) == (f"{ODD}/m", [f"{ODD}/train"])
    assert (config.trainer.device, config.trainer.experiment_name) == (device, "007")
    assert omega_conf_to_dataclass(config.engine).strategy == "fsdp2"
    assert omega_conf_to_dataclass(config.optim).lr == 2e-5
    assert load_extern_object(config.data.custom_cls.path, config.data.custom_cls.name).__name__ == "SftDataset"


@pytest.mark.parametrize("device", ["npu", "cuda", "cpu"])
def test_grpo_composes_and_passes_verls_own_validation(device):
    config = composed(plan("grpo", device, NNODES="2", RAY_ADDRESS="127.0.0.1:6379"))
    from verl.trainer.ppo.reward import get_custom_reward_fn
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
    assert not need_critic(config)
    rollout = omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    assert rollout.name == ("transformers_cpu" if device == "cpu" else "vllm")
    assert (config.trainer.device, config.trainer.nnodes, config.data.val_files) == (device, 2, [f"{ODD}/val"])
    assert config.ray_kwargs.ray_init.address == "127.0.0.1:6379"
    assert all(isinstance(value, str) for value in config.ray_kwargs.ray_init.runtime_env.env_vars.values())
    assert get_custom_reward_fn(config)(data_source="text", solution_str="ab", ground_truth="ac")["score"] == 0.5


@pytest.mark.parametrize(
    ("device", "removes_padding", "attention"), [("cuda", False, "sdpa"), ("cuda", True, None), ("npu", False, None)]
)
def test_padded_rows_need_no_flash_attn_on_cuda(device, removes_padding, attention):
    config = composed(plan("sft", device, USE_REMOVE_PADDING=str(removes_padding)))
    assert config.model.override_config.get("attn_implementation") == attention


def test_an_override_replaces_a_key_that_the_recipe_adds():
    config = composed(plan("sft", "cpu", ["+model.override_config.attn_implementation=eager"]))
    assert config.model.override_config.attn_implementation == "eager"


def test_steps_are_not_cut_short_by_epochs_and_the_last_is_saved():
    overrides = plan("grpo", TOTAL_TRAINING_STEPS="50", SAVE_FREQ="-1").overrides
    assert {"trainer.total_epochs=50", "trainer.total_training_steps=50", "trainer.save_freq=1000000000"} <= {
        *overrides
    }


def test_sft_without_validation_data_never_validates():
    assert {"data.val_files=null", "trainer.test_freq=-1"} <= {*plan("sft", VAL_FILE="").overrides}


def test_the_nodes_of_sft_meet_at_the_master_and_keep_their_logs_apart():
    launch = plan("sft", NNODES="3", NODE_RANK="2", MASTER_ADDR="node0")
    assert {"--nnodes=3", "--nproc-per-node=8", "--node-rank=2", "--master-addr=node0"} <= {*launch.program}
    assert launch.folder.name == "001-node2"
    with pytest.raises(ConfigError, match="needs MASTER_ADDR"):
        plan("sft", NNODES="3")


def test_ray_workers_get_the_users_tuning_but_no_secret():
    launch = plan("grpo", HCCL_EXEC_TIMEOUT="60", WANDB_ENTITY="lab", WANDB_API_KEY="secret")
    prefix = "++ray_kwargs.ray_init.runtime_env.env_vars."
    assert {f'{prefix}HCCL_EXEC_TIMEOUT="60"', f"{prefix}WANDB_ENTITY=lab"} <= {*launch.overrides}
    assert "secret" not in launch.as_shell()


def test_a_smoke_run_keeps_ray_on_loopback_whatever_the_shell_says():
    launch = plan("grpo", "cpu", RAY_ADDRESS="local", RAY_USAGE_STATS_ENABLED="1", WANDB_MODE="online")
    assert launch.environment.items() >= {"RAY_USAGE_STATS_ENABLED": "0", "WANDB_MODE": "offline"}.items()
    assert Path(launch.environment["HOME"]).parent == launch.folder
    assert '++ray_kwargs.ray_init._node_ip_address="127.0.0.1"' in launch.overrides


def test_a_shell_reads_the_printed_command_as_the_real_one():
    launch = plan("grpo")
    echo = shlex.join(
        [sys.executable, "-c", "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"]
    )
    script = launch.as_shell().replace(shlex.join(launch.program), echo)

    arguments, environment = json.loads(subprocess.check_output(["sh", "-c", script]))

    assert tuple(arguments) == launch.overrides
    assert environment.items() >= launch.environment.items()


def value_of(config, key):
    value = OmegaConf.select(config, key, throw_on_missing=True)
    return list(value) if OmegaConf.is_list(value) else value


A = "actor_rollout_ref"
VLLM = f"{A}.rollout.engine_kwargs.vllm"
# A variable, a value as users write it, and what VERL must be told: in SFT, in GRPO, and the value there.
VARIABLE_EFFECTS = [
    ("PROJECT_NAME", "ocr", "trainer.project_name", "trainer.project_name", "ocr"),
    ("EXPERIMENT_NAME", "12", "trainer.experiment_name", "trainer.experiment_name", "12"),
    ("SEED", "7", "trainer.seed", f"{A}.rollout.seed", 7),
    ("TOTAL_EPOCHS", "3", "trainer.total_epochs", "trainer.total_epochs", 3),
    ("RESUME_FROM_PATH", "/r/global_step_3", *["trainer.resume_from_path"] * 2, "/r/global_step_3"),
    ("SAVE_FREQ", "21", "trainer.save_freq", "trainer.save_freq", 21),
    ("TEST_FREQ", "22", "trainer.test_freq", "trainer.test_freq", 22),
    ("GLOBAL_BATCH_SIZE", "3072", "data.train_batch_size", "data.train_batch_size", 3072),
    ("VALIDATE_ONLY", "True", "trainer.val_only", "trainer.val_only", True),
    ("VAL_BEFORE_TRAIN", "True", "trainer.val_before_train", "trainer.val_before_train", True),
    ("LR", "3e-5", "optim.lr", f"{A}.actor.optim.lr", 3e-5),
    ("WEIGHT_DECAY", "0.3", "optim.weight_decay", f"{A}.actor.optim.weight_decay", 0.3),
    ("WARMUP_RATIO", "0.2", "optim.lr_warmup_steps_ratio", f"{A}.actor.optim.lr_warmup_steps_ratio", 0.2),
    ("CLIP_GRAD", "2", "optim.clip_grad", f"{A}.actor.optim.clip_grad", 2),
    ("OPTIMIZER", "adamw_8bit", "optim.optimizer", f"{A}.actor.optim.optimizer", "AdamW8bit"),
    ("PRECISION", "fp16", "engine.mixed_precision.param_dtype", None, "fp16"),
    ("PRECISION", "fp16", None, f"{A}.ref.fsdp_config.mixed_precision.param_dtype", "fp16"),
    ("SP_SIZE", "2", "engine.ulysses_sequence_parallel_size", f"{A}.ref.ulysses_sequence_parallel_size", 2),
    ("FSDP_SIZE", "4", "engine.fsdp_size", f"{A}.actor.fsdp_config.fsdp_size", 4),
    ("DATA_NUM_WORKERS", "3", "data.num_workers", "data.dataloader_num_workers", 3),
    ("MAX_CKPT_TO_KEEP", "5", "trainer.max_ckpt_to_keep", "trainer.max_actor_ckpt_to_keep", 5),
    ("TRAIN_MAX_SAMPLES", "9000", "data.train_max_samples", "data.train_max_samples", 9000),
    ("VAL_MAX_SAMPLES", "90", "data.val_max_samples", "data.val_max_samples", 90),
    ("USE_TORCH_COMPILE", "True", "engine.use_torch_compile", f"{A}.actor.fsdp_config.use_torch_compile", True),
    ("TRUST_REMOTE_CODE", "True", "model.trust_remote_code", "data.trust_remote_code", True),
    ("LORA_RANK", "8", "model.lora_rank", f"{A}.model.lora_rank", 8),
    ("LORA_TARGET_MODULES", "q, v", "model.target_modules", f"{A}.model.target_modules", ["q", "v"]),
    ("TRAINER_LOGGER", '["console"]', "trainer.logger", "trainer.logger", ["console", "file"]),
    ("PROFILE_STEPS", "3,4", "trainer.profile_interval", "global_profiler.steps", [3, 4]),
    ("PARAM_OFFLOAD", "True", "engine.param_offload", f"{A}.actor.fsdp_config.param_offload", True),
    ("OPTIMIZER_OFFLOAD", "True", "engine.optimizer_offload", f"{A}.actor.fsdp_config.optimizer_offload", True),
    ("USE_OCR_DATASET", "False", "data.custom_cls.path", "data.custom_cls.path", None),
    ("MICRO_BATCH_SIZE_PER_GPU", "2", "data.micro_batch_size_per_gpu", None, 2),
    ("MAX_LENGTH", "16384", "data.max_length", None, 16384),
    ("MAX_TOKEN_LEN_PER_GPU", "20000", "data.max_token_len_per_gpu", None, 20000),
    ("MAX_TOKEN_LEN_PER_GPU", "20000", "data.use_dynamic_bsz", None, True),
    ("IGNORE_INPUT_IDS_MISMATCH", "True", "data.ignore_input_ids_mismatch", None, True),
    ("PPO_MINI_BATCH_SIZE", "64", None, f"{A}.actor.ppo_mini_batch_size", 64),
    ("MAX_PROMPT_LENGTH", "99", None, "data.max_prompt_length", 99),
    ("MAX_RESPONSE_LENGTH", "98", None, "data.max_response_length", 98),
    ("KL_LOSS_COEF", "0", None, f"{A}.actor.use_kl_loss", False),
    ("CLIP_RATIO", "0.3", None, f"{A}.actor.clip_ratio_high", 0.3),
    ("LOSS_AGG_MODE", "seq-mean-token-sum", None, f"{A}.actor.loss_agg_mode", "seq-mean-token-sum"),
    ("PPO_MICRO_BATCH_SIZE_PER_GPU", "2", None, f"{A}.actor.ppo_micro_batch_size_per_gpu", 2),
    ("ROLLOUT_LOG_PROB_MICRO_BATCH_SIZE_PER_GPU", "3", None, f"{A}.rollout.log_prob_micro_batch_size_per_gpu", 3),
    ("REF_LOG_PROB_MICRO_BATCH_SIZE_PER_GPU", "4", None, f"{A}.ref.log_prob_micro_batch_size_per_gpu", 4),
    ("ROLLOUT_N", "6", None, f"{A}.rollout.n", 6),
    ("ROLLOUT_TP_SIZE", "4", None, f"{A}.rollout.tensor_model_parallel_size", 4),
    ("ROLLOUT_GPU_MEMORY_UTILIZATION", "0.6", None, f"{A}.rollout.gpu_memory_utilization", 0.6),
    ("ROLLOUT_MAX_NUM_SEQS", "77", None, f"{A}.rollout.max_num_seqs", 77),
    ("ROLLOUT_MAX_NUM_BATCHED_TOKENS", "7777", None, f"{A}.rollout.max_num_batched_tokens", 7777),
    ("ROLLOUT_CUDAGRAPH_MODE", "FULL", None, f"{VLLM}.compilation_config.cudagraph_mode", "FULL"),
    ("ROLLOUT_ENFORCE_EAGER", "True", None, f"{A}.rollout.enforce_eager", True),
    ("ACTOR_PPO_MAX_TOKEN_LEN_PER_GPU", "9999", None, f"{A}.actor.ppo_max_token_len_per_gpu", 9999),
    ("ACTOR_USE_DYNAMIC_BSZ", "True", None, f"{A}.ref.log_prob_use_dynamic_bsz", True),
    ("LOG_VAL_GENERATIONS", "3", None, "trainer.log_val_generations", 3),
    ("ACTOR_ENTROPY_CHECKPOINTING", "True", None, f"{A}.actor.fsdp_config.entropy_checkpointing", True),
    ("REF_ENTROPY_CHECKPOINTING", "True", None, f"{A}.ref.fsdp_config.entropy_checkpointing", True),
    ("ACTOR_ENTROPY_FROM_LOGITS_WITH_CHUNKING", "True", None, f"{A}.actor.entropy_from_logits_with_chunking", True),
    ("REF_ENTROPY_FROM_LOGITS_WITH_CHUNKING", "True", None, f"{A}.ref.entropy_from_logits_with_chunking", True),
]  # fmt: skip


@pytest.mark.parametrize("method", ["sft", "grpo", "dpo"])
def test_each_variable_reaches_verl(method):
    effects = [
        (name, text, key, value) for name, text, *keys, value in VARIABLE_EFFECTS if (key := keys[method == "grpo"])
    ]
    config = composed(plan(method, **{name: text for name, text, _, _ in effects}))
    assert {key: value_of(config, key) for _, _, key, _ in effects} == {key: value for _, _, key, value in effects}


@pytest.mark.parametrize("method", ["sft", "dpo", "grpo"])
def test_cuda_avoids_the_attention_that_compiles_for_each_length(method):
    name = "TORCH_CUDNN_SDPA_DEPRIORITIZED"
    assert [plan(method, "cuda", **shell).environment[name] for shell in ({}, {name: "0"})] == ["1", "0"]


def test_variables_of_the_host_reach_the_environment():
    switches = dict.fromkeys(["ENABLE_JEMALLOC", "ENABLE_ASCEND_PERF_ENV"], "True")
    variables = plan("grpo", TRAIN_IFACE="eth1", PROJECT_ROOT="/code", PYTHONPATH="/old", **switches).environment
    expected = {"HCCL_SOCKET_IFNAME": "eth1", "GLOO_SOCKET_IFNAME": "eth1", "PYTHONPATH": "/code:/old"}
    expected |= {"LD_PRELOAD": "libjemalloc.so.2", "TASK_QUEUE_ENABLE": "2", "VLLM_ASCEND_ENABLE_FLASHCOMM1": "0"}
    assert variables.items() >= expected.items()
    assert "VLLM_ASCEND_ENABLE_FLASHCOMM1" not in plan("grpo", ROLLOUT_TP_SIZE="2").environment


@pytest.mark.parametrize(("method", "model"), [("sft", "engine"), ("grpo", f"{A}.actor.megatron")])
def test_megatron_takes_the_same_settings(method, model):
    variables = {"RECIPE": "megatron", "TP_SIZE": "2", "FREEZE_VISION_TOWER": "True", "LORA_RANK": "8", "SP_SIZE": "4"}
    engine = OmegaConf.select(composed(plan(method, PROFILE_STEPS="2", **variables)), model)
    assert (engine.tensor_model_parallel_size, engine.context_parallel_size) == (2, 4)
    assert engine.override_transformer_config.freeze_vision_model
    assert engine.override_transformer_config.recompute_granularity == "full"


def test_the_small_recipe_is_strict():
    config = composed(plan("grpo", RECIPE="small")).actor_rollout_ref
    actor, optim = config.actor, config.actor.optim
    assert (config.rollout.n, config.rollout.temperature, actor.kl_loss_coef) == (8, 0.7, 0.04)
    assert (actor.clip_ratio_low, actor.clip_ratio_high, optim.clip_grad) == (0.2, 0.2, 0.1)
    assert (optim.lr, optim.lr_scheduler_type, optim.lr_warmup_steps_ratio) == (5e-6, "cosine", 0.05)


def test_accumulation_sets_the_micro_batch():
    assert "data.micro_batch_size_per_gpu=4" in plan("sft", GRADIENT_ACCUMULATION_STEPS="2").overrides


def test_a_users_own_module_and_trainer_keep_our_set_up():
    launch = plan("grpo", overrides=[f"{A}.model.external_lib=mine"], ENTRY_POINT="lab.trainer")
    assert launch.program[1:] == ("-m", "lab.trainer")
    assert composed(launch).actor_rollout_ref.model.external_lib[-2:] == ["ocr_train.verl_ext.speed.engine", "mine"]
