"""Running again, running elsewhere, and being killed all end in the same files."""

import json
import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ocr_data
from ocr_data import DataError
from ocr_data.units.plan import plan_units
from ocr_schema import BusyError, Source, View
from ocr_schema.disk import hold_lock
from ocr_schema.source import source_in_use, source_lock_path

INLINE = ocr_data.Workers(1)
SPLITS = {"train_ratio": 0.6, "val_ratio": 0.4}


def fill(root, count=12, size=(100, 100)):
    for number in range(count):
        blocks = [root.block(f"{number}.{line}", (0.1, line / 10, 0.9, line / 10 + 0.3)) for line in range(3)]
        root.add(f"d{number:03}", blocks, root.noise(size, number))
    return root


def processes_of(group):
    """The live processes of one process group."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, its_group = stat.read_text().rpartition(")")[2].split()[:3]
            if int(its_group) == group and state != "Z":
                found.append((int(stat.parent.name), (stat.parent / "cmdline").read_text()))
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def clear_outputs(root):
    for folder in ("canonical", "views"):
        shutil.rmtree(root.path / folder)


@given(st.lists(st.sets(st.text("abc\n\u2028é", min_size=1, max_size=3)), min_size=1, max_size=4), st.integers(1, 5))
def test_a_sample_never_changes_its_unit(tmp_path_factory, listings, size):
    plan_file, unit_of = tmp_path_factory.mktemp("plan") / "plan", {}
    for listing in listings:
        plan = plan_units(plan_file, sorted(listing), lambda _: 1, size)
        assert sorted(sample for samples in plan.values() for sample in samples) == sorted(listing)
        for unit, samples in plan.items():
            assert len(samples) <= size
            assert all(unit_of.setdefault(sample, unit) == unit for sample in samples)


def test_only_changed_units_are_redone_and_the_rows_equal_a_fresh_runs(root):
    fill(root).export(shard_size=2)
    root.build(mode="source_reference")
    root.add("a sorts first")
    root.add("d005", [root.block("corrected")])
    shutil.rmtree(root.annotations / "d010")
    exported = root.export(shard_size=2)
    assert View.open("v").stale_sources() == ["S"]
    built = root.build(mode="source_reference")
    assert (exported.units, exported.reused_units) == (built.units, built.reused_units) == (7, 4)
    assert built.view.stale_sources() == []

    def rows():
        canonical = pl.scan_parquet(root.path / "canonical/records/**/*.parquet", hive_partitioning=True)
        return canonical.collect().sort("record_id").to_dicts(), root.rows().sort("id").to_dicts()

    resumed = rows()
    clear_outputs(root)
    root.export(shard_size=2)
    root.build(mode="source_reference")
    assert rows() == resumed


def test_another_source_in_a_view_redoes_no_unit_of_the_first(root):
    fill(root).export(shard_size=4)
    root.export(dataset_name="T")
    root.build(include=[{"task": "text", "sources": ["S"]}])
    result = root.build(include=[{"task": "text", "sources": ["S", "T"]}])
    assert (result.units, result.reused_units) == (4, 3)


def test_a_lost_part_or_crop_store_is_made_again(root):
    fill(root).export(shard_size=4)
    root.build(mode="source_reference")
    expected = root.published()
    Source.open(root.path / "canonical", "S").files("regions")[0].unlink()
    shutil.rmtree(root.path / "canonical/assets/files")
    assert root.export(shard_size=4).reused_units == 2
    root.build(mode="source_reference")
    assert root.published() == expected


def test_a_trial_never_replaces_a_fuller_export_unasked(root):
    assert fill(root).report(max_samples=3).documents == 3
    root.export()
    full = root.published()
    for trial, message in (
        ({"max_samples": 3}, "12 samples of S with 3"),
        ({"export_tasks": ["text"]}, "remove the layout"),
    ):
        with pytest.raises(DataError, match=message):
            root.export(**trial)
        assert root.published() == full
    root.export(overwrite=True, max_samples=3, export_tasks=["text"])
    assert pl.read_parquet(root.path / "canonical/records/*/*/*.parquet").height == 9


def test_a_second_writer_is_refused(root):
    with hold_lock(source_lock_path(root.path / "canonical", "S"), shared=False, busy_message=""):
        assert "being exported" in fill(root).run("export-source", "--source-config", root.source_file()).stderr
    root.export()
    with source_in_use(root.path / "canonical", "S"), pytest.raises(BusyError):
        root.export()


@pytest.mark.parametrize("mode", [pytest.param("embedded", marks=pytest.mark.integration), "source_reference"])
def test_a_pool_writes_the_same_bytes_as_one_process(root, mode):
    def run(workers):
        root.export(shard_size=3, workers=workers)
        root.build(mode=mode, split_policy=SPLITS, sample={"count": 9}, flags={"workers": workers})
        return root.published()

    fill(root)
    inline = run(INLINE)
    clear_outputs(root)
    assert run(ocr_data.Workers(3)) == inline


class Crash(BaseException):
    pass


def test_a_crash_at_any_step_of_publishing_shows_all_old_or_all_new(root, monkeypatch):
    fill(root, 2).export(shard_size=1)
    views = [{"split_policy": SPLITS}, {"split_policy": {"train_ratio": 0, "val_ratio": 0}, "stage": "rlvr"}]
    outputs = [(root.build(**view).view.manifest, root.published()) for view in views]
    seen = set()
    for steps_allowed in range(1000):
        root.build(**views[0])
        steps = iter(range(steps_allowed))

        def crashing(real, steps=steps):
            def step(*arguments, **keywords):
                if next(steps, None) is None:
                    raise Crash
                return real(*arguments, **keywords)

            return step

        try:
            with monkeypatch.context() as patch:
                for name in ("replace", "unlink", "rmdir"):
                    patch.setattr(os, name, crashing(getattr(os, name)))
                root.build(**views[1])
            break
        except Crash:
            view = View.open("v")
        assert view.manifest in [manifest for manifest, _ in outputs]
        assert all(path.exists() for split in view.manifest.splits for path in view.files(split))
        seen.add(view.manifest.stage)
        ocr_data.read_status()  # any next command
        assert (View.open("v").manifest, root.published()) in outputs
    assert seen == {"sft", "rlvr"}


@pytest.mark.parametrize("victim", ["driver", "worker", "ctrl-c"])
@pytest.mark.integration
def test_an_interrupted_build_leaves_the_old_view_and_no_process(root, victim):
    fill(root, 40, (500, 500)).export(shard_size=1)
    root.build(sample={"count": 1})
    before = root.published()
    view_file = root.view_file(include={"task": "layout"})
    receipts = root.path / "views/v/.work/receipts"
    shutil.rmtree(receipts)
    process = root.start("build-view", view_file, "--num-workers", 2, start_new_session=True)
    wait_until(lambda: list(receipts.glob("*.json")))
    if victim == "driver":
        process.kill()
    elif victim == "worker":
        os.kill(next(pid for pid, command in processes_of(process.pid) if "popen_loky" in command), signal.SIGKILL)
    else:
        os.killpg(process.pid, signal.SIGINT)
    _, stderr = process.communicate(timeout=120)
    wait_until(lambda: not processes_of(process.pid))
    assert process.returncode != 0
    assert "Traceback" not in stderr
    assert ("A worker died" in stderr) == (victim == "worker")
    assert root.published() == before
    assert root.build(include={"task": "layout"}).reused_units > 0


def test_a_full_disk_leaves_the_old_view(root):
    fill(root).export()
    root.build(sample={"count": 1})
    before = root.published()
    result = root.run(
        "build-view", root.view_file(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000,) * 2)
    )
    assert (result.returncode, "Free some space" in result.stderr) == (1, True)
    assert root.published() == before
    assert root.build().view.manifest.split_counts == {"train": 36}


@pytest.mark.integration
@pytest.mark.parametrize("mode", ["embedded", "source_reference"])
def test_ten_kills_at_random_moments_change_no_byte(root, mode):
    fill(root, 240, (300, 300))
    commands = [
        ("export-source", "--source-config", root.source_file(shard_size=2), "--num-workers", 2, "--json"),
        ("build-view", root.view_file(mode=mode, split_policy=SPLITS), "--num-workers", 2, "--json"),
    ]
    for command in commands:
        assert root.run(*command).returncode == 0
    expected = root.published()
    clear_outputs(root)
    moments = random.Random(0)
    for command, work in zip(commands, ("canonical/.work/S", "views/v/.work"), strict=True):
        for units_done in sorted(moments.sample(range(1, 100), 10)):
            process = root.start(*command, start_new_session=True)
            wait_until(lambda work=work, done=units_done: len(list(root.path.glob(f"{work}/receipts/*.json"))) >= done)
            time.sleep(moments.uniform(0, 0.02))
            process.kill()
            process.communicate()
            assert process.returncode == -signal.SIGKILL
            wait_until(lambda process=process: not processes_of(process.pid))
        assert json.loads(root.run(*command).stdout)["reused_units"] > 50
    assert root.published() == expected


def test_images_that_failed_are_tried_again_in_their_new_folder(root):
    fill(root, 2).export()
    root.pages.rename(root.pages.with_name("moved"))
    with pytest.raises(DataError, match="Cannot read"):
        root.build()
    root.export(source_image_root="sources/S/moved")
    assert root.build().view.manifest.split_counts == {"train": 6}


def test_record_ids_are_those_that_users_already_store(root):
    root.add("paper_001", [root.block(str(number)) for number in range(4)])
    root.export(dataset_name="Demo")
    assert root.table("text", "Demo")["record_id"][3] == "text:Demo:region_Demo_c10502a101aba686_0000_0003"
