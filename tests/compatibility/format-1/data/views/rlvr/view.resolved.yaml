format_version: 1
name: rlvr
stage: rlvr
paths:
  canonical_root: ./../../canonical
  view_root: .
include:
- tasks:
  - layout
  - page
  - question
  where: {}
exclude: []
sample: []
split_policy:
  level: document
  seed: 42
  train_ratio: 1.0
  val_ratio: 0.0
  upstream: false
  duplicates: together
  similarity: 0.65
decontaminate: []
train_on_benchmarks: false
target_serialization:
  layout: mineru_layout_box_v1
  page: page_markdown_v1
  question: plain_text_v1
image_policy:
  materialization:
    mode: source_reference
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
    layout: {}
    page: {}
    question: {}
notes:
  prompts:
    layout:
      system: You are a helpful assistant.
      user: "<image>\nList the regions of this page in reading order, each with its
        box, type and rotation."
    page:
      system: You are a helpful assistant.
      user: "<image>\nTranscribe this page as Markdown, with tables in HTML and formulas
        in LaTeX."
    question:
      system: You are a helpful assistant.
      user: "<image>\n{{ question }}"
