"""The one label normaliser: tables as HTML, formulas as bare LaTeX, inline maths in `\\( \\)`."""

import re
from collections.abc import Callable
from contextlib import suppress

from ocr_data.sources.document import flags_for
from ocr_rewards.formats import FormatError, with_bracket_maths
from ocr_rewards.formats.table import read_markdown, read_otsl, write_html
from ocr_schema import Task

_DELIMITERS = (("\\[", "\\]"), ("$$", "$$"), ("\\(", "\\)"), ("$", "$"))
_LATEX_TOKEN = re.compile(r"\\.|\$\$?", re.DOTALL)
_PAGE_WRAPPER = re.compile(r"</?(?:html|body)>", re.IGNORECASE)
_TABLE_TAG = re.compile(r"<table\b", re.IGNORECASE)
_LONE_TABLE = re.compile(
    r"(?:<html>\s*<body>\s*)?<table\b(?:(?!</table>).)*+</table>(?:\s*</body>\s*</html>)?", re.DOTALL
)


def bare_latex(formula: str) -> str:
    formula = formula.strip()
    for opening, closing in _DELIMITERS:
        if formula.startswith(opening) and formula[len(opening) :].endswith(closing):
            inner = formula[len(opening) : -len(closing)]
            if closing not in _LATEX_TOKEN.findall(inner):
                return inner.strip()
            if closing != "$":
                raise FormatError("several_formulas", "The block holds several delimited formulas, not one.")
    return formula


def table_html(table: str) -> str:
    table = table.strip()
    if table.startswith(("<fcel>", "<ecel>")):
        return write_html(read_otsl(table))
    if not table.startswith("<table"):
        table = _PAGE_WRAPPER.sub("", table).strip()
        if table and not _TABLE_TAG.search(table):
            raise FormatError("table_not_html", f"The table is neither HTML nor OTSL: {table[:60]!r}.")
    return table.replace("<eq>", "\\(").replace("</eq>", "\\)")


def _code(code: str) -> str:
    return code.rstrip().lstrip("\r\n")  # the first line's indentation counts


NORMALISERS: dict[str, Callable[[str], str]] = {
    "equation": bare_latex,
    "table": table_html,
    "code": _code,
    "algorithm": _code,
}
"""By category. Any other label is only stripped."""


def canonical_label(task: str, label: str) -> str:
    """Normalise the label of a whole image."""
    label = label.replace("\r\n", "\n")
    if task == "table":
        return table_html(_as_one_table(label.strip()))
    return bare_latex(label) if task == "formula" else label.strip()


def _as_one_table(table: str) -> str:
    if table.startswith("|"):
        return write_html(read_markdown(table))
    return f"<table>{table}</table>" if table.startswith(("<tr", "<thead", "<tbody")) else table


def task_of(label: str) -> Task:
    """Tell a lone table or formula from text."""
    label = label.strip()
    if label.startswith(("<fcel>", "<ecel>")) or _LONE_TABLE.fullmatch(label):
        return "table"
    if label.startswith(("\\[", "$$")):
        with suppress(FormatError):
            return "formula" if bare_latex(label) != label else "text"
    return "text"


def convert_dollar_maths(label: str | None, task: str, is_maths: bool | None) -> tuple[str | None, tuple[str, ...]]:
    """Return the label as the config asks, with a flag if the config does not say and it matters."""
    if not label or "$" not in label or is_maths is False or task not in ("text", "table", "page"):
        return label, ()
    converted = with_bracket_maths(label)
    return (converted, ()) if is_maths else (label, flags_for(dollar_maths_kept=converted != label))
