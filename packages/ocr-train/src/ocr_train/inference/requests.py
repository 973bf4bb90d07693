"""A request to a model and its response, whether the model runs here or behind a server."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple, Protocol, Self

from ocr_schema import ConfigError
from ocr_schema.profiles import Penalties

UNUSABLE_IMAGE = "The image cannot be used"
LOST_MARKUP = "The server dropped the special tokens that this response is written in. Use vLLM, or --model-path."


@dataclass(frozen=True)
class Request:
    prompt: list[dict[str, str]]
    images: list[dict[str, Any]]
    task: str | None = None
    processor_options: dict[str, Any] = field(default_factory=dict)
    max_new_tokens: int | None = None
    """None leaves it to the model's context."""
    temperature: float = 0
    top_p: float = 1
    seed: int = 0
    penalties: Penalties = field(default_factory=Penalties)

    def messages(self, image_parts: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the prompt with each message in parts, and each `<image>` replaced by the next of `image_parts`."""
        images = iter(image_parts)

        def parts(content: str) -> list[dict[str, Any]]:
            if content and not self.images:
                return [{"type": "text", "text": content}]
            pieces = filter(None, re.split("(<image>)", content))
            return [next(images) if piece == "<image>" else {"type": "text", "text": piece} for piece in pieces]

        return [{"role": message["role"], "content": parts(message["content"])} for message in self.prompt]


class Response(NamedTuple):
    text: str | None
    finish_reason: str | None = None
    error: str | None = None
    """Why there is no text. It says nothing of the model."""
    keeps_special_tokens: bool = True

    @classmethod
    def failed(cls, error: str) -> Self:
        return cls(None, error=error)


class Predictor(Protocol):
    slots: int
    """How many requests it works on at once. More may wait."""
    device: str | None
    """None for servers."""

    async def respond(self, request: Request) -> Response: ...

    async def aclose(self) -> None: ...


def seed_of(*parts: object) -> int:
    """Derive a response's own seed, so that samples differ, and a resumed run draws no seed twice."""
    return int.from_bytes(sha256(":".join(map(str, parts)).encode()).digest()[:4]) >> 1


def require_positive(**counts: float | None) -> None:
    for name, count in counts.items():
        if count is not None and not count > 0:
            raise ConfigError(f"--{name.replace('_', '-')} is {count}. Give at least 1.")
