"""What the cluster commands decide before Ray is involved."""

import shlex
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from ocr_schema import ConfigError, OcrError
from ocr_train import plan_launch, resolve_run
from ocr_train.cluster import node_job
from ocr_train.cluster.job_spec import JobSpec
from ocr_train.cluster.node_job import prepare_node
from ocr_train.cluster.start import RayNode
from ocr_train.launch.ray_environment import client_variables, ensure_token
from ocr_train.launch.ray_nodes import describe_missing, wait_for_head


def node(number, *, alive=True, **resources):
    names = {"NodeManagerHostname": f"n{number}.site", "NodeManagerAddress": f"10.0.0.{number}"}
    return names | {"Alive": alive, "Resources": resources}


def order(**fields):
    defaults = {"id": "job-1", "method": "sft", "settings": {}, "start_timeout_seconds": 1, "ray_port": 1}
    return JobSpec(**defaults | fields)


def test_each_kind_of_missing_node_is_named():
    node_list = [
        node(1, alive=False),
        node(1, NPU=8.0),
        node(2, GPU=8.0),
        node(3, NPU=4.0),
        node(4, alive=False, NPU=8.0),
    ]
    hosts = ["n1", "10.0.0.2", "n3.site", "n4", "n5"]
    flags = {"model_path": "m", "train_files": "t", "val_files": "v", "ckpts_dir": "c", "devices_per_node": 8}
    on_one, on_five = (resolve_run("grpo", flags=flags | {"device": "npu", "nnodes": count}) for count in (1, 5))

    assert describe_missing(on_one, node_list, hosts) is None
    assert describe_missing(on_five, node_list, hosts) == (
        "1 of 5 nodes offer 8 NPU. Ready: n1.site (10.0.0.1). "
        "Too few devices: n2.site (10.0.0.2) has 0, n3.site (10.0.0.3) has 4. "
        "Dead: n4.site (10.0.0.4). Never joined: n5."
    )


def test_a_head_that_is_absent_or_misspelt_is_explained():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(OcrError, match=r"No Ray head answered at 127\.0\.0\.1"):
            wait_for_head(f"127.0.0.1:{closed.getsockname()[1]}", timeout_seconds=0)
    with pytest.raises(ConfigError, match="Write host:port"):
        wait_for_head("127.0.0.1:ray", timeout_seconds=0)


def test_rays_own_parser_reads_the_npu_resource_and_a_loopback_dashboard():
    start = pytest.importorskip("ray.scripts.scripts", reason="needs the cpu extra").start

    def parsed(**fields):
        command = RayNode(**fields).command
        return start.make_context("start", list(command[command.index("start") + 1 :])).params

    head, worker = parsed(), parsed(head_address="10.0.0.1", device="cuda", devices=4)

    assert (head["head"], head["resources"], head["dashboard_host"]) == (True, '{"NPU": 8}', "127.0.0.1")
    assert (worker["head"], worker["address"], worker["num_gpus"]) == (False, "10.0.0.1:6379", 4)
    assert parsed(dashboard_host=None)["include_dashboard"] is False


def test_only_a_head_creates_a_token_and_never_replaces_one(tmp_path):
    environment = {"RAY_AUTH_TOKEN_PATH": str(file := tmp_path / "ray" / "token")}
    assert client_variables(environment) == {}
    with pytest.raises(ConfigError, match="Copy the head's"):
        ensure_token(create=False, environment=environment)

    ensure_token(create=True, environment=environment)
    token = file.read_text()
    ensure_token(create=True, environment=environment)

    assert (file.read_text(), len(token)) == (token, 64)
    assert client_variables(environment) == environment | {"RAY_AUTH_MODE": "token"}


def test_a_node_without_a_secret_stops_and_tells_slack(monkeypatch):
    monkeypatch.setattr(node_job, "post_to_slack", (posted := []).append)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    with pytest.raises(ConfigError, match="needs the secret HF_TOKEN"):
        prepare_node(order(secrets=["HF_TOKEN"]))
    (message,) = posted
    assert message.startswith("SFT job job-1 failed on")


def test_grpo_on_one_node_starts_a_ray_of_its_own_whatever_the_shell_says(monkeypatch):
    paths = dict.fromkeys(("model_path", "train_files", "val_files", "ckpts_dir"), "/none")
    job = order(method="grpo", settings=resolve_run("grpo", flags=paths).model_dump(mode="json"))
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    monkeypatch.setattr(node_job, "train", (trained := []).append)

    node_job.run_on_node(job, rank=0, head_host="127.0.0.1")

    assert "++ray_kwargs.ray_init.address=local" in plan_launch(*trained).overrides


def test_an_order_from_a_later_release_is_refused():
    with pytest.raises(ConfigError, match="of the same release"):
        JobSpec.from_text(order().as_text().replace('"format_version": 1', '"format_version": 2'))


def test_nodes_that_share_a_disk_sync_once_a_job_and_again_after_a_failure(tmp_path, monkeypatch):
    calls, folder = tmp_path / "calls", tmp_path / "it's a $copy" / "view"
    (program := tmp_path / "ocr-data").write_text(
        f'#!/bin/sh\necho "$3" >> {shlex.quote(str(calls))}\n'
        'mkdir -p "$4" && touch "$4/manifest.json" && sleep 0.1 && test "$3" != gone\n'
    )
    program.chmod(0o755)
    monkeypatch.setattr(node_job, "path_with_our_commands", lambda: str(tmp_path))

    with pytest.raises(OcrError, match="Copying gone to"):
        prepare_node(order(syncs=[{"view": "gone", "to": str(folder)}]))
    for job in ("job-1", "job-2"):
        with ThreadPoolExecutor(3) as nodes:
            list(nodes.map(prepare_node, [order(id=job, syncs=[{"view": job, "to": str(folder)}])] * 3))

    assert calls.read_text().split() == ["gone", "job-1", "job-2"]
