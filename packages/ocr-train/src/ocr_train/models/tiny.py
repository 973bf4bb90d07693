"""What the tiny models of all families share: a language model of two layers, and one token for each byte."""

from collections.abc import Sequence
from typing import Any

WIDTH = 64
ROPE = {"rope_type": "default", "rope_theta": 1e4}
SPATIAL_ROPE = ROPE | {"mrope_section": [2, 3, 3]}
# White paper becomes zero. With the stock normalisation it drowns the ink, and a tiny model learns no reading.
NORMALISATION: dict[str, Any] = {"image_mean": [1.0] * 3, "image_std": [0.5] * 3}


def byte_tokenizer(special_tokens: Sequence[str], kind: str = "GPT2Tokenizer", **options: Any) -> Any:
    """`options` are the tokenizer's, such as its `chat_template` and its `eos_token`."""
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    vocabulary = {token: id_ for id_, token in enumerate([*sorted(ByteLevel.alphabet()), *special_tokens])}
    options = {"unk_token": special_tokens[0], "pad_token": special_tokens[0], "bos_token": None} | options
    return getattr(transformers, kind)(vocabulary, merges=[], extra_special_tokens=list(special_tokens), **options)


def token_ids(tokenizer: Any, **tokens: str) -> dict[str, Any]:
    """For `image="<image>"`, return the config's `image_token_id`."""
    return {f"{name}_token_id": tokenizer.convert_tokens_to_ids(token) for name, token in tokens.items()}


def content_template(image: str) -> str:
    """Return the Jinja that writes a `message`'s content, be it a string or parts."""
    return (
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        f"{{% if part.type == 'image' %}}{image}{{% else %}}{{{{ part.text }}}}{{% endif %}}"
        "{% endfor %}{% endif %}"
    )


def text_config(tokenizer: Any, **own: Any) -> dict[str, Any]:
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rope_parameters": dict(ROPE),
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    } | own
