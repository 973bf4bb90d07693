"""Where a response ends, and the text that is scored, in the same way for training, GRPO and evaluation."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from typing import Any


def stop_ids(tokenizer: Any) -> list[int]:
    """List the tokens at which a server stops: the tokenizer's end token, and those of the model's folder."""
    ids = dict.fromkeys([tokenizer.eos_token_id, *_stop_ids_at(tokenizer.name_or_path)])
    return [token_id for token_id in ids if token_id is not None]


def end_ids(tokenizer: Any) -> set[int]:
    """In a batch, padding ends a response too."""
    return {*stop_ids(tokenizer), tokenizer.pad_token_id}


def decode_response(tokenizer: Any, token_ids: Sequence[int]) -> str:
    """Decode up to the end token. Special tokens stay: layout boxes and table cells are written with them."""
    ends = end_ids(tokenizer)
    return decode(tokenizer, list(takewhile(lambda token_id: token_id not in ends, token_ids)))


def decode(tokenizer: Any, token_ids: Sequence[int]) -> str:
    return str(tokenizer.decode(token_ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))


@cache
def _stop_ids_at(model: str) -> list[int | None]:
    from transformers import GenerationConfig

    if not model:
        return []
    for file in ("generation_config.json", "config.json"):
        with suppress(OSError, ValueError):
            ends = GenerationConfig.from_pretrained(model, file).eos_token_id
            return list(ends) if isinstance(ends, list) else [ends]
    return []
