"""The files of an earlier model that a push removes. Left there, they could be loaded in the new one's place."""

from collections.abc import Container, Iterable
from fnmatch import fnmatchcase

_MODEL_FILES = (
    *("model*.safetensors*", "pytorch_model*.bin*", "adapter_config.json", "adapter_model.*", "LINEAGE.md"),
    *("generation_config.json", "*processor_config.json", "chat_template.jinja", "chat_template.json"),
    *("tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "ocr_profiles.json"),
)


def leftovers(there: Iterable[str], pushed: Container[str]) -> set[str]:
    """Only the top folder counts: a folder in it may be another model."""
    unpushed = (name for name in there if name not in pushed and "/" not in name)
    return {name for name in unpushed if any(fnmatchcase(name, pattern) for pattern in _MODEL_FILES)}
