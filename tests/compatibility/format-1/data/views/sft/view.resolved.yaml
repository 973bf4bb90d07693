format_version: 1
name: sft
stage: sft
prompt_profile: mineru2.5
paths:
  canonical_root: ./../../canonical
  view_root: .
include:
- tasks:
  - text
  - table
  - formula
  where: {}
exclude: []
sample: []
split_policy:
  level: document
  seed: 2
  train_ratio: 0.6
  val_ratio: 0.4
  upstream: false
  duplicates: together
  similarity: 0.65
decontaminate: []
train_on_benchmarks: false
task_mixture:
  weights:
    text: 2.0
    table: 1.0
    formula: 1.0
  by: task
  seed: 42
  stop: last_exhausted
  contiguous: 2
target_serialization:
  text: plain_text_v1
  table: enhanced_otsl_v1
  formula: latex_plain_v1
image_policy:
  materialization:
    mode: embedded
  filter:
    max_aspect_ratio: 0.0
    drop_blank: true
  format: png
image_transform: {}
shard_policy:
  max_shard_mb: 512
reward_profile:
  by_task: {}
reward_payload:
  by_task:
    text: {}
    table: {}
    formula: {}
notes:
  prompts:
    text:
      system: You are a helpful assistant.
      user: "<image>\nText Recognition:"
    table:
      system: You are a helpful assistant.
      user: "<image>\nTable Recognition:"
    formula:
      system: You are a helpful assistant.
      user: "<image>\nFormula Recognition:"
