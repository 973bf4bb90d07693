"""What the tiny models of all families share: a language model of two layers, and one token for each byte."""

from collections.abc import Iterable
from typing import Any

WIDTH = 64
ROPE = {"rope_type": "default", "rope_theta": 1e4}
# White paper becomes zero. With the stock normalisation it drowns the ink, and a tiny model learns no reading.
NORMALISATION: dict[str, Any] = {"image_mean": [1.0] * 3, "image_std": [0.5] * 3}


def byte_vocabulary(special_tokens: Iterable[str]) -> dict[str, int]:
    from tokenizers.pre_tokenizers import ByteLevel

    return {token: id_ for id_, token in enumerate([*sorted(ByteLevel.alphabet()), *special_tokens])}


def end_tokens(tokenizer: Any) -> dict[str, Any]:
    return {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}


def text_config(tokenizer: Any) -> dict[str, Any]:
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rope_parameters": dict(ROPE),
        **end_tokens(tokenizer),
    }
