import os
import re
import signal
import subprocess
import sys
import time

import pytest

from ocr_schema import OcrError
from ocr_train import RunRecord, plan_launch, resolve_run, train, training
from ocr_train.data.files import list_parquet_files
from ocr_train.export.staging import staged_model_folder
from ocr_train.launch.process import run_logged
from ocr_train.launch.recording import record_of, write_record
from ocr_train.launch.slack import post_to_slack


@pytest.fixture
def variables(tmp_path, write_rows, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text("{}")
    write_rows(tmp_path / "rows.parquet", [[]] * 16)
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "rows.parquet").read_bytes()[:-9])
    return {"MODEL_PATH": "model", "TRAIN_FILE": "rows.parquet", "VAL_FILE": "rows.parquet", "CKPTS_DIR": "ckpts"}


def smoke_run(method, variables, *overrides):
    return resolve_run(method, environment=variables, flags={"device": "cpu"}, overrides=overrides)


def test_a_failed_check_starts_nothing_and_is_posted_as_text(variables, tmp_path, slack):
    mistakes = {"NPUS_PER_NODE": "3", "VAL_FILE": "cut.parquet", "EXPERIMENT_NAME": "<!channel> & co"}
    with pytest.raises(OcrError, match=r"(?s)among 3 devices.*cut\.parquet"):
        train(smoke_run("sft", variables | mistakes))
    assert not (tmp_path / "ckpts").exists()
    (text,) = slack
    assert text.startswith("SFT run &lt;!channel&gt; &amp; co failed on ")
    assert "among 3 devices" in text


@pytest.mark.parametrize("damage", ["{}/gone", "secret", "{} secret"])
def test_a_webhook_that_fails_only_warns_and_stays_secret(slack, monkeypatch, caplog, damage):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", damage.format(os.environ["SLACK_WEBHOOK_URL"]))
    post_to_slack("started")
    assert "Could not post to Slack" in caplog.text
    assert "secret" not in caplog.text


def test_another_verl_is_refused_with_the_way_to_upgrade(variables, monkeypatch):
    monkeypatch.setattr("ocr_train.installation.version", lambda _: "0.8.0.dev0")
    with pytest.raises(OcrError, match=re.escape("pip install --no-deps verl==0.9.1")):
        train(smoke_run("sft", variables))


def test_grpo_starts_nothing_until_its_cluster_is_whole(variables, tmp_path, tiny_model, monkeypatch):
    def wait_for_nodes(run, address, **_):
        raise OcrError(f"{address} lacks {run.nnodes} x {run.devices_per_node} {run.device}")

    monkeypatch.setattr("ocr_train.training.wait_for_nodes", wait_for_nodes)
    variables |= {"MODEL_PATH": str(tiny_model), "NNODES": "2", "RAY_ADDRESS": "127.0.0.1:1", "USE_VALIDATION": "False"}
    with pytest.raises(OcrError, match=re.escape("127.0.0.1:1 lacks 2 x 1 cpu")):
        train(smoke_run("grpo", variables))
    assert not (tmp_path / "ckpts/launches/001/output.log").exists()


@pytest.mark.parametrize(
    ("shell", "settings", "too_long"),
    [
        ({"TMPDIR": "/" + "a" * 31}, {}, None),
        ({"TMPDIR": "/" + "a" * 32}, {}, "TMPDIR"),
        ({"TMPDIR": "/" + "é" * 16}, {}, "TMPDIR"),
        ({"TMPDIR": "/" + "b" * 32, "RAY_TMPDIR": "/ray"}, {}, None),
        ({"TMPDIR": "/scratch", "RAY_TMPDIR": "/" + "c" * 32}, {}, "RAY_TMPDIR"),
        ({"TMPDIR": "/" + "d" * 32}, {"RAY_ADDRESS": "127.0.0.1:1"}, None),
    ],
)
def test_a_new_ray_leaves_a_folder_that_is_too_long_for_its_sockets(variables, caplog, shell, settings, too_long):
    plan = plan_launch(smoke_run("grpo", variables | settings), environment=shell)
    assert plan.environment.get("RAY_TMPDIR") == (too_long and "/tmp")
    assert [message.split(",")[0] for message in caplog.messages] == ([too_long] if too_long else [])


def test_a_repeated_command_goes_on_from_its_own_steps_in_the_same_wandb_run(variables, tmp_path):
    def launch(**shell):
        plan = plan_launch(run, environment=shell)
        write_record(record_of(plan), plan)
        start = next(text for text in plan.overrides if text.startswith("trainer.resume_from_path="))
        return start.removeprefix(f"trainer.resume_from_path={tmp_path}/"), plan.environment.get("WANDB_RUN_ID")

    run = smoke_run("sft", variables | {"RESUME_FROM_PATH": "ckpts/global_step_2"})
    (tmp_path / "ckpts").mkdir()
    (tracker := tmp_path / "ckpts/latest_checkpointed_iteration.txt").write_text("9")

    assert launch(WANDB_RUN_ID="first") == launch() == ("ckpts/global_step_2", "first")
    tracker.write_text("4")
    os.utime(tracker, (time.time() + 5,) * 2)
    assert launch() == ("ckpts/global_step_4", "first")


def test_only_node_0_writes_the_record_beside_the_checkpoints(variables, tmp_path):
    plan = plan_launch(smoke_run("sft", variables | {"NNODES": "2", "NODE_RANK": "1", "MASTER_ADDR": "127.0.0.1"}))
    write_record(record_of(plan), plan)
    assert list((tmp_path / "ckpts").rglob("run.json")) == [plan.folder / "run.json"]


def test_the_record_holds_origins_and_the_commit(variables, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    plan = plan_launch(smoke_run("sft", variables | {"LR": "1e-3"}))
    write_record(record_of(plan), plan)

    record = RunRecord.read(tmp_path / "ckpts/run.json")
    assert record.git_commit == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert (record.settings["learning_rate"], record.origins["learning_rate"]) == (1e-3, "$LR")


def test_files_folders_and_patterns_expand_in_order(tmp_path, write_rows):
    second, first = (write_rows(tmp_path / "a [1]" / name, [[]]) for name in ("2.parquet", "1.parquet"))
    (first.parent / "._1.parquet").write_bytes(b"left by macOS")
    locations = [str(second), str(first.parent), f"{tmp_path}/*/?.parquet"]
    assert list_parquet_files(locations) == [second, first, second, first, second]


def test_the_config_hash_follows_what_is_trained_and_not_where(variables):
    def config_hash(**changes):
        return record_of(plan_launch(smoke_run("sft", variables | changes))).config_hash

    assert config_hash() == config_hash(CKPTS_DIR="other", EXPERIMENT_NAME="other") != config_hash(LR="1e-3")


def test_the_childs_output_reaches_the_log_and_stderr(tmp_path, capsys):
    code = "import sys; print('out'); print('err', file=sys.stderr); sys.exit(3)"
    assert run_logged([sys.executable, "-c", code], os.environ, tmp_path / "log") == 3
    assert (tmp_path / "log").read_text() == capsys.readouterr().err == "out\nerr\n"


def test_ending_the_launcher_ends_the_trainer(tmp_path):
    trainer = [sys.executable, "-c", "import time; print('up'); time.sleep(60)"]
    code = (
        "import pathlib; from ocr_train.launch.process import run_logged;"
        f"print(run_logged({trainer!r}, {{}}, pathlib.Path({str(tmp_path / 'log')!r})))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as launcher:
        assert launcher.stderr.readline() == b"up\n"
        launcher.terminate()
        assert int(launcher.stdout.read()) == -signal.SIGTERM


def test_a_run_that_was_told_to_stop_says_so(variables, monkeypatch):
    # Like torchrun, this answers the signal with status 1.
    code = (
        "from os import *; import signal; signal.signal(15, lambda *_: _exit(1)); kill(getppid(), 15); signal.pause()"
    )
    plan = plan_launch(smoke_run("sft", variables))
    plan.folder.mkdir(parents=True)
    monkeypatch.setattr(type(plan), "command", (sys.executable, "-c", code))
    with pytest.raises(OcrError, match=r"stopped by SIGTERM.*resumes"):
        training._run(plan)


def test_a_model_folder_is_replaced_only_on_request_and_only_whole(tmp_path):
    def write(destination, text, *, overwrite):
        with staged_model_folder(destination, overwrite=overwrite) as folder:
            (folder / "config.json").write_text(text)

    write(model := tmp_path / "model", "old", overwrite=False)
    with pytest.raises(OcrError, match="--overwrite"):
        write(model, "new", overwrite=False)
    with pytest.raises(TypeError):
        write(model, None, overwrite=True)
    with pytest.raises(OcrError, match="not a model folder"):
        write(tmp_path, "new", overwrite=True)
    assert (model / "config.json").read_text() == "old"

    write(model, "new", overwrite=True)
    assert (model / "config.json").read_text() == "new"
    assert list(tmp_path.iterdir()) == [model]
