"""Each scheduler's spec before its own validator, with names and paths that a shell would mangle."""

import copy
import getpass
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ocr_schema import ConfigError, OcrError
from ocr_train import resolve_run
from ocr_train.checks.machine import check_machine
from ocr_train.cluster import image
from ocr_train.cluster.job import JobSettings
from ocr_train.cluster.job_spec import JobSpec
from ocr_train.cluster.submission import plan_submission, submit_job

AWKWARD = """it's "$NOTE" $(id) `id` \\ #1 %j 页"""
IMAGE = "registry.example/team/ocr:1"
COMMON = {"name": AWKWARD, "preemptible": True, "syncs": [{"view": f"s3://views/{AWKWARD}", "to": f"/{AWKWARD}"}]}
QUEUED = COMMON | {"priority": "high", "queue": "main", "time_limit_hours": 1.5, "env": {"NOTE": AWKWARD}}
CONTAINED = QUEUED | {
    "image": IMAGE,
    "shared_memory_gib": 16,
    "cpus_per_node": 96,
    "memory_gib": 900,
    "namespace": "team",
    "secrets": {"WANDB_API_KEY": "wandb", "RAY_AUTH_TOKEN": "ray-token"},
}

each_method = pytest.mark.parametrize("method", ["sft", "grpo", "dpo"])


def make_run(method="grpo", overrides=(), **flags):
    paths = dict.fromkeys(("model_path", "train_files", "val_files", "ckpts_dir"), f"/{AWKWARD}")
    flags = paths | {"allow": ["disk"], "nnodes": 2, "batch_size": 96, "mini_batch_size": 96} | flags
    if method != "grpo":
        del flags["mini_batch_size"]
    return resolve_run(method, environment={}, flags=flags, overrides=overrides)


def plan(run, scheduler, **settings):
    return plan_submission(run, scheduler, settings=JobSettings.load(None, flags=settings))


def assert_carries(text, run):
    order = JobSpec.from_text(text)
    assert order.run().model_dump() == run.model_dump()
    assert [sync.model_dump() for sync in order.syncs] == COMMON["syncs"]


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Put a shell script first on PATH. Without a body, it records its arguments and its input."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(name, body='printf "%s\\n" "$@" >> "$0.arguments"; cat >> "$0.input"; echo queued'):
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)
        return folder / name

    return install


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """Slurm's controller alone, which takes jobs and has no nodes to run them on."""
    if not (daemon := shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin")) or not shutil.which("sbatch"):
        pytest.skip("needs Slurm: apt-get install slurmctld slurm-client")
    folder = tmp_path_factory.mktemp("slurm")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    (folder / "slurm.conf").write_text(
        f"ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={port}\nSlurmUser={getpass.getuser()}\n"
        "AuthType=auth/none\nCredType=cred/none\nCommunicationParameters=NoCtldInAddrAny\nGresTypes=gpu,npu\n"
        f"SelectType=select/cons_tres\nStateSaveLocation={folder}\nSlurmctldPidFile={folder}/pid\n"
        "NodeName=DEFAULT CPUs=8 Gres=gpu:8,npu:8\nNodeName=one NodeAddr=127.0.0.1 Port=1\n"
        "NodeName=two NodeAddr=127.0.0.1 Port=2\nPartitionName=main Nodes=ALL Default=YES\n"
    )
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        with subprocess.Popen([daemon, "-D", "-i"], stdout=log, stderr=log) as controller:
            try:
                while "Running as primary" not in (folder / "log").read_text():
                    assert controller.poll() is None, (folder / "log").read_text()
                    time.sleep(0.1)
                yield
            finally:
                controller.terminate()


@pytest.mark.integration
@each_method
def test_slurm_queues_the_job_as_it_was_meant(slurm, method, monkeypatch):
    for name, value in {"ACCOUNT": "site", "PARTITION": "site", "TIMELIMIT": "5", "NO_REQUEUE": "1"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    submission = plan(make_run(method), "slurm", **QUEUED, account="ocr")

    number = submit_job(submission)

    job = subprocess.check_output(["scontrol", "show", "job", number], text=True)
    assert f"JobName={AWKWARD}\n" in job
    for fact in ("NumNodes=2", "Requeue=1", "TimeLimit=01:30:00", "Partition=main", "Account=ocr", "npu:8"):
        assert fact in job
    assert subprocess.check_output(["scontrol", "write", "batch_script", number, "-"], text=True) == submission.spec


@pytest.mark.integration
def test_the_script_alone_gives_the_same_job(slurm):
    script = plan(make_run(), "slurm", **QUEUED).spec
    number = subprocess.check_output(["sbatch", "--parsable"], input=script, text=True).strip()

    job = subprocess.check_output(["scontrol", "show", "job", number], text=True)
    assert all(fact in job for fact in (f"JobName={AWKWARD}\n", "NumNodes=2", "TimeLimit=01:30:00", "npu:8"))
    asks_if_preempted = re.search(r"\$\((squeue .*)\) ==", script)[1]
    answer = subprocess.check_output(["bash", "-c", asks_if_preempted], env=os.environ | {"SLURM_JOB_ID": number})
    assert answer.strip() == b"N/A"


@pytest.mark.integration
def test_a_job_that_slurm_refuses_is_an_error(slurm, capfd):
    with pytest.raises(OcrError, match="`sbatch` did not submit"):
        submit_job(plan(make_run(), "slurm", device_resource="tpu"))
    assert "Invalid generic resource" in capfd.readouterr().err


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
@each_method
@pytest.mark.parametrize("more", [{}, {"image": IMAGE, "mounts": ["/it's/$x:/data"], "cpus_per_node": 4}])
def test_shellcheck_passes_the_batch_script(method, more):
    script = plan(make_run(method), "slurm", **QUEUED, **more).spec
    result = subprocess.run(["shellcheck", "-"], input=script, text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout


@each_method
def test_the_batch_script_hands_each_node_its_rank_and_the_run(commands, method):
    commands("scontrol", "printf 'one\\ntwo\\n'")
    srun = commands(
        "srun",
        'while [[ $1 == --* ]]; do echo "$1" >> "$0.options"; shift; done; for n in 0 1; do SLURM_NODEID=$n "$@"; done',
    )
    report = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    commands("ocr-train", f'exec {shlex.join([sys.executable, "-c", report])} "$@"')
    script = plan(run := make_run(method), "slurm", **QUEUED, image=IMAGE, mounts=["/it's/$x:/data"]).spec

    environment = {"PATH": os.environ["PATH"], "SLURM_JOB_NODELIST": "one,two"}
    nodes = list(map(json.loads, subprocess.check_output(["bash", "-c", script], env=environment).splitlines()))

    assert [words for words, _ in nodes] == [["cluster", "run", "--node-rank", n, "--head-host", "one"] for n in "01"]
    options = srun.with_suffix(".options").read_text().splitlines()
    assert {"--container-image=registry.example#team/ocr:1", "--container-mounts=/it's/$x:/data"} <= set(options)
    for _, variables in nodes:
        assert (variables["NOTE"], variables["OCR_NODE_HOSTS"]) == (AWKWARD, "one,two")
        assert_carries(variables["OCR_TRAIN_JOB"], run)
    if method == "grpo":
        (token,) = {variables["RAY_AUTH_TOKEN"] for _, variables in nodes}
        assert len(token) == 64
        assert token not in script


@pytest.mark.parametrize(("preempted_at", "requeued"), [("2026-01-01T00:00:00", True), ("N/A", False)])
def test_only_a_job_that_ends_in_its_grace_time_requeues_itself(commands, preempted_at, requeued):
    scontrol = commands("scontrol", 'echo "$@" >> "$0.calls"')
    commands("srun", "exit 143")
    commands("squeue", f"echo {preempted_at}")
    script = plan(make_run(), "slurm", preemptible=True).spec

    environment = {"PATH": os.environ["PATH"], "SLURM_JOB_NODELIST": "one", "SLURM_JOB_ID": "7"}
    assert subprocess.run(["bash", "-c", script], env=environment, check=False).returncode == 143
    assert ("requeue 7" in scontrol.with_suffix(".calls").read_text()) == requeued


@pytest.fixture(scope="module")
def rayjob_validator():
    jsonschema = pytest.importorskip("jsonschema")
    if not (crd := os.environ.get("OCR_KUBERAY_CRD")):
        pytest.skip("set OCR_KUBERAY_CRD to KubeRay's ray-operator/config/crd/bases/ray.io_rayjobs.yaml")

    def closed(schema):
        """Refuse unknown keys, as kubectl does."""
        if not isinstance(schema, dict):
            return schema
        inner = {name: closed(value) for name, value in schema.items()}
        return (
            inner | {"additionalProperties": False}
            if schema.get("type") == "object" and "properties" in schema
            else inner
        )

    (current,) = (
        one for one in yaml.load(Path(crd).read_bytes(), yaml.CSafeLoader)["spec"]["versions"] if one["name"] == "v1"
    )
    return jsonschema.Draft4Validator(closed(current["schema"]["openAPIV3Schema"]))


def rayjob(run):
    return json.loads(plan(run, "kuberay", **CONTAINED, mounts=[f"/{AWKWARD}", "pvc://models:/models"]).spec)


@each_method
@pytest.mark.parametrize(("device", "nodes"), [("npu", 3), ("cuda", 1)])
def test_kuberays_schema_takes_the_job(rayjob_validator, method, device, nodes):
    job = rayjob(make_run(method, device=device, nnodes=nodes))
    rayjob_validator.validate(job)

    job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["priorityClass"] = "high"
    assert not rayjob_validator.is_valid(job)


def test_every_kuberay_pod_gets_its_devices_mounts_and_variables():
    spec = rayjob(run := make_run(nnodes=3))["spec"]

    head, (workers,) = spec["rayClusterSpec"]["headGroupSpec"], spec["rayClusterSpec"]["workerGroupSpecs"]
    assert (workers["replicas"], spec["backoffLimit"], spec["activeDeadlineSeconds"]) == (2, 10, 5400)
    for group in (head, workers):
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        assert json.loads(*shlex.split(group["rayStartParams"]["resources"])) == {"NPU": 8}
        assert container["resources"]["limits"] == {"huawei.com/Ascend910": 8, "cpu": 96, "memory": "900Gi"}
        assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/dev/shm", f"/{AWKWARD}", "/models"]
        assert (pod["volumes"][0]["emptyDir"]["sizeLimit"], pod["priorityClassName"]) == ("16Gi", "high")
        variables = {entry["name"]: entry.get("value") or entry["valueFrom"] for entry in container["env"]}
        assert variables["NOTE"] == AWKWARD.replace("$", "$$")
        assert variables["WANDB_API_KEY"] == {"secretKeyRef": {"name": "wandb", "key": "WANDB_API_KEY"}}
        assert_carries(variables["OCR_TRAIN_JOB"], run)


@each_method
@pytest.mark.parametrize("nodes", [1, 3])
def test_beakers_sdk_keeps_every_key_of_the_experiment(method, nodes):
    beaker = pytest.importorskip("beaker", reason="needs beaker-py")
    run = make_run(method, device="cuda", nnodes=nodes)
    spec = json.loads(plan(run, "beaker", **CONTAINED, account="ocr", mounts=[f"/{AWKWARD}", "weka://w:/w"]).spec)

    parsed = beaker.BeakerExperimentSpec.from_json(copy.deepcopy(spec))

    # The SDK drops a key that it does not know, and gives durations back in nanoseconds.
    (task,) = spec["tasks"]
    task["timeout"], task["context"]["minRuntime"] = 5400 * 10**9, 0
    task |= {"synchronizedStartTimeout": 3600 * 10**9} if nodes > 1 else {}
    for mount in parsed.tasks[0].datasets:  # it leaves these unparsed
        mount.source = beaker.BeakerDataSource.from_json(mount.source)
    assert parsed.to_json() == spec
    variables = {variable.name: variable.value or variable.secret for variable in parsed.tasks[0].env_vars}
    assert (variables["NOTE"], variables["WANDB_API_KEY"], parsed.tasks[0].replicas or 1) == (AWKWARD, "wandb", nodes)
    assert_carries(variables["OCR_TRAIN_JOB"], run)


def test_a_beaker_replica_learns_its_rank_and_its_leader(commands):
    program = commands("ocr-train")
    (task,) = json.loads(plan(make_run(device="cuda"), "beaker", **CONTAINED).spec)["tasks"]

    replica = {"BEAKER_REPLICA_RANK": "1", "BEAKER_LEADER_REPLICA_HOSTNAME": "leader"}
    subprocess.run(task["command"], env=os.environ | replica, stdin=subprocess.DEVNULL, check=True)

    assert program.with_suffix(".arguments").read_text() == "cluster\nrun\n--node-rank\n1\n--head-host\nleader\n"


@each_method
def test_ray_takes_the_runtime_environment(method):
    runtime_env = pytest.importorskip("ray.runtime_env", reason="needs the cpu extra")
    spec = json.loads(plan(run := make_run(method), "ray", **COMMON).spec)

    variables = runtime_env.RuntimeEnv(**spec).env_vars()

    assert_carries(os.path.expandvars(variables["OCR_TRAIN_JOB"]), run)


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1).filter(lambda text: "${" not in text))
def test_any_run_name_gives_a_valid_id_and_reaches_the_nodes(text):
    run = make_run(run_name=f"{text}.")
    submission = plan(run, "kuberay", image=IMAGE)

    assert re.fullmatch(r"[a-z][a-z0-9-]{0,45}[a-z0-9]", submission.id)
    pod = json.loads(submission.spec)["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    assert JobSpec.from_text(pod["containers"][0]["env"][-1]["value"]).run().run_name == run.run_name
    assert plan(run, "slurm").spec.splitlines()[2] == "#SBATCH --nodes=2"


@pytest.mark.parametrize(
    ("scheduler", "run", "settings", "message"),
    [
        ("ray", {}, {"priority": "high", "mounts": ["/a"]}, "ray does not support --priority, --mount"),
        ("ray", {}, {"env": {"NOTE": "$HOME"}}, r"expand the \$ in NOTE"),
        ("ray", {}, {"address": "head:6379"}, "not a Ray dashboard"),
        ("slurm", {}, {"mounts": ["/a"]}, "Without --image"),
        ("slurm", {}, {"image": IMAGE, "mounts": ["/a,b:/c"]}, "Pyxis cannot mount '/a,b'"),
        ("slurm", {}, {"mounts": ["/a:/b:ro"]}, "--mount: write SOURCE:TARGET"),
        ("slurm", {}, {"mounts": ["data:/b"]}, "--mount: write SOURCE:/folder"),
        ("slurm", {}, {"queue": "a\n#SBATCH --hold"}, "queue: .* line break"),
        ("slurm", {}, {"env": {"A;B": "1"}}, "not the name of a variable"),
        ("slurm", {}, {"env": {"HF_TOKEN": "1"}}, "Use --secret HF_TOKEN"),
        ("slurm", {}, {"secrets": {"SLACK_WEBHOOK_URL": "https://hooks.example/1"}}, "is given its value"),
        ("slurm", {}, {"syncs": [{"view": "a", "to": "copy"}]}, "absolute path"),
        ("slurm", {"overrides": ["trainer.resume_mode=disable"]}, {"preemptible": True}, "must resume"),
        ("slurm", {"save_every_steps": -1}, {"preemptible": True}, "Set `save_every_steps`"),
        ("slurm", {"train_files": ["/" + "a" * 200] * 1000}, {}, "not file by file"),
        ("slurm", {"method": "sft", "batch_size": 17}, {}, r"\[batches\].*17"),
        ("slurm", {}, {"max_restarts": 3}, "slurm does not support `max_restarts`"),
        ("slurm", {"precision": "fp32"}, {}, r"\[combination\] `precision: fp32` is for a CPU"),
        ("kuberay", {"allow": None}, {"image": IMAGE, "mounts": ["/it"]}, "is under no mount"),
        (
            "kuberay",
            {"allow": None, "ckpts_dir": "/runs/a", "export_dir": "/models/a"},
            {"image": IMAGE, "mounts": ["/runs"]},
            "--export-dir /models/a is under no mount",
        ),
        ("kuberay", {}, {}, "needs an image"),
        ("kuberay", {}, {"image": IMAGE, "mounts": ["weka://a:/a"]}, "cannot mount weka://a"),
        ("kuberay", {}, {"image": IMAGE, "secrets": {"HF_TOKEN": "HF_TOKEN"}}, "name of a Kubernetes secret"),
        ("beaker", {}, {"image": IMAGE}, "only NVIDIA"),
        ("beaker", {"device": "cuda"}, {"image": IMAGE, "priority": "hihg"}, "Did you mean 'high'"),
        ("beaker", {"device": "cuda"}, {"image": IMAGE}, "RAY_AUTH_TOKEN in --secret"),
    ],
)
def test_what_a_scheduler_cannot_do_is_refused(scheduler, run, settings, message):
    with pytest.raises(ConfigError, match=message):
        plan(make_run(**run), scheduler, **settings)


@pytest.mark.parametrize("scheduler", ["ray", "slurm", "kuberay", "beaker"])
def test_no_spec_holds_the_value_of_a_secret(scheduler, monkeypatch):
    for name in CONTAINED["secrets"]:
        monkeypatch.setenv(name, "hunter2")
    more = {} if scheduler == "ray" else {"image": IMAGE}
    submission = plan(make_run(device="cuda"), scheduler, secrets=CONTAINED["secrets"], **more)
    assert "WANDB_API_KEY" in submission.spec
    assert "hunter2" not in repr(submission)


def test_a_number_in_a_job_file_is_not_respelt(tmp_path):
    (file := tmp_path / "job.yaml").write_text("name: a\u00a0b\naccount: 0012\n", encoding="utf-8")
    with pytest.raises(ConfigError, match=r"^[^\n]*line 2: account: .* Put it in quotes\.$"):
        JobSettings.load(file)


def test_checkpoints_under_a_mount_pass_and_slurm_only_warns_of_others(caplog):
    plan(make_run(allow=None, ckpts_dir="/runs/a"), "kuberay", image=IMAGE, mounts=["pvc://runs:/runs"])
    assert not caplog.text
    plan(make_run(allow=None), "slurm", image=IMAGE)
    assert "is under no mount" in caplog.text


def test_what_only_this_machine_lacks_does_not_stop_a_job(monkeypatch):
    monkeypatch.setattr("ocr_train.checks.machine.diagnose", lambda _: SimpleNamespace(hardware="8 x 910B"))
    monkeypatch.setattr("ocr_train.checks.machine.find_spec", lambda _: None)
    run = make_run("sft", device="cuda", optimizer="adamw_8bit", entry_point="/on/the/nodes.py")
    assert {finding.check for finding in check_machine(run) if finding.level == "error"} == {"combination", "files"}
    assert "/on/the/nodes.py" in plan(run, "kuberay", image=IMAGE).spec


def test_a_misspelt_hydra_key_does_not_reach_the_queue():
    if not find_spec("verl"):
        pytest.skip("needs the cpu extra")
    with pytest.raises(ConfigError, match=r"VERL has no key trainer\.balance_bach"):
        plan(make_run(overrides=["trainer.balance_bach=false"]), "slurm")


def test_a_secret_that_the_shell_lacks_does_not_reach_slurms_queue(commands, monkeypatch):
    commands("sbatch")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    with pytest.raises(ConfigError, match="lacks HF_TOKEN"):
        submit_job(plan(make_run(), "slurm", secrets={"HF_TOKEN": "HF_TOKEN"}))


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Stand in for the toolkit's checkout, and return its commit."""
    (folder := tmp_path / "it's a $checkout" / "containers").mkdir(parents=True)
    (folder / "ascend.Dockerfile").write_text("FROM committed")
    git = ["git", "-C", folder.parent, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ("init -q", "add .", "commit -qm first"):
        subprocess.run([*git, *words.split()], check=True)
    (folder / "ascend.Dockerfile").write_text("FROM edited")
    monkeypatch.setattr(image, "__file__", str(folder / "image.py"))
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)[:12]


def test_the_image_is_built_from_its_commit_and_pushed_before_the_job(checkout, commands, caplog):
    docker, kubectl = commands("docker"), commands("kubectl")
    submission = plan(make_run(), "kuberay", image="localhost:5000/ocr")

    assert submit_job(submission) == "queued"

    tag = f"localhost:5000/ocr:{version('ocr-train')}-{checkout}-npu"
    calls = docker.with_suffix(".arguments").read_text().split()
    assert calls == ["build", "--file=containers/ascend.Dockerfile", f"--tag={tag}", "-", "push", tag]
    assert b"FROM committed" in docker.with_suffix(".input").read_bytes()
    assert "uncommitted changes" in caplog.text
    assert kubectl.with_suffix(".input").read_text() == submission.spec
    assert tag in submission.spec


def test_a_failed_build_submits_nothing_and_can_be_skipped(checkout, commands):
    kubectl = commands("kubectl")
    commands("docker", "exit 1")
    with pytest.raises(OcrError, match="--skip-build"):
        submit_job(plan(make_run(), "kuberay", image="team/ocr"))
    assert not kubectl.with_suffix(".input").exists()

    submit_job(plan(make_run(), "kuberay", image="team/ocr", skip_build=True))
    assert checkout in kubectl.with_suffix(".input").read_text()


def test_the_command_adds_its_flags_to_the_job_file_and_a_dry_run_sends_nothing(tmp_path, commands):
    sbatch = commands("sbatch")
    (tmp_path / "job.yaml").write_text("queue: slow\npreemptible: true\nenv: {THREADS: '8'}\n")
    words = "submit sft --to slurm --job job.yaml --queue fast --env A=b=c --env EMPTY= --secret HF_TOKEN --nnodes 3"
    command = [Path(sysconfig.get_path("scripts"), "ocr-train"), *words.split(), "--sync", "s3://v", "/v", "--dry-run"]
    paths = {"MODEL_PATH": "/m", "TRAIN_FILE": "/v/train", "CKPTS_DIR": "/c", "TRAIN_BATCH_SIZE": "96"}

    lines = subprocess.check_output(command, env=os.environ | paths, cwd=tmp_path, text=True).splitlines()

    assert {"#SBATCH --partition=fast", "#SBATCH --requeue", "#SBATCH --nodes=3"} <= set(lines)
    assert {"export THREADS=8", "export A=b=c", "export EMPTY=''"} <= set(lines)
    assert not sbatch.with_suffix(".input").exists()
