"""From a model's token ids to the text that is scored, in the same way for every trainer and for evaluation."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any


def decode_response(tokenizer: Any, token_ids: Sequence[int], stop_ids: Iterable[int] = ()) -> str:
    """Decode up to the end token, or one of `stop_ids`. Special tokens stay: boxes and table cells are such tokens."""
    ends = {tokenizer.eos_token_id, tokenizer.pad_token_id, *stop_ids}
    kept = list(takewhile(lambda token_id: token_id not in ends, token_ids))
    return str(tokenizer.decode(kept, skip_special_tokens=False, clean_up_tokenization_spaces=False))
