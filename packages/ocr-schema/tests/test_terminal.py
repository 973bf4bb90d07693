from io import StringIO

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from ocr_schema.terminal import print_table


@given(st.integers(10, 120), st.integers(1, 12), st.text("a表 /", max_size=90))
def test_no_figure_is_cut_off_or_broken_at_any_width(width, columns, label):
    figures = [f"+0.{number:03} to +1.{number:03}" for number in range(columns)]
    console = Console(file=StringIO(), width=width, height=25, force_terminal=True, color_system=None)

    print_table(console, [["source", *["95% interval"] * columns], [label, *figures]], range(1, columns + 1))

    printed = console.file.getvalue()
    assert [printed.count(figure) for figure in figures] == [1] * columns
    assert max(map(len, printed.splitlines())) <= max(width, 35)
