"""A template that wraps each label, such as `<ocr>{{ label }}</ocr>`, and its inverse."""

import re
from dataclasses import replace
from typing import Any

from ocr_rewards.formats.dialect import Frame, Label, LabelFormat, Parsed
from ocr_rewards.formats.errors import FormatError
from ocr_rewards.formats.page import Page

_SLOT = re.compile(r"\{\{\s*label\s*\}\}")
_JINJA = re.compile(r"\{\{\s*\w|\{%")


def split_template(template: str) -> tuple[str, str]:
    """Return what stands before the label, and what stands after it."""
    parts = _SLOT.split(template)
    if len(parts) != 2 or any(map(_JINJA.search, parts)):
        raise FormatError(
            "bad_template",
            f"The template {template[:200]!r} cannot be undone for scoring. "
            "Put {{ label }} in it exactly once, with only plain text around it.",
        )
    return parts[0], parts[1]


def wrapped(inner: LabelFormat, template: str) -> LabelFormat:
    before, after = split_template(template)
    opening, closing = before.strip(), after.strip()

    def write(target: Any, frame: Frame) -> Label:
        label = inner.write(target, frame)
        return label._replace(text=before + label.text + after)

    def unwrapped(answer: str) -> str:
        return answer.strip().removeprefix(opening).removesuffix(closing).strip()

    def parse(answer: str) -> Parsed:
        answer = answer.strip()
        is_whole = answer.startswith(opening) and answer[len(opening) :].endswith(closing)
        parsed = inner.parse(unwrapped(answer))
        return parsed._replace(keeps_format=is_whole and parsed.keeps_format)

    def read(answer: str, frame: Frame) -> Page:
        return inner.page_in(unwrapped(answer), frame)

    return replace(inner, write=write, parse=parse, read=read, is_scored_as_written=False)
