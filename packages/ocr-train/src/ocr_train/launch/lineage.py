"""A run's place among checkpoints: the step that MODEL_PATH names, and the records of the steps that it saves."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import ocr_ckpt
from ocr_ckpt.record import Provenance, ViewOrigin, WandbTarget
from ocr_ckpt.references import is_reference
from ocr_ckpt.watch import record_checkpoints
from ocr_train.data.files import list_parquet_files, views_of
from ocr_train.export import needs_export
from ocr_train.launch import history
from ocr_train.launch.record import RunRecord
from ocr_train.settings.methods import AnyRun

if TYPE_CHECKING:
    from ocr_train.launch.plan import LaunchPlan


def with_model_folder(run: AnyRun) -> tuple[AnyRun, ocr_ckpt.RecordedCheckpoint | None]:
    """Put a folder in the place of a reference such as `NAME:best`. Also return its step, if that is yet to export."""
    if not is_reference(run.model_path):
        return run, None
    if folder := _pinned_folder(run):
        return run.model_copy(update={"model_path": str(folder)}), None
    step = ocr_ckpt.resolve(run.model_path)
    if needs_export(step):
        return run.model_copy(update={"model_path": str(step.default_export_folder)}), step
    return run.model_copy(update={"model_path": str(ocr_ckpt.resolve_model(step.folder))}), None


def recording_steps(plan: "LaunchPlan", record: RunRecord) -> AbstractContextManager[None]:
    run = plan.run
    if history.node_rank(run) or not run.trains:
        return nullcontext()
    provenance = Provenance(
        name=run.name,
        training_mode=run.method,
        # Weights that are drawn anew descend from no checkpoint.
        model_id=f"{run.model_path} (random weights)" if run.random_weights else run.model_path,
        config_hash=record.config_hash,
        git_commit=record.git_commit,
        views=(*_origins(run.train_files, "train"), *_origins(run.val_files if run.validates else (), "validation")),
        data_fingerprint=record.data_fingerprint,
    )
    mirror = WandbTarget(project=run.wandb_project, entity=run.wandb_entity, training_run_id=record.wandb_run_id)
    return record_checkpoints(
        Path(run.ckpts_dir),
        provenance,
        metrics_log=plan.folder / "metrics.jsonl",
        resumed_from=history.resume_folder(run),
        wandb=mirror if "wandb" in run.loggers else None,
        environment={**os.environ, **plan.environment},
    )


def _pinned_folder(run: AnyRun) -> Path | None:
    """`latest` and `best` move on, but a run that resumes goes on from the model that it began with."""
    if (resumed := history.resume_folder(run)) and (file := resumed.parent / "run.json").is_file():
        record = RunRecord.read(file)
        if record.model_reference == run.model_path and (folder := Path(record.settings["model_path"])).is_dir():
            return folder
    return None


def _origins(locations: Sequence[str], role: Literal["train", "validation"]) -> list[ViewOrigin]:
    manifests = [view.manifest for view in views_of(list_parquet_files(locations))]
    return [ViewOrigin(name=one.name, fingerprint=one.fingerprint, sources=one.sources, role=role) for one in manifests]
