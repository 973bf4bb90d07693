# A view: the rows that one model trains on. Build it with
#   ocr-data build-view configs/view_sft.yaml
name: sample_sft
stage: sft # sft, rlvr or eval
paths:
  view_root: views/sample_sft

# What the model expects: its prompts, label formats and images. Give a profile's name, or a YAML file of your own.
prompt_profile: mineru2.5-2509

include:
  - task: text # or layout, table, formula
    sources: [Sample]

# exclude:
#   - where:
#       category: {in: [header, footer, page_number]}

# How an evaluation scores each task.
reward_profile:
  by_task:
    text: normalized_levenshtein_v1
    table: table_teds_v1
    formula: formula_match_v1
    layout: layout_iou_f1_v1

# `embedded` keeps the images in the Parquet files, which suits views of a few GB.
# `source_reference` keeps them in a store that all views share.
# `page_reference` stores none, and cuts each from its page during training.
image_policy:
  materialization:
    mode: source_reference

# A document stays in one split. What train and val leave over is test.
split_policy:
  seed: 42
  train_ratio: 0.8
  val_ratio: 0.1
