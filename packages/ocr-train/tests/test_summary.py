import json
import subprocess
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from ocr_schema import StoreError
from ocr_train.cli import app
from ocr_train.summary import Series, summarize


def write_launch(run, name, lines, tail=""):
    (folder := run / "launches" / name).mkdir(parents=True)
    record = {"format_version": 1, "method": "sft", "started_at": 0, "config_hash": "", "settings": {"batch_size": 4}}
    (folder / "run.json").write_text(
        json.dumps(record | {"views": [], "command": [], "environment": {}, "versions": {}})
    )
    text = "".join(json.dumps({"step": step, "data": data}) + "\n" for step, data in lines)
    (folder / "metrics.jsonl").write_text(text + tail)
    return folder


def sft_step(step, loss):
    return step, {"train/loss": loss, "train/global_tokens": 400, "train/mfu": 0.0, "perf/throughput": 50}


def test_a_resume_replaces_the_steps_that_it_redid(tmp_path):
    killed = [sft_step(1, 4), sft_step(2, 3), (2, {"val/loss": 3.5}), sft_step(3, 99), sft_step(4, 99)]
    first = write_launch(tmp_path, "999", killed, tail='{"step": 5, "da')
    write_launch(tmp_path, "999-node1", [sft_step(1, 99)])
    write_launch(tmp_path, "1000", [(2, {"val/loss": 3.25}), sft_step(3, 2)])
    write_launch(tmp_path, "1001", [])

    summary = summarize(tmp_path)

    assert (summary.launches, summary.last_step, summary.failed_rollouts) == (3, 3, {})
    assert {name: series.trend for name, series in summary.series.items()} == {
        "loss": (4, 3, 2),
        "validation loss": (3.25,),
        "tokens a row": (100,) * 3,
        "tokens a second a device": (50,) * 3,
    }
    assert summarize(first).last_step == summarize(first / "metrics.jsonl").last_step == 4


def test_the_table_shows_tasks_failures_and_what_is_no_number(tmp_path):
    steps = [
        (step, {"actor/loss": loss, "reward/[b]table/score": step / 4, "perf/mfu/actor": 0.25})
        for step, loss in enumerate([0.5, "n/a", 0.25], 1)
    ]
    write_launch(tmp_path, "001", [*steps, (3, {"training/failed_rollouts": 3, "val-aux/failed_rollouts": 0})])

    output = subprocess.check_output([Path(sysconfig.get_path("scripts"), "ocr-train"), "summary", tmp_path], text=True)

    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert "reward: [b]table 0.25 0.5 0.75 ▁▅█" in lines
    assert "MFU 25.0% 25.0% 25.0% ▁▁▁" in lines
    assert "Failed rollouts: 3 in training, 0 in validation." in lines
    assert "Not a finite number: loss, at 1 of the steps, first at 2." in lines


@given(st.lists(st.none() | st.floats(-1e9, 1e9) | st.just(float("nan")), min_size=1))
def test_every_step_is_in_the_figures_or_listed(values):
    series = Series.of(dict(enumerate(values)))
    finite = [value for step, value in enumerate(values) if step not in series.steps_not_finite]
    assert len(series.trend) == min(len(finite), 16)
    assert all(min(finite) - 1e-6 <= point <= max(finite) + 1e-6 for point in series.trend)


def test_a_folder_without_steps_or_with_a_damaged_log_is_explained(tmp_path):
    with pytest.raises(StoreError, match="Give the folder of a run"):
        summarize(tmp_path)
    write_launch(tmp_path, "001", [])
    with pytest.raises(StoreError, match=r"no step yet.*output\.log"):
        summarize(tmp_path)
    write_launch(tmp_path, "002", [sft_step(1, 1)], tail="[1]\n")
    with pytest.raises(StoreError, match=r"002/metrics\.jsonl, line 2"):
        summarize(tmp_path)


@pytest.mark.parametrize(("wait", "is_told"), [(0.1, False), (0.6, True)])
def test_steps_that_wait_for_their_loader_are_pointed_out(tmp_path, wait, is_told):
    write_launch(tmp_path, "001", [(step, {"perf/loader_wait": wait, "perf/time_per_step": 2}) for step in (1, 2)])

    output = subprocess.check_output([Path(sysconfig.get_path("scripts"), "ocr-train"), "summary", tmp_path], text=True)

    assert f"waiting for the loader {wait / 2:.1%}" in " ".join(output.split())
    assert ("Steps wait for their rows 30% of the time. Raise `data_workers`" in output) == is_told


def test_several_runs_stand_side_by_side_and_one_may_come_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_launch(Path("a"), "001", [sft_step(1, 4), sft_step(2, 3)])
    write_launch(Path("b:c"), "001", [(7, {"critic/score/mean": 0.5})])

    lines = [line.split() for line in CliRunner().invoke(app, ["summary", "a", "b:c"]).stdout.splitlines()]

    assert [line for line in lines if line[0] in ("step", "loss", "reward")] == [
        ["step", "2", "7"],
        ["loss", "3", "-"],
        ["reward", "-", "0.5"],
    ]
    assert json.loads(CliRunner().invoke(app, ["summary", "a", "b:c", "--json"]).stdout)["b:c"]["last_step"] == 7
    assert json.loads(CliRunner().invoke(app, ["summary", "--json"], env={"CKPTS_DIR": "b:c"}).stdout)["last_step"] == 7
