"""What would keep a run from starting on an accelerator, as far as a CPU can show it."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from ocr_train import JobSettings, RunRecord, check_run, diagnose, plan_launch, plan_submission, resolve_run
from ocr_train.checks import machine
from ocr_train.checks.hydra_keys import check_overrides, compose_config, validate_with_verl
from ocr_train.checks.resume import check_resume
from ocr_train.launch.recording import record_of

CONTAINERS = Path(__file__).parents[3] / "containers"
FILES = {"MODEL_PATH": "/model", "TRAIN_FILE": "/train", "VAL_FILE": "/val", "CKPTS_DIR": "/ckpts"}
VISIBLE, NOSET = "ASCEND_RT_VISIBLE_DEVICES", "RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES"

needs_verl = pytest.mark.skipif(not find_spec("verl"), reason="needs the cpu extra")
needs_no_vllm = pytest.mark.skipif(bool(find_spec("vllm")), reason="vLLM is installed")


def make_run(method="grpo", device="npu", overrides=(), **variables):
    return resolve_run(method, environment=FILES | variables, flags={"device": device}, overrides=overrides)


def composed(run):
    return compose_config(plan_launch(run, environment={}))[0]


def said(findings, level):
    return "\n".join(finding.message for finding in findings if finding.level == level)


@pytest.fixture
def on_a_node(monkeypatch):
    monkeypatch.setattr(machine, "diagnose", lambda _: SimpleNamespace(hardware="8 devices"))


@needs_verl
@pytest.mark.parametrize("device", ["npu", "cuda"])
def test_vllm_is_sized_for_a_prompt_and_its_response_and_no_video(device):
    rollout = composed(make_run(device=device, MAX_PROMPT_LENGTH="3000")).actor_rollout_ref.rollout
    assert (rollout.max_model_len, rollout.engine_kwargs.vllm.limit_mm_per_prompt) == (3000 + 4096, {"video": 0})


@needs_verl
def test_a_users_own_sizes_for_vllm_and_validation_still_count():
    key = "actor_rollout_ref.rollout"
    own = [f"{key}.max_model_len=9000", f"+{key}.engine_kwargs.vllm.limit_mm_per_prompt={{image:2}}"]
    config = composed(make_run(overrides=[*own, "data.val_batch_size=7"]))
    rollout = config.actor_rollout_ref.rollout
    assert (rollout.max_model_len, config.data.val_batch_size) == (9000, 7)
    assert rollout.engine_kwargs.vllm.limit_mm_per_prompt == {"image": 2, "video": 0}


@needs_verl
def test_validation_holds_no_more_rollouts_than_a_step(monkeypatch):
    from verl.trainer.ppo.v1 import trainer_base

    monkeypatch.setattr(trainer_base, "create_rl_dataset", lambda *_, **__: [{"index": row} for row in range(5000)])
    trainer = SimpleNamespace(config=composed(make_run(DATA_NUM_WORKERS="0")), tokenizer=None, processor=None)
    trainer.trainer_mode, trainer.parameter_sync_step = "sync", 1
    trainer_base.PPOTrainer._init_dataloader(trainer)
    sizes = [len(batch["index"]) for batch in trainer.val_dataloader]
    assert (max(sizes), sum(sizes)) == (128 * 4, 5000)


def instructions(name):
    lines = (CONTAINERS / f"{name}.Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [tuple(line.split(" ", 1)) for line in lines if line and not line.startswith("#")]


def test_no_ascend_job_starts_in_the_root_folder():
    def spec(scheduler):
        settings = JobSettings(image="registry.example/own:1", mounts=["/ckpts"])
        return plan_submission(make_run(NNODES="2"), scheduler, settings=settings).spec

    cluster = json.loads(spec("kuberay"))["spec"]["rayClusterSpec"]
    pods = [group["template"]["spec"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    assert [pod["containers"][0].get("workingDir") for pod in pods] == ["/opt"] * 2
    assert "--container-workdir=/opt " in spec("slurm")
    assert ("WORKDIR", "/opt") in instructions("ascend")


def test_a_folder_that_hides_an_editable_install_is_named(tmp_path, monkeypatch, on_a_node):
    if find_spec("vllm"):
        pytest.skip("vLLM is installed")
    # As pip leaves it: the checkout is not on the path, and a finder that comes last knows of it.
    (tmp_path / "vllm/vllm").mkdir(parents=True)
    (tmp_path / "vllm/vllm/__init__.py").write_text("__version__ = '0.23.0'")
    (tmp_path / "site/vllm-0.23.0.dist-info").mkdir(parents=True)
    (tmp_path / "site/vllm-0.23.0.dist-info/METADATA").write_text("Name: vllm\nVersion: 0.23.0\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    code = (
        "import sys, importlib.machinery as m, types; sys.meta_path.append(types.SimpleNamespace("
        f"find_spec=lambda name, *_: m.PathFinder.find_spec(name, [{str(tmp_path / 'vllm')!r}])))\n"
        "from vllm import __version__"
    )
    for folder, is_hidden in ((tmp_path, True), (tmp_path / "site", False)):
        monkeypatch.chdir(folder)
        assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == is_hidden
        assert ("for the package vllm" in said(machine.check_machine(make_run()), "error")) == is_hidden


def build(name, tmp_path, installed):
    """Run a container file's commands with a pip that keeps a list and, like pip, puts torch's own NCCL back."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "ocr/packages").mkdir(parents=True)
    (packages := tmp_path / "installed").write_text("".join(f"{line}\n" for line in installed))
    scripts = {
        "pip": """case "$1 $*" in
            list*) cat "$PACKAGES" ;;
            show*) echo "Version: 0.23.0" ;;
            uninstall*) sed -i "/^${*: -1}==/d" "$PACKAGES" ;;
            *--no-deps*) sed -i '/^nvidia-\\(nccl\\|cudnn\\)-cu/d' "$PACKAGES"; cat "${*: -1}" >> "$PACKAGES" ;;
            *) sed -i 's/^\\(nvidia-\\(nccl\\|cudnn\\)-cu13\\)==.*/\\1==0/' "$PACKAGES" ;;
        esac""",
        "python": 'echo "$2" >> "$PACKAGES.imported"',
        "ocr-train": "",
    }
    for program, body in scripts.items():
        (tmp_path / "bin" / program).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / "bin" / program).chmod(0o755)
    variables = {"PATH": f"{tmp_path}/bin:{os.defpath}", "PACKAGES": str(packages), "VLLM_ASCEND_VERSION": "0.23"}
    for command in (text for word, text in instructions(name) if word == "RUN"):
        subprocess.run(command.replace("/opt", shlex.quote(str(tmp_path))), shell=True, env=variables, check=True)
    imported = tmp_path / "installed.imported"
    return set(packages.read_text().split()), imported.read_text() if imported.exists() else ""


def test_the_ascend_image_loses_what_breaks_verls_engines_and_tries_them(tmp_path):
    packages, imported = build("ascend", tmp_path, ["torch==2.10.0", "nvidia-resiliency-ext==0.4.1"])
    assert packages == {"torch==2.10.0"}
    assert "import verl.workers.engine" in imported


def test_the_cuda_image_keeps_the_bases_nccl_and_cudnn(tmp_path):
    base = ["torch==2.11.0", "nvidia-nccl-cu13==2.29.7", "nvidia-cudnn-cu13==9.20.0.48", "nvidia-cudnn-frontend==1.18"]
    packages, imported = build("cuda", tmp_path, base)
    assert packages == set(base)
    # torch asks for exactly its own, so with these as constraints pip would find no solution.
    assert "nvidia" not in (tmp_path / "ocr/constraints.txt").read_text()
    assert "import verl.workers.engine" in imported


@pytest.mark.parametrize(
    ("megatron", "resiliency", "warns"),
    [("0.18.0", "0.4.1", True), ("0.18.0", "0.6.0", False), ("0.16.1", "0.4.1", False)],
)
def test_a_package_that_keeps_megatron_from_importing_is_named(tmp_path, monkeypatch, megatron, resiliency, warns):
    for name, version in {"megatron_core": megatron, "nvidia_resiliency_ext": resiliency}.items():
        (tmp_path / f"{name}-{version}.dist-info").mkdir()
        (tmp_path / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    for text in (" ".join(diagnose("npu").warnings), said(machine.check_machine(make_run("sft")), "warning")):
        assert ("pip uninstall nvidia-resiliency-ext" in text) == warns


@pytest.mark.parametrize("is_mounted", [False, True])
def test_grpo_on_an_npu_needs_npu_smi(tmp_path, monkeypatch, on_a_node, is_mounted):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "npu-smi").touch(0o755 if is_mounted else 0o644)
    assert ("npu-smi" in " ".join(diagnose("npu").warnings)) != is_mounted
    assert ("npu-smi" in said(machine.check_machine(make_run()), "error")) != is_mounted
    assert "npu-smi" not in said(machine.check_machine(make_run("sft")), "error")


@needs_verl
@pytest.mark.parametrize("visible", ["0,1,2,3", "4,5,6,7", "0,2", "1,0"])
def test_each_worker_gets_the_npu_that_ray_gave_it(monkeypatch, visible):
    from ray._private.accelerators.npu import NPUAcceleratorManager
    from verl.single_controller.base import worker

    added = plan_launch(make_run(), environment={VISIBLE: visible}).environment
    monkeypatch.setattr(worker, "get_resource_name", lambda: "NPU")
    for number in visible.split(","):
        context, chosen = SimpleNamespace(get_accelerator_ids=lambda number=number: {"NPU": [number]}), [0]
        monkeypatch.setattr(worker.ray, "get_runtime_context", lambda context=context: context)
        monkeypatch.setattr(worker, "get_torch_device", lambda chosen=chosen: SimpleNamespace(set_device=chosen.append))
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {VISIBLE: visible, "LOCAL_RANK": "0", **added}.items():
                patch.setenv(name, value)
            NPUAcceleratorManager.set_current_process_visible_accelerator_ids([number])
            worker.Worker._setup_env_cuda_visible_devices(None)
            assert os.environ[VISIBLE].split(",")[chosen[-1]] == number


def test_a_shell_that_brings_that_fault_back_is_refused(monkeypatch, on_a_node):
    monkeypatch.setenv(VISIBLE, "4,5,6,7")
    monkeypatch.setenv(NOSET, "1")
    assert f"Unset {NOSET}" in said(machine.check_machine(make_run()), "error")


@pytest.mark.skipif(bool(find_spec("megatron")), reason="Megatron is installed")
@pytest.mark.parametrize("method", ["sft", "grpo"])
def test_megatron_without_its_bridge_is_refused_on_a_node_and_named_elsewhere(method, request):
    run = make_run(method, "cuda", RECIPE="megatron")
    assert "needs megatron.bridge" in said(machine.check_machine(run), "warning")
    request.getfixturevalue("on_a_node")
    assert "needs megatron.bridge" in said(machine.check_machine(run), "error")


@needs_verl
@needs_no_vllm
def test_lora_without_vllm_names_vllm_and_blames_no_setting(on_a_node):
    run = make_run(device="cuda", LORA_RANK="8")
    assert [finding.level for finding in validate_with_verl(run, composed(run))] == ["unchecked"]
    assert "GRPO needs vllm 0.24.0" in said(machine.check_machine(run), "error")


def test_only_variables_that_vllm_ascend_reads_are_set():
    variables = plan_launch(make_run(ENABLE_ASCEND_PERF_ENV="True"), environment={}).environment
    # Both are in the `envs.py` of vllm-ascend 0.23.0.
    assert {name for name in variables if name.startswith("VLLM_")} == {
        "VLLM_ASCEND_ENABLE_FLASHCOMM1",
        "VLLM_ASCEND_ENABLE_NZ",
    }


@pytest.fixture
def check(tiny_model, tmp_path):
    def check_rows(file, device="cpu", **variables):
        files = {"MODEL_PATH": str(tiny_model), "TRAIN_FILE": str(file), "CKPTS_DIR": str(tmp_path / "ckpts")}
        return check_run(make_run(device=device, USE_VALIDATION="False", **files | variables))

    return check_rows


@pytest.mark.parametrize(("label", "rows"), [("a" * 62 + "{}", 6), ("<fcel>" * 60 + "{}", 0), ("页" * 21 + "{}", 16)])
def test_a_label_that_no_response_has_room_for_is_a_warning(check, tmp_path, write_rows, label, rows):
    report = check(write_rows(tmp_path / "rows.parquet", [[]] * 16, label=label))
    found = [finding for finding in report.findings if "longer than MAX_RESPONSE_LENGTH" in finding.message]
    assert [(finding.level, len(finding.rows)) for finding in found] == ([("warning", rows)] if rows else [])
    assert report.errors == []


def test_a_long_ground_truth_beside_a_short_label_is_no_long_response(check, tmp_path, write_rows):
    file = write_rows(tmp_path / "rows.parquet", [[]] * 8, label="a list of tests " * 9)
    pq.write_table(pq.read_table(file).append_column("label", [["short"] * 8]), file)
    assert "MAX_RESPONSE_LENGTH" not in said(check(file).findings, "warning")


def test_the_ocr_recipe_has_room_for_minerus_largest_image(check, tmp_path, write_rows, png):
    file = write_rows(tmp_path / "rows.parquet", [[{"bytes": png(0, (32 * 28, 64 * 28))}]] * 8)
    assert re.search(r"MAX_PROMPT_LENGTH=2048\. Raise it to 20\d\d", said(check(file).findings, "error"))
    assert check(file, RECIPE="ocr").errors == []


@needs_verl
@pytest.mark.parametrize("device", ["npu", "cuda"])
def test_the_ocr_recipe_has_the_published_settings(device):
    config = composed(make_run(device=device, RECIPE="ocr"))
    actor, rollout, algorithm = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout, config.algorithm
    assert (rollout.n, rollout.temperature, actor.optim.lr) == (16, 0.85, 2e-6)
    assert (actor.clip_ratio_low, actor.clip_ratio_high, actor.use_kl_loss) == (0.2, 0.28, False)
    assert (algorithm.filter_groups.enable, algorithm.norm_adv_by_std_in_grpo) == (True, False)


def test_verls_advice_to_refill_failed_groups_gets_a_warning():
    run = make_run(overrides=["trainer.v1.sampler.sync_refill_failed_groups=true"])
    assert "never ends" in said(check_overrides(run), "warning")


def test_new_settings_leave_the_hash_and_the_resume_of_an_older_run_alone(tmp_path):
    run = make_run(device="cpu", CKPTS_DIR=str(tmp_path), DEVICE_MEMORY="910b")
    record = record_of(plan_launch(run))
    assert record.config_hash == "485f8a328b95e22c"  # as the first release gave it
    older = {
        name: value for name, value in record.settings.items() if name not in ("drop_flat_groups", "device_memory")
    }
    (tmp_path / "run.json").write_bytes(record.model_copy(update={"settings": older}).to_bytes())
    assert "drop_flat_groups" not in RunRecord.read(tmp_path / "run.json").settings
    (weights := tmp_path / "global_step_2/actor").mkdir(parents=True)
    (weights / "model_world_size_1_rank_0.pt").touch()
    step = SimpleNamespace(folder=weights.parent, weights_folder=weights, layout="fsdp", step=2)

    assert check_resume(run, step, "rows", 2)[0]
    dropping = run.model_copy(update={"drop_flat_groups": True})
    assert "DROP_FLAT_GROUPS was False" in said(check_resume(dropping, step, "rows", 9)[1], "error")
