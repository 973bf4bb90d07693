# GRPO, with vLLM (vLLM-Ascend on an NPU) sampling the responses. A recipe outranks the shared part, and a device both.
settings:
  devices_per_node: 8
  batch_size: 128
  mini_batch_size: 32
  micro_batch_size: 1
  fill_passes: true
  trained_logits_only: true
  group_size: 4
  max_prompt_tokens: 2048
  max_answer_tokens: 4096
  learning_rate: 1.0e-6
  schedule: constant
  warmup_ratio: 0.0
  betas: [0.9, 0.999]
  kl_coefficient: 0.01
  save_every_steps: 10
  validate_every_steps: 10
  validate_first: true

verl:
  algorithm.adv_estimator: grpo
  critic.enable: false
  reward.custom_reward_function.path: pkg://ocr_rewards.verl
  reward.custom_reward_function.name: compute_score
  reward.reward_manager.source: importlib
  reward.reward_manager.module.path: pkg://ocr_train.verl_ext.reward_manager
  reward.reward_manager.name: MarkupRewardManager
  actor_rollout_ref.rollout.name: vllm
  +actor_rollout_ref.rollout.agent.agent_loop_manager_class: ocr_train.verl_ext.rollout_metrics.RecordingLoopManager

environment:
  WANDB_MODE: offline

recipes:
  fsdp2:
    verl:
      actor_rollout_ref.actor.strategy: fsdp2

  # On an NPU, VERL's Megatron engine is MindSpeed.
  megatron:
    verl:
      model_engine: megatron
    environment:
      CUDA_DEVICE_MAX_CONNECTIONS: "1"
    devices:
      npu:
        verl:
          ++actor_rollout_ref.actor.megatron.override_transformer_config.use_flash_attn: true

  # What the makers of OCR models have published, on FSDP2. The manual gives the reason for each value.
  ocr:
    settings:
      group_size: 16
      temperature: 0.85
      learning_rate: 2.0e-6
      kl_coefficient: 0.0
      clip_range: 0.2
      clip_range_high: 0.28
      drop_flat_groups: true
      max_prompt_tokens: 4096
    verl:
      actor_rollout_ref.actor.strategy: fsdp2
      algorithm.norm_adv_by_std_in_grpo: false
    devices:
      cpu:
        settings:
          group_size: 4

  # Strict settings on FSDP2, for a small model that large updates would derail.
  small:
    settings:
      group_size: 8
      temperature: 0.7
      kl_coefficient: 0.04
      clip_range: 0.2
      learning_rate: 5.0e-6
      schedule: cosine
      warmup_ratio: 0.05
      max_grad_norm: 0.1
    verl:
      actor_rollout_ref.actor.strategy: fsdp2

devices:
  cuda:
    environment:
      TORCH_CUDNN_SDPA_DEPRIORITIZED: "1"  # as in sft.yaml

  npu:
    settings:
      rollout_graph_mode: NONE
    verl:
      actor_rollout_ref.model.use_fused_kernels: false
      actor_rollout_ref.rollout.free_cache_engine: false
      actor_rollout_ref.rollout.multi_stage_wake_up: false
      +actor_rollout_ref.rollout.engine_kwargs.vllm.mm_processor_cache_gb: 0
    environment:
      HCCL_ASYNC_ERROR_HANDLING: "0"
      HCCL_CONNECT_TIMEOUT: "3600"
      HCCL_EXEC_TIMEOUT: "3600"
      RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES: "1"
      VLLM_ASCEND_ENABLE_NZ: "0"

  cpu:
    settings:
      devices_per_node: 1
      batch_size: 8
      mini_batch_size: null
      max_answer_tokens: 64
      data_workers: 0
      precision: fp32
      remove_padding: false
      gradient_checkpointing: false
      loggers: [console]
    verl:
      actor_rollout_ref.rollout.name: transformers_cpu
      actor_rollout_ref.rollout.calculate_log_probs: true
      # Each of these is a process that imports torch, and VERL starts eight of each.
      actor_rollout_ref.rollout.agent.num_workers: 1
      reward.num_workers: 1
      transfer_queue.backend.SimpleStorage.num_data_storage_units: 1
