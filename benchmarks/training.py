"""Train the same model on the same rows with us, stock VERL and ms-swift, and exit 1 if a goal is missed.

python benchmarks/training.py [sft] [frozen_sft] [grpo] [frozen_grpo]

With a GPU it takes MinerU2.5's full size. docs/benchmarks.md has the method.
"""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}

import torch
from figures import Figure, report
from training_rows import CROPS_A_PAGE, FULL, SCALED, write_model_and_rows

import ocr_train
from ocr_train.verl_ext.cpu import attention

SWIFT = "ms-swift==4.6.0"
HERE = Path(__file__).resolve().parent
ON_GPU = torch.cuda.is_available()
SIZE = FULL if ON_GPU else SCALED
ROWS, GROUP, ROUNDS = SIZE.pages * (1 + CROPS_A_PAGE), 8, 3
JOINS_ROWS = not ON_GPU or find_spec("flash_attn") is not None
PARTS = ("loader", "tower", "language", "backward", "optimiser")

Result = dict[str, float]


def sft(work: Path) -> Iterator[Figure]:
    speed, memory = compare_sft(work, frozen=False)
    yield Figure("SFT over the faster peer", speed, 1.3)
    yield Figure("SFT: peak memory over stock VERL's", memory, at_most=1)


def frozen_sft(work: Path) -> Iterator[Figure]:
    speed, memory = compare_sft(work, frozen=True)
    yield Figure("Frozen SFT over the faster peer", speed, 2.5)
    yield Figure("Frozen SFT: peak memory over stock VERL's", memory, at_most=1)


def grpo(work: Path) -> Iterator[Figure]:
    yield Figure("GRPO's passes over stock VERL", compare_grpo(work, frozen=False), 2)


def frozen_grpo(work: Path) -> Iterator[Figure]:
    yield Figure("Frozen GRPO's passes over stock VERL", compare_grpo(work, frozen=True), 2)


def compare_sft(work: Path, *, frozen: bool) -> tuple[float, float]:
    """Return our speed over that of the fastest peer, and our memory over that of VERL's fastest settings."""
    write_model_and_rows(work, SIZE)
    flags = {"batch_size": ROWS, "max_tokens": 4096 // SIZE.shrink, "epochs": 9, "freeze_vision_tower": frozen}
    plan, run = plan_of(work, "sft", flags), partial(measure, work)
    command = ["ocr_train.verl_ext.sft_trainer", "verl.trainer.sft_trainer", *plan.overrides]
    ours = partial(run, "Ours", ROWS, command, dict(plan.environment))
    verl = [
        partial(run, name, ROWS, ["verl.trainer.sft_trainer", *overrides], environment)
        for name, overrides, environment in stock_settings(work, "sft", flags, flags["max_tokens"])
    ]
    image_token = {"SWIFT_IMAGE_TOKEN": str(json.loads((work / "model/config.json").read_text())["image_token_id"])}
    swift = [
        partial(run, name, ROWS, command, {**plan.environment, **image_token}, python=swift_python())
        for name, command in swift_settings(work, flags)
    ]
    results = {trainer: trainer(with_memory=True) for trainer in (ours, *verl, *swift)}
    if len({result["tokens"] for result in results.values()}) > 1:
        sys.exit("The trainers did not see the same tokens.")
    of_verl, of_all = (min(peers, key=lambda peer: results[peer]["seconds"]) for peers in (verl, verl + swift))
    # A machine's speed drifts by more than these two differ, so they now take turns.
    speed = median(of_all()["seconds"] / ours()["seconds"] for _ in range(ROUNDS))
    return speed, results[ours]["peak_bytes"] / results[of_verl]["peak_bytes"]


def compare_grpo(work: Path, *, frozen: bool) -> float:
    write_model_and_rows(work, SIZE)
    prompts, lengths = 1 + CROPS_A_PAGE, {"max_prompt_tokens": 2048, "max_answer_tokens": 4096}
    flags = {name: tokens // SIZE.shrink for name, tokens in lengths.items()}
    longest = sum(flags.values())
    flags |= {"batch_size": prompts, "group_size": GROUP, "freeze_vision_tower": frozen}
    plan, variables = plan_of(work, "grpo", flags), {"TIMED_STEPS": "3" if ON_GPU else "1"}
    runs = [("Ours", plan.overrides, dict(plan.environment)), *stock_settings(work, "grpo", flags, longest)]
    ours, *verl = (
        measure(work, name, prompts * GROUP, ["training_rollouts", *overrides], environment | variables)["seconds"]
        for name, overrides, environment in runs
    )
    return min(verl) / ours


def plan_of(work: Path, method: str, flags: dict[str, Any], overrides: tuple[str, ...] = ()) -> Any:
    """An accelerator's defaults, on either device."""
    shared = {"model_path": work / "model", "train_files": work / "rows.parquet", "ckpts_dir": work / "run"}
    shared |= {"device": "cuda" if ON_GPU else "cpu", "devices_per_node": 1, "use_validation": False}
    shared |= {"gradient_checkpointing": True, "remove_padding": JOINS_ROWS, "loggers": ["console"]}
    shared |= {"data_workers": 0}  # a step is an epoch here, and VERL would start its workers anew for each
    plan = ocr_train.plan_launch(
        ocr_train.resolve_run(method, environment={}, flags=shared | flags, overrides=overrides)
    )
    plan.folder.mkdir(parents=True)
    return plan


def stock_settings(work: Path, method: str, flags: dict[str, Any], longest: int) -> Iterator[tuple[str, Any, Any]]:
    """Yield VERL's commands with none of our modules, but the one that freezes a tower: its own key does nothing."""
    model = "model" if method == "sft" else "actor_rollout_ref.model"
    fused = (
        f"{model}.use_fused_kernels=true",
        f"{model}.fused_kernel_options.impl_backend={'triton' if ON_GPU else 'torch'}",
    )
    settings = {"one row a pass": ({}, ())}
    for tokens in (longest, 32768) if ON_GPU else (longest,):
        packed = {"packing": True, "max_tokens_per_device": tokens}
        settings |= {f"packed to {tokens}": (packed, ()), f"packed to {tokens}, fused": (packed, fused)}
    for name, (own, overrides) in settings.items():
        plan = plan_of(work, method, flags | own | {"use_ocr_dataset": False}, overrides)
        stock = [text for text in plan.overrides if ".external_lib=" not in text]
        if flags["freeze_vision_tower"]:
            stock.append(f"{model}.external_lib=ocr_train.verl_ext.frozen_vision")
        yield f"VERL, {name}", stock, dict(plan.environment)


def swift_settings(work: Path, flags: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    shared = {"model": work / "model", "model_type": "qwen2_vl", "template": "qwen2_vl", "tuner_type": "full"}
    shared |= {"dataset": work / "rows.jsonl", "output_dir": work / "swift", "use_hf": True, "check_model": False}
    shared |= dict.fromkeys(("freeze_vit", "freeze_aligner"), flags["freeze_vision_tower"])
    shared |= {"num_train_epochs": 9, "max_length": flags["max_tokens"], "save_strategy": "no", "report_to": "none"}
    shared |= {"dataloader_num_workers": 0, "torch_dtype": "float32", "bf16": ON_GPU, "fp16": False}
    shared |= {"use_logits_to_keep": True, "optim": "adamw_torch_fused", "use_cpu": not ON_GPU}
    for rows in (1, 8, ROWS) if ON_GPU else (1, 8):
        own = {"per_device_train_batch_size": rows, "gradient_accumulation_steps": ROWS // rows}
        own |= {"padding_free": True, "attn_impl": "flash_attention_2"} if rows > 1 and JOINS_ROWS else {}
        arguments = [str(part) for name, value in (shared | own).items() for part in (f"--{name}", value)]
        yield f"ms-swift, {rows} a pass", ["swift.cli.sft", *arguments]


@cache
def swift_python() -> Path:
    """Install ms-swift in an environment of its own, with our versions of torch and transformers."""
    python = HERE.parent / ".nox/ms-swift/bin/python"
    same = [f"{name}=={version(name)}" for name in ("torch", "torchvision", "transformers", "qwen-vl-utils")]
    subprocess.run(
        ["uv", "venv", "-q", "--allow-existing", f"--python={sys.executable}", python.parents[1]], check=True
    )
    subprocess.run(["uv", "pip", "install", "-q", f"--python={python}", SWIFT, *same], check=True)
    if ON_GPU and JOINS_ROWS:
        kernels = f"flash-attn=={version('flash-attn')}"
        subprocess.run(
            ["uv", "pip", "install", "-q", f"--python={python}", "--no-build-isolation", kernels], check=True
        )
    return python


def measure(
    work: Path,
    name: str,
    rows: int,
    command: list[str],
    variables: dict[str, str],
    *,
    python: str | Path = sys.executable,
    with_memory: bool = False,
) -> Result:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        one_rank = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    one_rank |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    environment = os.environ | {"OCR_CACHE_DIR": str(work / "cache")} | variables
    environment |= {"MEASURE_MEMORY": "1"} if with_memory else {}
    environment |= one_rank if python == sys.executable else {}
    # Each gets the same allocator settings and, in the place of flash-attn, the same stand-in.
    environment |= (
        {}
        if ON_GPU
        else {"ATTENTION_STAND_IN": attention.__file__, "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
    )
    (file := work / "result.json").unlink(missing_ok=True)
    meter = [python, HERE / "training_meter.py", file, *command]
    ended = subprocess.run(meter, env=environment, cwd=work, capture_output=True, text=True, check=False)
    if not file.exists():
        sys.exit(f"{name} failed:\n{ended.stdout[-2000:]}\n{ended.stderr[-4000:]}")
    result = json.loads(file.read_text())
    shares = {part: result.get(part, 0) / result["seconds"] for part in PARTS}
    padding = 1 - result["tokens"] / result["places"]
    memory = f"{result['peak_bytes'] / 2**20:.0f} MiB" if with_memory else ""
    print(
        f"  {name:<28}{rows / result['seconds']:6.2f} rows/s {memory:>10} "
        f"{result['passes']:4} passes {result['tokens']:7} tokens {padding:4.0%} padding ",
        ", ".join(f"{part} {share:.0%}" for part, share in (shares | {"rest": 1 - sum(shares.values())}).items()),
        flush=True,
    )
    return result


if __name__ == "__main__":
    report(sft, frozen_sft, grpo, frozen_grpo)
