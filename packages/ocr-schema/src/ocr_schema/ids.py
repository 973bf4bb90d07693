"""Ids, and the seeded hashes that split and sample them. Stored splits depend on every value here."""

import json
from hashlib import sha256

__all__ = ["document_id", "fingerprint", "page_id", "sample_rank", "short_hash", "view_row_id"]


def short_hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]


def fingerprint(value: object) -> str:
    """Hash any JSON value, whatever the order of its keys."""
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def document_id(source_name: str, sample_id: str) -> str:
    return f"doc:{source_name}:{short_hash(sample_id)}"


def page_id(document_id: str, page_index: int) -> str:
    return f"page{document_id.removeprefix('doc')}:{page_index:04d}"


def view_row_id(view_name: str, record_id: str, prompt_template_id: str) -> str:
    return f"view:{view_name}:{short_hash(record_id + prompt_template_id)}"


def sample_rank(seed: int, key: str) -> int:
    """Return the first 64 bits of the key's hash. A sample keeps the lowest ranks."""
    return int.from_bytes(sha256(f"{seed}:{key}".encode()).digest()[:8])


def split_position(seed: int, key: str) -> float:
    """Place the key in [0, 1) by the first 12 hex digits of its hash."""
    return (sample_rank(seed, key) >> 16) / 2**48
