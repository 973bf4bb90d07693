# The same crops for GRPO: each row carries its label as the reward's ground truth.
#   ocr-data build-view configs/view_rlvr.yaml
name: sample_rlvr
stage: rlvr
paths:
  view_root: views/sample_rlvr

prompt_profile: mineru2.5-2509

include:
  - task: text
    sources: [Sample]

reward_profile:
  by_task:
    text: normalized_levenshtein_v1
    table: table_teds_v1
    formula: formula_match_v1
    layout: layout_iou_f1_v1

image_policy:
  materialization:
    mode: source_reference

# The same as the SFT view's, so that no held-out document is trained on in either stage.
split_policy:
  seed: 42
  train_ratio: 0.8
  val_ratio: 0.1
