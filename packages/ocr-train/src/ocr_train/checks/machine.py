"""What a run needs of the machine that trains it, beyond VERL: packages, and room for its checkpoints."""

import os
import shutil
from collections.abc import Iterator
from ctypes.util import find_library
from importlib.util import find_spec
from pathlib import Path

from ocr_train.checks.doctor import NO_NPU_SMI, diagnose
from ocr_train.checks.memory_estimate import ADAM_BYTES
from ocr_train.checks.model import Model
from ocr_train.checks.report import Finding, error, unchecked, warning
from ocr_train.installation import SUPPORTED, hidden_package, resiliency_conflict
from ocr_train.launch.ray_environment import RAY_LEAVES_NPUS_VISIBLE, VISIBLE_NPUS, npus_count_from_zero
from ocr_train.launch.verl_values import removes_padding
from ocr_train.settings import AnyRun

_WEIGHT_BYTES = 4


def check_machine(run: AnyRun) -> Iterator[Finding]:
    if run.device != "cpu":
        yield unchecked("combination", "The devices. `ocr-train doctor` checks a node's software.")
    if run.optimizer == "adamw_8bit" and run.device == "cuda" and not find_spec("torchao"):
        yield error("combination", f"{run.spell('optimizer', 'adamw_8bit')} needs torchao. Install it on every node.")
    if run.jemalloc and not find_library("jemalloc"):
        yield warning("combination", f"{run.spell('jemalloc')} is on, but jemalloc is missing. Install libjemalloc2.")
    if conflict := resiliency_conflict():
        yield warning("combination", conflict)
    problems = [*_logger_problems(run), *_package_problems(run), *_npu_problems(run)]
    # Only on a machine that will train is this the set-up that counts.
    report = error if problems and diagnose(run.device).hardware else warning
    yield from (report("combination", problem) for problem in problems)
    if run.entry_point:
        yield unchecked("keys", f"What the entry point {run.entry_point} makes of the settings.")
        if run.entry_point.endswith(".py") and not Path(run.entry_point).is_file():
            yield error("files", f"{run.entry_point} does not exist. Correct {run.spell('entry_point')}.")


def _logger_problems(run: AnyRun) -> Iterator[str]:
    for name in run.loggers:
        if name not in ("console", "file") and not find_spec(name):
            yield f"{run.spell('loggers')} names {name}, which is not installed. Install it, or leave it out."
    # GRPO is offline unless asked, and then its key belongs on Ray's nodes.
    is_online = run.method != "grpo" and run.device != "cpu" and (os.environ.get("WANDB_MODE") or "online") == "online"
    has_key = os.environ.get("WANDB_API_KEY") or Path(os.environ.get("NETRC") or "~/.netrc").expanduser().is_file()
    if "wandb" in run.loggers and is_online and not has_key:
        yield "W&B is online and has no key. Set WANDB_API_KEY or WANDB_MODE=offline, or run `wandb login`."


def _package_problems(run: AnyRun) -> Iterator[str]:
    if run.device == "cpu":
        return
    if run.device == "cuda" and run.engine == "fsdp2" and removes_padding(run) and not find_spec("flash_attn"):
        yield (
            f"flash-attn is not installed. Use {run.spell('remove_padding', False)} to train without it, or build it: "
            f"uv pip install --no-build-isolation flash-attn=={SUPPORTED['cuda']['flash-attn']}"
        )
    if hidden := hidden_package():
        yield hidden
    overridden = run.overridden
    if run.method == "grpo" and overridden.get("actor_rollout_ref.rollout.name", "vllm") == "vllm":
        for name in ("vllm", "vllm-ascend"):
            if name in SUPPORTED[run.device] and not find_spec(name.replace("-", "_")):
                yield f"GRPO needs {name} {SUPPORTED[run.device][name]}, which is not installed here. Use VERL's image."
    takes_older_bridge = any(key.endswith(".vanilla_mbridge") and value for key, value in overridden.items())
    bridge = ["mbridge"] if takes_older_bridge else ["megatron", "megatron.bridge"]
    if run.engine == "megatron" and not all(map(find_spec, bridge)):
        yield f"Megatron needs {bridge[-1]}, which no extra has. Use VERL's image, or {run.spell('recipe', 'fsdp2')}."


def _npu_problems(run: AnyRun) -> Iterator[str]:
    if run.method != "grpo" or run.device != "npu":
        return
    if not shutil.which("npu-smi") and diagnose(run.device).hardware:
        yield NO_NPU_SMI
    if os.environ.get(RAY_LEAVES_NPUS_VISIBLE) and not npus_count_from_zero(os.environ):
        yield (
            f"With {VISIBLE_NPUS}={os.environ[VISIBLE_NPUS]}, VERL would ask for the wrong NPUs. "
            f"Unset {RAY_LEAVES_NPUS_VISIBLE}."
        )


def check_disk(run: AnyRun, model: Model | None, *, done: int, steps: int, steps_per_epoch: int) -> Iterator[Finding]:
    place = run.spell("ckpts_dir")
    folder = next(path for path in (Path(run.ckpts_dir), *Path(run.ckpts_dir).parents) if os.path.exists(path))  # noqa: PTH110 (it never raises)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        yield error("disk", f"Cannot write to {run.ckpts_dir}: {folder} is no folder of yours. Choose another {place}.")
        return
    if model is None or model.parameters is None:
        yield unchecked("disk", "The room for checkpoints, whose size is unknown.")
        return
    frozen = model.vision_parameters if run.freeze_vision_tower else 0
    trained = 0 if run.lora_rank else model.parameters - frozen
    size = model.parameters * _WEIGHT_BYTES + trained * ADAM_BYTES[run.optimizer]
    saves = _saves_left(run, done, steps, steps_per_epoch)
    # With a limit of one, the old step stays until the new one is whole.
    count = min(saves, max(run.max_checkpoints, 2)) if run.max_checkpoints else saves
    free = shutil.disk_usage(folder).free
    if free < count * size:
        yield error(
            "disk",
            f"{count} checkpoint(s) of {size / 1e9:.3g} GB need {count * size / 1e9:.3g} GB, and {folder} has "
            f"{free / 1e9:.3g} GB free. Set {run.spell('max_checkpoints')}, raise {run.spell('save_every_steps')}, "
            f"or choose another {place}.",
        )


def _saves_left(run: AnyRun, done: int, steps: int, steps_per_epoch: int) -> int:
    if not run.trains or done >= steps:
        return 0
    interval = steps_per_epoch if run.save_every_steps == "after_each_epoch" else run.save_every_steps
    return ((steps - 1) // interval - done // interval if interval else 0) + 1
