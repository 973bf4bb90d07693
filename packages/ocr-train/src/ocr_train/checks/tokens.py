"""Count a row's tokens as the real processor would, from its text and its images' sizes."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError

from ocr_train.models.family import ImageShape
from ocr_train.models.registry import family_of_processor

Turn = tuple[str, str]
"""A role, and what it says."""

_SLOT = "\ue000slot\ue000"
# A template that trims a turn, or takes its reasoning out, changes this.
_PROBE = " \n<think>a</think>\n B \n"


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
        self._template_options, self._image_options = dict(template_options or {}), dict(image_options or {})
        self.sees = processor is not None
        self.image_token: str = getattr(processor, "image_token", "")
        self._family = family_of_processor(processor)
        self.counts_images = self._family.image_tokens(processor, ImageShape(256, 256), {}) is not None
        # A view has millions of rows, but few prompts, and many images of one size.
        self._frame = lru_cache(4096)(self._frame_around_last_turn)
        self._render_cached = lru_cache(4096)(self._render)
        self.image_tokens = lru_cache(2**18)(self._image_tokens)

    def render(self, turns: tuple[Turn, ...], *, with_images: bool) -> str:
        """Return what the chat template writes, with one token for each image. Raises `ValueError` if it refuses."""
        role, text = turns[-1]
        frame = self._frame(turns[:-1], role, with_images) if text and "<image>" not in text else None
        return self._render_cached(turns, with_images) if frame is None else frame[0] + text + frame[1]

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

    def _frame_around_last_turn(
        self, earlier: tuple[Turn, ...], role: str, with_images: bool
    ) -> tuple[str, str] | None:
        """Return what stands before and after the last turn's text, if the template leaves that text as it is."""
        before, slot, after = self._render((*earlier, (role, _SLOT)), with_images).partition(_SLOT)
        is_verbatim = slot and self._render((*earlier, (role, _PROBE)), with_images) == before + _PROBE + after
        return (before, after) if is_verbatim else None

    def _render(self, turns: tuple[Turn, ...], with_images: bool) -> str:
        messages = [{"role": role, "content": _parts(text) if with_images else text} for role, text in turns]
        speaker = self._processor or self._tokenizer
        try:
            return str(
                speaker.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=self._as_prompt, **self._template_options
                )
            )
        except TemplateError as refusal:
            raise ValueError(f"the chat template refuses it: {refusal}") from None


def _parts(text: str) -> list[dict[str, str]]:
    parts: list[dict[str, str]] = []
    for piece in text.split("<image>"):
        parts += [{"type": "image"}, {"type": "text", "text": piece}] if piece else [{"type": "image"}]
    return parts[1:]
