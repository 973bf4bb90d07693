"""torch's attention in the place of flash-attn's kernels, so that a CPU runs an accelerator's code for joined rows."""

from typing import Any

import torch
import transformers
from transformers import modeling_flash_attention_utils as flash


def attend(
    q: Any, k: Any, v: Any, softmax_scale: Any = None, causal: bool = False, window_size: Any = None, **_: Any
) -> Any:
    if window_size:
        raise ValueError("A CPU has no sliding window for joined rows. Turn the setting remove_padding off.")
    heads_first = (one.transpose(1, 2) for one in (q, k, v))
    attention: Any = torch.nn.functional.scaled_dot_product_attention
    return attention(*heads_first, is_causal=causal, scale=softmax_scale, enable_gqa=True).transpose(1, 2)


def attend_apart(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    softmax_scale: Any = None,
    causal: bool = False,
    window_size: Any = None,
    **_: Any,
) -> Any:
    sequences = zip(*(one[None].split(cu_seqlens_q.diff().tolist(), dim=1) for one in (q, k, v)), strict=True)
    return torch.cat([attend(q, k, v, softmax_scale, causal, window_size)[0] for q, k, v in sequences])


def _in_any_precision(q: Any, k: Any, v: Any, *_: Any, **__: Any) -> Any:
    return q, k, v


def stand_in_for_transformers() -> None:
    kernels = attend, attend_apart, None, flash._pad_input, flash._unpad_input
    vars(flash).update(_lazy_imports=lambda *_, **__: kernels, fa_peft_integration_check=_in_any_precision)
    transformers.PreTrainedModel._flash_attn_can_dispatch = lambda *_, **__: True  # type: ignore[method-assign]


def stand_in_for_verl() -> None:
    from verl.models.transformers import qwen2_vl

    vars(qwen2_vl).update(
        flash_attn_varlen_func=attend_apart,
        fa_peft_integration_check=_in_any_precision,
        _flash_supports_window_size=True,
        _flash_supports_deterministic=False,
        _flash_use_top_left_mask=False,
    )
