# Whole pages as Markdown, composed from their regions.
#   ocr-data build-view configs/view_pages.yaml
name: pages_sft
stage: sft
paths:
  view_root: views/pages_sft

# For crops of the same pages, use mineru2.5-2509 and the tasks layout, text, table and formula.
prompt_profile: olmocr-2

include:
  - task: page
    sources: [Pages]

split_policy:
  train_ratio: 0.8
  val_ratio: 0.2
