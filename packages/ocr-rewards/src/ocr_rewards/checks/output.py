"""A model's page, in each form that some check needs."""

import re
from contextlib import suppress
from functools import cached_property

from ocr_rewards.checks.glyphs import delimited_formulas, glyphs_of
from ocr_rewards.checks.grid import Grid
from ocr_rewards.checks.tables import html_grids, markdown_grids
from ocr_rewards.checks.text import normalize
from ocr_rewards.formats import FormatError
from ocr_rewards.formats.latex import find_formulas, read_latex

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)


class Output:
    """Each form is made on first use and then serves all of the page's checks."""

    def __init__(self, raw: str, *, compat: bool) -> None:
        self.raw = raw if compat else _COMMENT.sub("", raw)  # what no reader sees passes no check
        self.compat = compat

    @cached_property
    def text(self) -> str:
        return normalize(self.raw if self.compat else self.raw.replace("<br />", " "))

    @cached_property
    def lowered(self) -> str:
        return self.text.lower()

    @cached_property
    def html_grids(self) -> list[Grid]:
        return html_grids(self.raw, compat=self.compat)

    @cached_property
    def markdown_grids(self) -> list[Grid]:
        return markdown_grids(self.raw, compat=self.compat)

    @cached_property
    def formulas(self) -> set[tuple[str, ...]]:
        return _read_formulas(find_formulas(self.raw))

    @cached_property
    def bracketed_formulas(self) -> set[tuple[str, ...]]:
        return _read_formulas(find_formulas(self.raw, dollars=False))

    @cached_property
    def glyphs(self) -> dict[bool, set[str]]:
        """Of each formula that olmOCR would find, by whether dollars count."""
        sources = {dollars: delimited_formulas(self.raw, dollars=dollars) for dollars in (False, True)}
        drawn = {source: glyphs_of(source) for source in sources[True]}
        return {dollars: {drawn[source] for source in own} for dollars, own in sources.items()}


def _read_formulas(sources: list[str]) -> set[tuple[str, ...]]:
    formulas = set()
    for source in set(sources):
        with suppress(FormatError):  # nested too deep to match any check
            formulas.add(read_latex(source))
    return formulas
