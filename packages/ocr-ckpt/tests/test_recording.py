import hashlib
import shutil
import threading
import time

import pytest

import ocr_ckpt
from ocr_ckpt import recording, watch
from ocr_ckpt.record import record_path_for


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(watch, "_POLL_SECONDS", 0.02)


def test_a_step_is_recorded_during_the_run_and_gets_metrics_that_are_logged_after_it(workshop):
    with workshop.launch("run", mode="grpo"):
        first = workshop.save("run", 1, grpo=True)
        wait_for(record_path_for(first).exists)
        workshop.write_metrics(1, {"val-core/text/reward/mean@1": 0.5, "nan": float("nan"), "text": "a"})
        workshop.save("run", 2, {"val-core/text/reward/mean@1": 0.4}, grpo=True)
        shutil.rmtree(first / "actor")

    gone, last = ocr_ckpt.list_checkpoints()
    assert (gone.state, last.state) == ("gone", "present")
    assert gone.record.metrics == {"val-core/text/reward/mean@1": 0.5}
    assert (last.record.model_id, last.record.config_hash, last.record.git_commit) == ("org/base", "c0ffee", "abc")
    assert {file.path: file.sha256 for file in last.record.files} == {
        path.relative_to(last.folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in last.folder.rglob("*")
        if path.is_file()
    }


def test_training_goes_on_while_a_hash_hangs(workshop, monkeypatch):
    started, released, hash_files = threading.Event(), threading.Event(), recording.hash_files

    def slow(*arguments):
        started.set()
        assert released.wait(30)
        return hash_files(*arguments)

    monkeypatch.setattr(recording, "hash_files", slow)
    with workshop.launch("run"):
        workshop.save("run", 1, {})
        assert started.wait(30)
        workshop.save("run", 2, {})
        assert ocr_ckpt.list_checkpoints() == []
        released.set()
    assert len(ocr_ckpt.list_checkpoints()) == 2


def test_a_long_wait_for_the_last_record_is_explained(workshop, monkeypatch, caplog):
    def slow(*arguments, hash_files=recording.hash_files):
        wait_for(lambda: "Still hashing" in caplog.text)
        return hash_files(*arguments)

    monkeypatch.setattr(watch, "_SILENT_SECONDS", 0.01)
    monkeypatch.setattr(recording, "hash_files", slow)
    run = workshop.train("run", {1: 0.5})
    assert f"ocr-ckpt sync {run}" in caplog.text


def test_a_failed_run_records_its_whole_steps_and_not_the_one_it_died_in(workshop, caplog):
    def die():
        with workshop.launch("run"):
            workshop.save("run", 1, {})
            (workshop.root / "run/global_step_2").mkdir()
            (workshop.root / "run/global_step_2/model_world_size_2_rank_0.pt").write_bytes(b"half")
            raise RuntimeError("out of memory")

    with pytest.raises(RuntimeError, match="out of memory"):
        die()
    assert [found.record.global_step for found in ocr_ckpt.list_checkpoints()] == [1]
    assert "global_step_2 is still being written" in caplog.text


def test_a_folder_that_cannot_take_records_does_not_stop_the_run(workshop, caplog):
    launch = workshop.launch("run")
    (workshop.root / "run/records").write_text("in the way")
    with launch:
        workshop.save("run", 1)
    assert "will not be recorded" in caplog.text


@pytest.mark.parametrize("folder", ["root/run", "root"])
def test_a_step_of_a_killed_launch_is_recorded_later_with_what_that_launch_knew(workshop, cli, folder):
    with workshop.launch("run", model="org/first"):
        pass
    workshop.save("run", 1, {"val/loss": 0.5})

    assert cli("sync", folder, "--json") == {"recorded": ["run:step-1"], "mirrored": []}
    record = ocr_ckpt.resolve("run:latest").record
    assert (record.model_id, record.metrics) == ("org/first", {"val/loss": 0.5})


def test_a_resumed_run_keeps_its_parent_though_that_folder_now_holds_another_model(workshop):
    sft = workshop.train("sft", {1: 0.5, 2: 0.4})
    start = workshop.export(sft / "global_step_1", workshop.root / "start")
    run = workshop.train("run", {1: 0.5}, model=start)
    workshop.export(sft / "global_step_2", start)
    workshop.train("run", {2: 0.4}, model=start, resumed_from=run / "global_step_1")

    ancestors = ocr_ckpt.resolve("run:step-2").record.ancestors
    assert [one.reference for one in ancestors] == ["sft-export:step-1", "sft:step-1"]


def test_a_run_resumed_from_anothers_step_descends_from_that_step(workshop):
    workshop.train("fork", {3: 0.1}, resumed_from=workshop.train("sft", {1: 0.5, 2: 0.4}) / "global_step_1")
    assert [one.reference for one in ocr_ckpt.resolve("fork").record.ancestors] == ["sft:step-1"]


def test_a_changed_parent_passes_on_no_ancestry(workshop, caplog):
    start = workshop.export(workshop.train("sft", {1: 0.5}) / "global_step_1", workshop.root / "start")
    (start / "model.safetensors").write_bytes(b"another model")
    workshop.train("run", {1: 0.5}, model=start)
    assert ocr_ckpt.resolve("run").record.ancestors == ()
    assert "differs from its record" in caplog.text


def test_a_fresh_start_replaces_the_steps_it_saves_again_but_never_blesses_damage(workshop):
    run = workshop.train("run", {1: 0.5, 9: 0.4})
    time.sleep(0.02)
    with workshop.launch("run"):
        (run / "global_step_9/model_world_size_2_rank_0.pt").write_bytes(b"run at 8")
        workshop.save("run", 1, {"val/loss": 0.7}, weights=b"anew")

    latest = ocr_ckpt.resolve("run:latest").record
    assert (latest.global_step, latest.metrics) == (1, {"val/loss": 0.7})
    assert [problem.path.parent.name for problem in ocr_ckpt.verify(run).problems] == ["global_step_9"]


def test_registering_a_recorded_step_keeps_its_lineage(workshop):
    workshop.chain()
    record = ocr_ckpt.register_checkpoint(
        workshop.root / "grpo", global_step=5, training_mode="grpo", model_id="x", config_hash="y", teacher_source="t"
    )
    assert (len(record.ancestors), record.views[0].name, record.teacher_source) == (2, "grpo-rows", "t")
