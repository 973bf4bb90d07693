"""Record a launch before it starts, and each step that it saves."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from pathlib import Path

from ocr_ckpt import Provenance, record_checkpoints
from ocr_schema import View, ids
from ocr_schema.disk import write_atomically
from ocr_train.data.files import list_parquet_files, views_of
from ocr_train.installation import installed_version
from ocr_train.launch import history
from ocr_train.launch.plan import LaunchPlan
from ocr_train.launch.record import ADDED_SETTINGS, RecordedView, RunRecord, hashed_settings
from ocr_train.settings.recipes import load_recipe

_PACKAGES = (
    *("ocr-train", "ocr-rewards", "verl", "torch", "torch-npu", "transformers"),
    *("vllm", "vllm-ascend", "ray", "megatron-core", "mindspeed"),
)


def record_of(
    plan: LaunchPlan,
    *,
    views: Iterable[View] = (),
    data_fingerprint: str | None = None,
    model_reference: str | None = None,
) -> RunRecord:
    run = plan.run
    settings = dict(item for item in hashed_settings(run).items() if item not in ADDED_SETTINGS.items())
    hashed = [settings, load_recipe(run.method, run.device, run.recipe).verl, data_fingerprint]
    versions = {name: installed_version(name) for name in _PACKAGES}
    return RunRecord(
        method=run.method,
        started_at=datetime.now(UTC),
        config_hash=ids.fingerprint(hashed)[:16],
        settings=run.model_dump(mode="json"),
        origins=dict(run.origins),
        model_reference=model_reference,
        views=tuple(map(RecordedView.of, views)),
        data_fingerprint=data_fingerprint,
        wandb_run_id=plan.environment.get("WANDB_RUN_ID"),
        command=plan.command,
        environment=dict(plan.environment),
        versions={name: version for name, version in versions.items() if version},
        git_commit=_git_commit(run.project_root or "."),
    )


def write_record(record: RunRecord, plan: LaunchPlan) -> None:
    """Write `run.json` into the launch's folder and, from node 0 of one that trains, beside the checkpoints."""
    is_latest = plan.run.trains and plan.run.rank == 0
    for folder in [plan.folder, Path(plan.run.ckpts_dir)] if is_latest else [plan.folder]:
        write_atomically(folder / "run.json", record.to_bytes())


def recording_steps(plan: LaunchPlan, record: RunRecord) -> AbstractContextManager[None]:
    run = plan.run
    if run.rank or not run.trains:
        return nullcontext()
    provenance = Provenance(
        name=run.name,
        training_mode=run.method,
        # Weights that are drawn anew descend from no checkpoint.
        model_id=f"{run.model_path} (random weights)" if run.random_weights else run.model_path,
        config_hash=record.config_hash,
        git_commit=record.git_commit,
        data_fingerprint=record.data_fingerprint,
    )
    return record_checkpoints(
        Path(run.ckpts_dir),
        provenance,
        metrics_log=plan.folder / "metrics.jsonl",
        resumed_from=history.resume_folder(run),
        train_views=views_of(list_parquet_files(run.train_files)),
        validation_views=views_of(list_parquet_files(run.validation_files)),
        wandb_project=run.wandb_project if "wandb" in run.loggers else None,
        wandb_entity=run.wandb_entity,
        wandb_run_id=record.wandb_run_id,
        environment={**os.environ, **plan.environment},
    )


def _git_commit(folder: str) -> str | None:
    command = ["git", "-C", folder, "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
