"""olmOCR's facts about a page, which come as front matter or as columns."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ocr_data.errors import SampleError

FACT_KEYS = frozenset({"primary_language", "is_rotation_valid", "rotation_correction", "is_table", "is_diagram"})
_FRONT_MATTER = re.compile(r"---[ \t]*\n((?:[\w-]+[ \t]*:.*\n|[ \t]*\n)++)---[ \t]*(?:\n|\Z)")
_VALUES: dict[str, dict[str, int | bool]] = {
    "rotation_correction": {str(angle): angle for angle in (0, 90, 180, 270)},
    "is_table": {"true": True, "false": False},
    "is_diagram": {"true": True, "false": False},
}
_NOTHING = ("", "null", "none", "~")


class PageLabel(NamedTuple):
    body: str
    facts: dict[str, int | bool | None] | None = None
    language: str | None = None
    flags: tuple[str, ...] = ()


def split_front_matter(label: str) -> PageLabel:
    """Values are read as words and not as YAML, to which the language `no` is false."""
    text = label.lstrip().replace("\r\n", "\n")
    if not (found := _FRONT_MATTER.match(text)):
        return PageLabel(label)
    lines = (line.partition(":") for line in found[1].split("\n"))
    values = {key.strip(): value.strip().strip("'\"") for key, _, value in lines}
    if FACT_KEYS.isdisjoint(values):
        return PageLabel(label, flags=("front_matter_kept",))
    return with_facts(text[found.end() :], values)


def with_facts(body: str, values: Mapping[str, object]) -> PageLabel:
    facts: dict[str, int | bool | None] = {}
    for key, choices in _VALUES.items():
        if (word := str(values.get(key)).lower()) not in choices and word not in _NOTHING:
            raise SampleError(f"{key} is {values[key]!r:.40}. Give one of: {', '.join(choices)}.")
        facts[key] = choices.get(word)
    language = str(values.get("primary_language"))
    return PageLabel(body, facts, None if language.lower() in _NOTHING else language)
