# Supervised fine-tuning. A recipe outranks the shared part, and a device outranks both.
settings:
  devices_per_node: 8
  batch_size: 64
  micro_batch_size: 1
  fill_passes: true
  trained_logits_only: true
  max_tokens: 4096
  learning_rate: 2.0e-5
  schedule: cosine
  warmup_ratio: 0.1
  betas: [0.9, 0.95]
  save_every_steps: 500
  validate_every_steps: 500
  validate_first: false

verl:
  # VERL has the word "none" here, which counts as true: a template would render SFT's prompts unlike GRPO's.
  data.enable_thinking_default: null

recipes:
  fsdp2:
    verl:
      engine.strategy: fsdp2

  # On an NPU, VERL's Megatron engine is MindSpeed.
  megatron:
    verl:
      engine: megatron
      optim: megatron
    environment:
      CUDA_DEVICE_MAX_CONNECTIONS: "1"
    devices:
      npu:
        verl:
          ++engine.override_transformer_config.use_flash_attn: true

devices:
  cuda:
    environment:
      OMP_NUM_THREADS: "8"
      PYTORCH_CUDA_ALLOC_CONF: expandable_segments:True
      # cuDNN's attention, torch's first choice on an H100, compiles a plan for each new length.
      TORCH_CUDNN_SDPA_DEPRIORITIZED: "1"

  npu:
    environment:
      CPU_AFFINITY_CONF: "1"
      HCCL_ASYNC_ERROR_HANDLING: "0"
      HCCL_CONNECT_TIMEOUT: "3600"
      HCCL_EXEC_TIMEOUT: "3600"
      OMP_NUM_THREADS: "8"
      PYTORCH_NPU_ALLOC_CONF: expandable_segments:True
      TASK_QUEUE_ENABLE: "1"

  cpu:
    settings:
      devices_per_node: 1
      batch_size: 8
      data_workers: 0
      precision: fp32
      remove_padding: false
      gradient_checkpointing: false
      loggers: [console]
    environment:
      # glibc would hand each large tensor back to the system, and fault its pages in again at the next step.
      MALLOC_MMAP_MAX_: "0"
      MALLOC_TRIM_THRESHOLD_: "17179869184"
