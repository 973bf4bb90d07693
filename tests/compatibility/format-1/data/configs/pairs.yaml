extends: sft.yaml
stage: preference
task_mixture: null
scores: {file: ../../evaluation/scored.parquet, pair: label_worst}
