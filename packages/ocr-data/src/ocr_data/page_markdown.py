"""The tables and formulas inside a page's Markdown."""

import re
from typing import NamedTuple

HTML_TABLE = re.compile(r"(<table\b(?:(?!<table\b).)*?</table>)", re.DOTALL | re.IGNORECASE)


class Formula(NamedTuple):
    latex: str
    is_inline: bool


def without_delimiters(formula: str) -> Formula:
    """Read a formula as `find_formulas` returns it. An environment is its own delimiter, and stays."""
    if formula.startswith("\\begin"):
        return Formula(formula.strip(), is_inline=False)
    if formula.startswith(("\\", "$$")):
        return Formula(formula[2:-2].strip(), is_inline=formula.startswith("\\("))
    return Formula(formula[1:-1].strip(), is_inline=True)
