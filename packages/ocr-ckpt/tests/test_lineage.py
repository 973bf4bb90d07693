import os
import shutil
import threading
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ocr_ckpt
from ocr_schema import ConfigError, OcrError, StoreError
from ocr_schema.stored import Teacher

SHARD = "model_world_size_2_rank_1.pt"


def test_show_names_every_ancestor_and_source_when_all_of_them_are_gone(workshop, cli, tmp_path):
    alone = workshop.chain().rename(tmp_path / "alone")
    shutil.rmtree(workshop.root)

    shown = cli("show", alone, "--json")

    assert [one["reference"] for one in shown["ancestors"]] == ["grpo:step-5", "sft-export:step-1", "sft:step-1"]
    assert shown["base_model"] == "org/base"
    text = cli("show", alone).stdout
    assert all(name in text for name in ("sft-pages", "grpo-pages", "view-of-sft", "org/base", "not found"))


def test_show_names_the_teacher_of_a_source_and_its_prompt(workshop, cli):
    teacher = Teacher(model="org/large", identity="org/large@1f", prompts={"page": "Read [bold]this."})
    workshop.train("sft", {1: 0.5}, teachers={"sft-pages": (teacher,)})
    text = cli("show", "sft:latest").stdout
    assert "teacher org/large (org/large@1f)" in text
    assert "page prompt 'Read [bold]this.'" in text


def test_records_survive_moving_the_root_and_a_rotated_step_is_gone(workshop, cli, tmp_path):
    workshop.chain()
    shutil.rmtree(workshop.root / "sft/global_step_1")
    moved = workshop.root.rename(tmp_path / "moved")

    ancestors = cli("show", moved / "models/grpo", "--json")["ancestors"]

    assert [(one["state"], one["folder"]) for one in ancestors] == [
        ("present", str(moved / "grpo/global_step_5")),
        ("present", str(moved / "models/sft")),
        ("gone", str(moved / "sft/global_step_1")),
    ]
    assert ocr_ckpt.resolve_model("moved/grpo:latest") == moved / "models/grpo"
    listed = {one["reference"]: (one["state"], one["aliases"]) for one in cli("list", moved / "sft", "--json")}
    assert listed["sft:step-1"] == ("gone", [])
    assert (listed["sft:step-2"], listed["sft:step-4"]) == (("present", ["best"]), ("present", ["latest"]))
    assert "val/loss 0.2" in cli("list", moved).stdout
    assert ocr_ckpt.verify(moved).ok


@pytest.mark.parametrize(
    ("reference", "step"), [("sft:latest", 4), ("sft:best", 2), ("sft:step-3", 3), ("root/sft:best", 2), ("sft", 4)]
)
def test_a_reference_names_a_step(workshop, cli, reference, step):
    workshop.chain()
    assert cli("resolve", reference).stdout == f"{workshop.root}/sft/global_step_{step}\n"


def test_the_best_is_by_mean_reward_or_a_chosen_metric_and_among_what_is_left(workshop, caplog):
    with workshop.launch("run"):
        for step, (text, table) in enumerate([(0.9, 0.1), (0.6, 0.6), (0.5, 0.55)], 1):
            workshop.save("run", step, {"val-core/text/reward/mean@1": text, "val-core/table/reward/mean@1": table})

    def best(**options):
        return ocr_ckpt.resolve("run:best", **options).record.global_step

    assert (best(), best(metric="val-core/text/reward/mean@1"), best(metric="min:val-core/text/reward/mean@1")) == (
        2,
        1,
        3,
    )
    shutil.rmtree(workshop.root / "run/global_step_2")
    assert best() == 3
    assert "run:step-2 is the best step, but it is gone" in caplog.text


@pytest.mark.parametrize(
    ("resumes", "view", "best", "kept"),
    [(True, "same", 1, [1, 4]), (False, "same", 3, [1, 3, 4]), (True, "other", 3, [1, 3, 4])],
)
def test_the_best_is_not_sought_across_a_fresh_start_or_other_validation_rows(
    workshop, cli, caplog, resumes, view, best, kept
):
    run = workshop.train("run", {1: 0.1, 2: 0.2}, role="validation", view="same")
    time.sleep(0.02)
    workshop.train(
        "run", {3: 0.5}, role="validation", view=view, resumed_from=run / "global_step_2" if resumes else None
    )
    time.sleep(0.02)
    workshop.train("run", {4: 0.6}, role="validation", view=view, resumed_from=run / "global_step_3")

    assert ocr_ckpt.resolve("run:best").record.global_step == best
    assert ("not compared" in caplog.text) == (best != 1)
    assert [one["global_step"] for one in cli("list", "--json") if "best" in one["aliases"]] == [best]
    ocr_ckpt.prune(run, delete=True)
    assert steps_left(run) == kept


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("sff:best", "Did you mean 'sft'"),
        ("sft:step-7", "Choose from the steps 1, 2, 3, 4"),
        ("sft:bset", "Write NAME:latest"),
        ("sft:best", "has not been exported. Run: ocr-train export"),
    ],
)
def test_a_reference_that_gives_no_model_says_why(workshop, reference, message):
    workshop.chain()
    with pytest.raises(OcrError, match=message):
        ocr_ckpt.resolve_model(reference)


def test_two_runs_of_one_name_and_a_run_without_validation_are_not_guessed_at(workshop):
    with workshop.launch("run"):
        workshop.save("run", 1, {"train/loss": 1})
    with pytest.raises(StoreError, match="none is the best"):
        ocr_ckpt.resolve("run:best")
    shutil.copytree(workshop.root / "run", workshop.root / "old/run")
    with pytest.raises(ConfigError, match="2 runs are named run"):
        ocr_ckpt.resolve("run:latest")


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_verify_catches_any_flipped_bit(workshop, data):
    run = workshop.root / "run" if workshop.root.exists() else workshop.train("run", {1: 0.5})
    path = data.draw(st.sampled_from(sorted(file for file in run.glob("global_step_1/**/*") if file.is_file())))
    flipped = bytearray(content := path.read_bytes())
    flipped[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    path.write_bytes(flipped)
    problems = ocr_ckpt.verify(run).problems
    path.write_bytes(content)
    assert [(problem.kind, problem.path) for problem in problems] == [("changed", path)]
    assert ocr_ckpt.verify(run).ok


@pytest.mark.parametrize(
    ("damage", "kind"),
    [
        (lambda step: (step / SHARD).unlink(), "missing"),
        (lambda step: (step / SHARD).write_bytes(b"run"), "half-written"),
        (lambda step: (step / "huggingface/adapter_config.json").write_text("{}"), "added"),
        (lambda step: (step.parent / "records/global_step_2.json").unlink(), "unrecorded"),
        (lambda step: shutil.copytree(step, step.with_name("global_step_3")), "half-written"),
        (shutil.rmtree, "missing"),
    ],
)
def test_verify_fails_on_other_damage(workshop, cli, damage, kind):
    run = workshop.train("run", {1: 0.5, 2: 0.4})
    (run / "global_step_1/.DS_Store").write_text("a file manager's")
    damage(run / "global_step_2")
    assert [problem["kind"] for problem in cli("verify", run, "--json")["problems"]] == [kind]
    assert cli("verify", "run").exit_code == 1
    assert cli("verify", "run:step-1").exit_code == 0


def steps_left(run):
    return sorted(int(shard.parent.name.rpartition("_")[2]) for shard in run.glob(f"global_step_*/{SHARD}"))


def test_prune_previews_then_keeps_the_latest_the_best_and_ancestors_and_deletes_only_what_it_recorded(workshop, cli):
    workshop.chain()
    run = workshop.root / "sft"
    (run / "global_step_3/notes.txt").write_text("mine")

    assert "keep: ancestor of" in cli("prune", "sft").stdout
    assert steps_left(run) == [1, 2, 3, 4]
    cli("prune", workshop.root, "--delete")

    assert steps_left(run) == [1, 2, 4]
    assert [path.name for path in (run / "global_step_3").iterdir()] == ["notes.txt"]
    assert ocr_ckpt.resolve("sft:step-3").state == "gone"
    assert ocr_ckpt.verify(workshop.root).ok


def test_prune_sees_a_descendant_outside_the_root_and_lets_go_when_it_is_deleted(workshop, tmp_path):
    run = workshop.train("run", {1: 0.9, 2: 0.8, 3: 0.1})
    export = workshop.export(run / "global_step_1", tmp_path / "elsewhere")
    ocr_ckpt.prune(run, delete=True)
    assert steps_left(run) == [1, 3]
    shutil.rmtree(export)
    ocr_ckpt.prune(run, delete=True)
    assert steps_left(run) == [3]


def test_prune_keeps_the_best_step_when_its_optimiser_files_were_removed(workshop):
    run = workshop.train("run", {1: 0.9, 2: 0.1, 3: 0.5, 4: 0.6})
    for file in run.glob("global_step_2/optim_*"):
        file.unlink()
    ocr_ckpt.prune(run, delete=True)
    assert steps_left(run) == [2, 3, 4]


def test_prune_keeps_the_step_that_a_new_run_has_just_resumed_from(workshop):
    run = workshop.train("run", {1: 0.9, 2: 0.1})
    with workshop.launch("fork", resumed_from=run / "global_step_1"):
        assert ocr_ckpt.prune(run, delete=True).freed_bytes == 0


def test_prune_keeps_a_step_that_its_own_run_resumed_from_until_that_launch_has_saved(workshop):
    run = workshop.train("run", {1: 0.9, 2: 0.8, 3: 0.1})
    workshop.train("run", {}, resumed_from=run / "global_step_1")
    ocr_ckpt.prune(run, delete=True)
    assert steps_left(run) == [1, 3]
    workshop.train("run", {4: 0.2}, resumed_from=run / "global_step_1")
    ocr_ckpt.prune(run, delete=True)
    assert steps_left(run) == [3, 4]


def test_prune_leaves_a_run_alone_while_it_is_going(workshop, cli):
    run, other = workshop.train("run", {1: 0.9, 2: 0.1}), workshop.train("other", {1: 0.9, 2: 0.1})
    with workshop.launch("run", resumed_from=run / "global_step_2"):
        assert "keep: its run is still going" in cli("prune", run).stdout
        ocr_ckpt.prune(workshop.root, delete=True)
    assert (steps_left(run), steps_left(other)) == ([1, 2], [2])
    ocr_ckpt.prune(run, delete=True)
    assert steps_left(run) == [2]


def test_a_launch_waits_for_a_prune_that_is_deleting(workshop, caplog):
    run, found = workshop.train("run", {1: 0.9, 2: 0.1}), []

    def train():
        with workshop.launch("run", resumed_from=run / "global_step_2"):
            found.extend(steps_left(run))

    def start_launch(*_):
        if launcher.ident is None:
            launcher.start()
        while launcher.is_alive() and "Waiting for `ocr-ckpt prune`" not in caplog.text:
            time.sleep(0.01)

    launcher = threading.Thread(target=train)
    ocr_ckpt.prune(run, delete=True, on_progress=start_launch)
    launcher.join()
    assert found == [2]


def test_prune_spares_rewritten_steps_and_what_links_lead_to(workshop, tmp_path):
    with workshop.launch("run"):
        for step in (1, 2, 3):
            workshop.save("run", step)
    run = workshop.root / "run"
    (run / "global_step_1" / SHARD).write_bytes(b"other weights")
    (run / "global_step_2/huggingface").rename(tmp_path / "shared")
    (run / "global_step_2/huggingface").symlink_to(tmp_path / "shared")
    ocr_ckpt.prune(run, delete=True)
    assert steps_left(run) == [1, 3]
    assert (tmp_path / "shared/config.json").exists()


def test_prune_deletes_nothing_if_the_step_that_would_stay_is_corrupt(workshop):
    run = workshop.train("run", {1: 0.9, 2: 0.1})
    (run / "global_step_2" / SHARD).write_bytes(b"run at 3")
    with pytest.raises(StoreError, match="Nothing was deleted"):
        ocr_ckpt.prune(run, delete=True)
    assert steps_left(run) == [1, 2]


@pytest.mark.parametrize("target", ["run:step-1", "root/run/global_step_1", "root/run/global_step_1/huggingface"])
def test_prune_given_one_step_does_not_delete_the_others(workshop, target):
    run = workshop.train("run", {1: 0.9, 2: 0.8, 3: 0.1})
    with pytest.raises(ConfigError, match="is one checkpoint"):
        ocr_ckpt.prune(target, delete=True)
    assert steps_left(run) == [1, 2, 3]


def test_prune_keeps_steps_that_links_lead_into(workshop):
    run = workshop.train("run", {1: 0.9, 2: 0.8, 3: 0.7, 4: 0.1})
    (run / "chosen").symlink_to("global_step_1")
    shutil.rmtree(run / "global_step_4/huggingface")
    (run / "global_step_4/huggingface").symlink_to("../global_step_2/huggingface")
    ocr_ckpt.prune(run, delete=True)
    assert steps_left(run) == [1, 2, 4]
    assert ocr_ckpt.verify(run).ok


def test_prune_spares_other_weights_of_the_same_size_and_an_old_date_and_reports_its_reading(workshop):
    run, read = workshop.train("run", {1: 0.9, 2: 0.1}), []
    time.sleep(0.02)
    (shard := run / "global_step_1" / SHARD).write_bytes(b"run at 7")
    os.utime(shard, (0, 0))
    ocr_ckpt.prune(run, delete=True, on_progress=lambda done, total: read.append(done == total))
    assert (steps_left(run), read[-1]) == ([1, 2], True)


@pytest.mark.parametrize("has_adapters", [False, True])
def test_a_steps_own_weights_serve_as_a_model_unless_they_hold_adapters(workshop, has_adapters):
    with workshop.launch("run"):
        pass
    step = workshop.save("run", 1)
    (step / "huggingface/model.safetensors").write_bytes(b"weights")
    if has_adapters:
        (step / "lora_train_meta.json").write_text("{}")
    ocr_ckpt.sync_records(step.parent)
    assert ocr_ckpt.resolve("run").model_folder() == (None if has_adapters else step / "huggingface")
