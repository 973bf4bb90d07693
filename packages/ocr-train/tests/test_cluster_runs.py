"""Real Ray nodes on loopback, started by our commands, and real VERL sent to them by `submit`."""

import json
import os
import socket
import subprocess
import sysconfig
import time
import urllib.error
import urllib.request
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ocr_schema import OcrError, View
from ocr_train import resolve_run
from ocr_train.cluster import node_job
from ocr_train.cluster.job_spec import JobSpec
from ocr_train.cluster.start import RayNode, started_node
from ocr_train.launch import ray_environment
from ocr_train.launch.ray_nodes import wait_for_nodes

pytestmark = pytest.mark.integration
psutil = pytest.importorskip("psutil", reason="needs the cpu extra")
pytest.importorskip("ray", reason="needs the cpu extra")

SCRIPTS = Path(sysconfig.get_path("scripts"))
REWARD = """
def compute_score(data_source, solution_str, ground_truth, extra_info):
    if extra_info["index"] == 1:
        raise ValueError("this row cannot be scored")
    return {"score": {"text": 0.25, "table": 0.75}[data_source], "empty": 0}
"""


def run_on(nodes, device):
    files = {"model_path": "/model", "train_files": "/train", "val_files": "/val", "ckpts_dir": "/ckpts"}
    return resolve_run("grpo", environment={}, flags=files | {"nnodes": nodes, "devices_per_node": 1, "device": device})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Cluster:
    def __init__(self, home, ray_tmpdir):
        self.home, self.port, self.nodes = home, free_port(), []
        self.address, self.dashboard = f"127.0.0.1:{self.port}", f"http://127.0.0.1:{free_port()}"
        inherited = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "PYTHON", "LD_"))}
        self.environment = inherited | {
            "HOME": str(home),
            "RAY_TMPDIR": ray_tmpdir,
            "OCR_CACHE_DIR": str(home / "cache"),
        }

    def start(self, role, **variables):
        with (self.home / f"node-{len(self.nodes)}.log").open("w") as log:
            command = [SCRIPTS / "ocr-train", "cluster", role, "--device=cpu"]
            self.nodes.append(subprocess.Popen(command, env=self.environment | variables, stdout=log, stderr=log))

    def run(self, program, *arguments, **variables):
        command = [SCRIPTS / program, *map(str, arguments)]
        environment = self.environment | {name: str(value) for name, value in variables.items()}
        result = subprocess.run(command, env=environment, cwd=self.home, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def ask(self, path):
        token = (self.home / ".ray/auth_token").read_text()
        request = urllib.request.Request(self.dashboard + path, headers={"Authorization": f"Bearer {token}"})
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)

    def submit(self, *arguments, **variables):
        """Return the job's address in Ray's API."""
        options = "--to=ray", f"--address={self.dashboard}", "--device=cpu", "--nnodes=2", "--json"
        # Ray's client would take this variable for the dashboard.
        reply = self.run("ocr-train", "submit", *arguments, *options, RAY_ADDRESS="127.0.0.1:1", **variables)
        return f"/api/jobs/{json.loads(reply)['id']}"

    def finish(self, job):
        deadline = time.monotonic() + 900
        while (status := self.ask(job)["status"]) in ("PENDING", "RUNNING") and time.monotonic() < deadline:
            time.sleep(1)
        log = self.ask(f"{job}/logs")["logs"]
        assert status == "SUCCEEDED", log[-12000:]
        return log

    def wait_for(self, nodes, timeout_seconds=120, device="cpu"):
        wait_for_nodes(run_on(nodes, device), self.address, timeout_seconds=timeout_seconds)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # A socket's path is too short for pytest's folders.
    with (
        TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as ray_tmpdir,
        pytest.MonkeyPatch.context() as patch,
    ):
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), ray_tmpdir)
        patch.setenv("HOME", str(cluster.home))
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        try:
            cluster.start("head", RAY_PORT=str(cluster.port), RAY_DASHBOARD_PORT=cluster.dashboard.rpartition(":")[2])
            cluster.wait_for(1)
            cluster.start("worker", RAY_HEAD_ADDRESS=cluster.address)
            cluster.wait_for(2)
            yield cluster
        finally:
            for node in reversed(cluster.nodes):
                node.terminate()
                node.wait()


def test_a_head_starts_under_a_long_tmpdir_in_the_longest_folder_that_we_allow(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    node = RayNode(device="cpu", port=free_port(), dashboard_port=free_port())
    with TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        folder = f"{short}/".ljust(ray_environment._MAX_BYTES, "a")
        monkeypatch.setattr(ray_environment, "_RAYS_DEFAULT", folder)
        with started_node(node, timeout_seconds=120):
            wait_for_nodes(run_on(1, "cpu"), f"127.0.0.1:{node.port}", timeout_seconds=120)
            assert Path(folder, "ray/session_latest/sockets/dash_JobHead").exists()


def test_a_missing_node_is_named(cluster, monkeypatch):
    monkeypatch.setenv("OCR_NODE_HOSTS", "127.0.0.1,node-3")
    with pytest.raises(OcrError, match=r"2 of 3 nodes offer 1 GPU\. Ready: .* Never joined: node-3\."):
        cluster.wait_for(3, timeout_seconds=0)


def test_a_smoke_runs_nodes_listen_only_on_loopback(cluster):
    processes = [child for node in cluster.nodes for child in psutil.Process(node.pid).children(recursive=True)]
    hosts = {
        connection.laddr.ip.removeprefix("::ffff:")
        for process in processes
        for connection in process.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    }
    assert hosts == {"127.0.0.1"}


def test_nothing_is_served_without_the_token(cluster, monkeypatch):
    assert (cluster.home / ".ray/auth_token").stat().st_mode & 0o777 == 0o600
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{cluster.dashboard}/api/jobs/")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "another cluster's")
    with pytest.raises(OcrError, match="did not accept this machine's token"):
        cluster.wait_for(1, timeout_seconds=0)


def test_grpo_on_two_nodes_logs_reward_by_task_counts_what_failed_and_resumes(
    cluster, tiny_model, tmp_path, write_rows, png
):
    folder = tmp_path / "it's a $folder"
    images = [[{"bytes": png(0)}], [{"bytes": png(50)}], [{"bytes": b"no image"}], [{"bytes": png(99)}]]
    rows = pq.read_table(file := write_rows(folder / "rows.parquet", images))
    tasks = pa.array(["text", "text", "table", "table"])
    pq.write_table(rows.set_column(rows.schema.get_field_index("data_source"), "data_source", tasks), file)
    (folder / "reward.py").write_text(REWARD)

    submit = partial(
        cluster.submit,
        *("grpo", "--model-path", tiny_model, "--train-file", file, "--val-file", file, "--ckpts-dir", folder / "run"),
        f'reward.custom_reward_function.path="{folder}/reward.py"',
        "trainer.val_before_train=false",
        *("--allow=reward", "--allow=images", "--allow=overlap"),
        TRAIN_BATCH_SIZE=4,
        ROLLOUT_N=2,
        MAX_RESPONSE_LENGTH=4,
    )
    log = cluster.finish(submit(TOTAL_EPOCHS=2))

    assert len(list(folder.glob("run/global_step_2/actor/model_world_size_2_rank_*.pt"))) == 2
    assert "2 of 2 train rollouts of row 1 (text) failed" in log
    assert "2 of 2 train rollouts of row 2 (table) failed" in log
    summary = json.loads(cluster.run("ocr-train", "summary", folder / "run", "--json"))
    assert summary["failed_rollouts"] == {"training": 8, "validation": 2}
    last = {name: series["last"] for name, series in summary["series"].items()}
    assert [last[name] for name in ("reward", "reward: text", "reward: table")] == [0.5, 0.25, 0.75]
    assert last["validation reward: table"] == 0.75
    assert last.keys() >= {"loss", "tokens an answer", "tokens a second a device"}

    cluster.finish(submit(TOTAL_EPOCHS=4))

    resumed = [json.loads(line) for line in (folder / "run/launches/002/metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in resumed if "actor/loss" in line["data"]] == [3, 4]
    torch = pytest.importorskip("torch")
    saved = folder / "run/global_step_4/actor/extra_state_world_size_2_rank_0.pt"
    assert torch.load(saved, weights_only=False)["lr_scheduler"]["last_epoch"] == 4


def test_sft_on_two_nodes_resumes_after_one_is_lost(cluster, tiny_model, tmp_path, write_rows, png):
    file = write_rows(tmp_path / "it's a $HOME" / "rows.parquet", [[{"bytes": png(shade)}] for shade in range(24)])
    run = file.with_name("run")
    job = cluster.submit(
        *("sft", "--preemptible", "--model-path", tiny_model, "--train-file", file, "--ckpts-dir", run),
        TRAIN_BATCH_SIZE=2,
        SAVE_FREQ=3,
        MASTER_PORT=free_port(),
    )
    while not (run / "latest_checkpointed_iteration.txt").exists():
        assert cluster.ask(job)["status"] in ("PENDING", "RUNNING"), cluster.ask(f"{job}/logs")["logs"][-12000:]
        time.sleep(0.1)

    for process in psutil.Process(cluster.nodes[1].pid).children(recursive=True):
        process.kill()
    cluster.start("worker", RAY_HEAD_ADDRESS=cluster.address)

    assert "A node was lost" in cluster.finish(job)
    summary = json.loads(cluster.run("ocr-train", "summary", run, "--json"))
    assert (summary["launches"], summary["last_step"]) == (2, 12)
    assert summary["series"].keys() >= {"loss", "tokens a row", "tokens a second a device"}
    assert json.loads((run / "launches/002/metrics.jsonl").read_text().splitlines()[0])["step"] > 3
    assert len(list(run.glob("global_step_12/model_world_size_2_rank_*.pt"))) == 2


def test_ending_the_head_ends_its_worker_and_leaves_nothing_behind(cluster):
    head, worker = cluster.nodes[0], cluster.nodes[-1]
    processes = [child for node in (head, worker) for child in psutil.Process(node.pid).children(recursive=True)]

    head.terminate()

    assert worker.wait(120) == 0
    _, alive = psutil.wait_procs(processes, timeout=30)
    assert [process.cmdline() for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.skipif(not (SCRIPTS / "ocr-data").exists(), reason="needs ocr-data")
def test_a_slurm_or_beaker_job_syncs_and_brings_up_its_own_ray(cluster, tmp_path, monkeypatch):
    """Everything is real but the training, which the tests above cover."""
    root, copy = tmp_path / "data", tmp_path / "it's a $copy"
    cluster.run("ocr-data", "init", root)
    cluster.run(
        "ocr-data", "export-source", "mineru", f"--source-config={root}/configs/source.yaml", OCR_DATA_ROOT=root
    )
    cluster.run("ocr-data", "build-view", root / "configs/view_sft.yaml", OCR_DATA_ROOT=root)
    flags = dict.fromkeys(("model_path", "train_files", "val_files", "ckpts_dir"), copy) | {
        "device": "cpu",
        "nnodes": 2,
    }
    order = JobSpec(
        id="job",
        method="grpo",
        settings=resolve_run("grpo", flags=flags).model_dump(mode="json"),
        syncs=[{"view": f"{root}/views/sample_sft", "to": str(copy)}],
        start_timeout_seconds=180,
        ray_port=free_port(),
    )
    trained = []
    monkeypatch.setattr(node_job, "train", trained.append)
    for name, value in (cluster.environment | {"RAY_AUTH_TOKEN": "one-job", "OCR_TRAIN_JOB": order.as_text()}).items():
        monkeypatch.setenv(name, value)
    cluster.nodes.append(worker := subprocess.Popen([SCRIPTS / "ocr-train", "cluster", "run", "--node-rank=1"]))

    node_job.run_on_node(order, rank=0, head_host="127.0.0.1")

    assert [run.ray_address for run in trained] == [f"127.0.0.1:{order.ray_port}"]
    assert View.open(copy).manifest.fingerprint == View.open(root / "views/sample_sft").manifest.fingerprint
    assert worker.wait(120) == 0
