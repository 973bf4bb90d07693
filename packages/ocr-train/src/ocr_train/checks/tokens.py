"""Count a row's tokens as the real processor would, from its text and its images' sizes."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from ocr_train.models.chat import THINKING_ENDS, Chat
from ocr_train.models.family import ImageShape
from ocr_train.models.registry import family_of_processor

Turn = tuple[str, str]
"""A role, and what it says."""


class TokenCounter:
    def __init__(
        self,
        tokenizer: Any,
        processor: Any | None,
        *,
        as_prompt: bool,
        template_options: Mapping[str, Any] | None = None,
        image_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._tokenizer, self._processor, self._as_prompt = tokenizer, processor, as_prompt
        self._chat, self._image_options = Chat(processor or tokenizer, template_options), dict(image_options or {})
        self.has_vision = processor is not None
        self.image_token = str(getattr(processor, "image_token", ""))
        self._family = family_of_processor(processor)
        self.counts_images = self._family.image_tokens(processor, ImageShape(256, 256), {}) is not None
        # A view has millions of rows, but few prompts, and many images of one size.
        self._frame = lru_cache(4096)(self._frame_of)
        self.image_tokens = lru_cache(2**18)(self._image_tokens)

    def render(self, turns: tuple[Turn, ...], task: str | None, *, with_images: bool) -> list[str]:
        """Return the texts that are tokenised, with one token for each image. Raises `ValueError` for a refusal."""
        if self._as_prompt:
            return self._frame(turns, with_images, task)
        replies = [text for role, text in turns if role == "assistant"]
        blanked = tuple((role, _blank(text) if role == "assistant" else text) for role, text in turns)
        return [segment.text for segment in self._chat.fill(self._frame(blanked, with_images), replies)]

    def text_tokens(self, texts: Sequence[str]) -> list[int]:
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return []
        if backend := getattr(self._tokenizer, "backend_tokenizer", None):
            backend.no_truncation()
            backend.no_padding()
            encoded = backend.encode_batch_fast(distinct, add_special_tokens=False)
        else:
            encoded = self._tokenizer(distinct, add_special_tokens=False)["input_ids"]
        counts = dict(zip(distinct, map(len, encoded), strict=True))
        return [counts[text] for text in texts]

    def _image_tokens(self, shape: ImageShape, options: str = "{}") -> int:
        """`options` are the row's, as JSON. Raises `ValueError` for a shape that cannot be used."""
        return self._family.image_tokens(self._processor, shape, self._image_options | json.loads(options)) or 1

    def _frame_of(self, turns: tuple[Turn, ...], with_images: bool, task: str | None = None) -> list[str]:
        """Return the texts around the replies. A prompt is one text."""
        messages = [{"role": role, "content": _parts(text) if with_images else text} for role, text in turns]
        return [self._chat.prompt(messages, task)] if self._as_prompt else self._chat.frame(messages)


def _blank(reply: str) -> str:
    """Keep all that the frame around a reply depends on."""
    return THINKING_ENDS if THINKING_ENDS in reply else ""


def _parts(text: str) -> list[dict[str, str]]:
    parts: list[dict[str, str]] = []
    for piece in text.split("<image>"):
        parts += [{"type": "image"}, {"type": "text", "text": piece}] if piece else [{"type": "image"}]
    return parts[1:]
