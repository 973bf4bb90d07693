"""olmOCR's response: a page's Markdown, after front matter that says what kind of page it is."""

import re

from ocr_rewards.formats.dialect import Frame, Label, LabelFormat, Parsed
from ocr_rewards.formats.errors import FormatError
from ocr_rewards.formats.page import Page, without_figures
from ocr_rewards.formats.plain import markdown_of

# Only olmOCR's keys with short values, so that front matter hides neither junk nor real text between two rules.
_FRONT_MATTER = re.compile(
    r"---\s*\n(?:(?:primary_language|is_rotation_valid|rotation_correction|is_table|is_diagram):.{0,24}\n){1,5}---"
)
_WHOLE_FRONT_MATTER = re.compile(
    r"---\nprimary_language: \w[\w ,-]{0,22}\nis_rotation_valid: (?i:true|false)\n"
    r"rotation_correction: (?:0|90|180|270)\nis_table: (?i:true|false)\nis_diagram: (?i:true|false)\n---"
)


def _write(page: Page, _: Frame) -> Label:
    front_matter = {
        "primary_language": page.language or "null",
        "is_rotation_valid": page.rotation_correction == 0,
        "rotation_correction": page.rotation_correction,
        "is_table": page.is_table,
        "is_diagram": page.is_diagram,
    }
    lines = ["---", *(f"{key}: {value}" for key, value in front_matter.items()), "---", markdown_of(page)]
    return Label("\n".join(filter(None, lines)))


def _parse(answer: str) -> Parsed:
    answer = answer.strip()
    if front_matter := _FRONT_MATTER.match(answer):
        return Parsed(answer[front_matter.end() :].strip())
    return Parsed(answer, keeps_format=False)


def _write_strictly(page: Page, frame: Frame) -> Label:
    label = _write(page, frame)
    if not _WHOLE_FRONT_MATTER.match(label.text):
        raise FormatError(
            "bad_front_matter",
            f"olmOCR cannot read the language {page.language!r} or the rotation {page.rotation_correction}. "
            "Give a code such as en, and 0, 90, 180 or 270.",
        )
    return label


def _parse_strictly(answer: str) -> Parsed:
    return Parsed(without_figures(_parse(answer).text), bool(_WHOLE_FRONT_MATTER.match(answer)))


def _read(answer: str, _: Frame) -> Page:
    front_matter = _FRONT_MATTER.match(answer.strip())
    facts = dict(re.findall(r"(?m)^(\w+): *(\S*)", front_matter[0].lower())) if front_matter else {}
    is_sideways = facts.get("is_rotation_valid") == "false" and facts.get("rotation_correction") in ("90", "180", "270")
    return Page(
        without_figures(_parse(answer).text),
        rotation_correction=int(facts["rotation_correction"]) if is_sideways else 0,
    )


PAGE = LabelFormat(("page",), _write, _parse, "page_markdown_v1", is_scored_as_written=True, read=_read)
PARSED_PAGE = LabelFormat(("page",), _write_strictly, _parse_strictly, PAGE.reward, read=_read)
