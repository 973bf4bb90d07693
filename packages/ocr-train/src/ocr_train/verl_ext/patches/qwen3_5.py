"""Keeps packed rows apart in Qwen3.5's linear attention, where flash-linear-attention is not installed.

transformers' own function swallows any keyword. VERL 0.9.1 therefore believes that it honours the rows' borders, and
each row would start from the state of the one before.
"""

from typing import Any

from verl.models.transformers import qwen3_5

verls_test = qwen3_5._call_accepts_kwarg


def _honours(function: Any, keyword: str) -> bool:
    return function.__name__ != "torch_chunk_gated_delta_rule" and verls_test(function, keyword)


vars(qwen3_5)["_call_accepts_kwarg"] = _honours
