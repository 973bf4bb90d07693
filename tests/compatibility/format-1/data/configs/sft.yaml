view_root: views/sft
prompt_profile: mineru2.5
include: [{tasks: [text, table, formula]}]
split_policy: {seed: 2, train_ratio: 0.6, val_ratio: 0.4}
task_mixture: {weights: {text: 2, table: 1, formula: 1}, contiguous: 2}
