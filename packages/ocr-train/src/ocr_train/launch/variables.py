"""The environment that a launch adds to the launcher's own."""

import os
from collections.abc import Mapping
from pathlib import Path

from ocr_train.launch import cpu_run, speed_ups
from ocr_train.launch.ray_environment import RAY_LEAVES_NPUS_VISIBLE, npus_count_from_zero, ray_folder_variables
from ocr_train.settings import AnyRun
from ocr_train.settings.recipes import load_recipe

JEMALLOC = "libjemalloc.so.2"

_ASCEND_TUNING = {
    "CPU_AFFINITY_CONF": "1",
    "HCCL_OP_EXPANSION_MODE": "AIV",
    "MULTI_STREAM_MEMORY_REUSE": "1",
    "TASK_QUEUE_ENABLE": "2",
}
# Workers of a running Ray cluster inherit nothing from this shell. Secrets are not passed on: VERL prints its config.
_PASSED_TO_RAY = ("OCR_CACHE_DIR", "OCR_DATA_ROOT", "WANDB_BASE_URL")


def launch_variables(run: AnyRun, folder: Path, wandb_run_id: str | None, shell: Mapping[str, str]) -> dict[str, str]:
    defaults = dict(load_recipe(run.method, run.device, run.recipe).environment)
    defaults["WANDB_DIR"] = str(folder)  # in a container, the working directory is lost with its offline runs
    if run.method == "grpo":
        defaults |= {name: shell[name] for name in _PASSED_TO_RAY if name in shell}
        if run.device == "npu" and run.ascend_tuning:
            defaults |= _ASCEND_TUNING
    if not npus_count_from_zero(shell):
        defaults.pop(RAY_LEAVES_NPUS_VISIBLE, None)
    if wandb_run_id:
        defaults |= {"WANDB_RUN_ID": wandb_run_id, "WANDB_RESUME": "allow"}
    variables = {name: shell.get(name) or value for name, value in defaults.items()}

    variables["VERL_FILE_LOGGER_PATH"] = str(folder / "metrics.jsonl")
    variables[speed_ups.VARIABLE] = speed_ups.SpeedUps.of(run).model_dump_json(exclude_defaults=True)
    if run.wandb_entity:
        variables["WANDB_ENTITY"] = run.wandb_entity
    if run.network_interface:
        library = "HCCL" if run.device == "npu" else "NCCL"
        variables |= dict.fromkeys(("GLOO_SOCKET_IFNAME", f"{library}_SOCKET_IFNAME"), run.network_interface)
    for name, first in (("PYTHONPATH", run.project_root), ("LD_PRELOAD", JEMALLOC if run.jemalloc else None)):
        if first:
            variables[name] = os.pathsep.join(filter(None, [first, shell.get(name)]))
    if run.method == "grpo" and run.cluster_address is None:
        variables |= ray_folder_variables(shell)
    # FlashComm splits work among tensor-parallel ranks, and fails when there is only one.
    has_one_rank = run.method == "grpo" and run.disable_flashcomm_for_tp1 and run.rollout_tensor_parallel_size == 1
    if has_one_rank and run.device == "npu":
        variables["VLLM_ASCEND_ENABLE_FLASHCOMM1"] = "0"
    return variables | (cpu_run.environment(folder, shell) if run.device == "cpu" else {})
