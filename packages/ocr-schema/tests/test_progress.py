"""One progress display for the three programs."""

import pytest

from ocr_schema.progress import describe, showing_progress


@pytest.mark.parametrize(
    ("facts", "line"),
    [
        ((1008, 1192, "rows", 1000, 60), "1,008 of 1,192 rows, 7.5 s each, 0:23:00 left"),
        ((3000, 0, "units", 0, 2), "3,000 so far, 1,500.0/s"),
        ((2_000_000, 6_000_000, "bytes", 0, 2), "2.0 MB of 6.0 MB, 1.0 MB/s, 0:00:04 left"),
        ((5, 9, "rows", 5, 60), "5 of 9 rows"),
    ],
)
def test_the_rate_leaves_out_what_an_earlier_run_did(facts, line):
    assert describe(*facts) == line


@pytest.mark.parametrize(("shown", "log_every", "printed"), [(True, None, []), (True, 2, [0, 2, 4, 5]), (False, 2, [])])
def test_off_a_terminal_quick_work_prints_only_the_lines_that_are_asked_for(capsys, shown, log_every, printed):
    with showing_progress(shown, log_every, units={"[b]read": "pages"}) as report:
        for done in range(6):
            report("[b]read", done, 5)
    lines = [line.partition(",")[0] for line in capsys.readouterr().err.splitlines()]
    assert lines == [f"[b]read: {done} of 5 pages" for done in printed]


def test_on_a_terminal_each_step_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with showing_progress() as report:
        for step in ("first", "second"):
            report(step, 1, 2)
            report(step, 2, 2)
    written = capsys.readouterr().err
    assert "first: 1 of 2 units" in written
    assert "second: 1 of 2 units" in written
