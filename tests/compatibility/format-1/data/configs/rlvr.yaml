view_root: views/rlvr
stage: rlvr
include: [{tasks: [layout, page, question]}]
split_policy: {train_ratio: 1}
image_policy: {materialization: {mode: source_reference}}
