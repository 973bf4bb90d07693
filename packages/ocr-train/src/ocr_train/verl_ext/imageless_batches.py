"""The name under which commands and configs of the first release load this patch."""

import ocr_train.verl_ext.patches.qwen2_vl  # noqa: F401
