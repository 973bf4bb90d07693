"""Record a checkpoint that no run of ours was watching: an export, a merged model, or another trainer's step."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from ocr_ckpt.catalog import RecordedCheckpoint, record_of
from ocr_ckpt.hashing import Progress
from ocr_ckpt.launches import RunRecorder
from ocr_ckpt.layout import Checkpoint, find_checkpoint
from ocr_ckpt.record import (
    MAX_NAME_LENGTH,
    NAME_CHARACTERS,
    CheckpointRecord,
    MergedModel,
    Provenance,
    TrainingMode,
    WandbTarget,
    artifact_name,
    update_record,
)
from ocr_ckpt.recording import link_child, parent_at, write_record
from ocr_ckpt.sync import mirror_pending
from ocr_ckpt.verification import verify_files
from ocr_schema import ConfigError, OcrError, StoreError
from ocr_schema.configs import did_you_mean

_logger = logging.getLogger(__name__)


def record_export(model_folder: Path, checkpoint: Checkpoint) -> CheckpointRecord:
    """Write `ocr-checkpoint.json` into a model that was made from `checkpoint`, and mirror it if that step is."""
    if checkpoint.step is not None:
        RunRecorder(checkpoint.folder.parent).record_step(checkpoint.step, live=False)
    parent, step = parent_at(checkpoint.folder), checkpoint.step or 0
    if parent is None:
        unknown = _unknown_training(f"{checkpoint.folder.parent.name}-export")
        return _record_model(model_folder, unknown, [], global_step=step)
    origin = parent.record
    return _record_model(
        model_folder,
        origin.model_copy(update={"name": artifact_name(f"{origin.name}-export")}),
        [parent],
        global_step=step,
        ancestors=origin.line,
        metrics=origin.metrics,
        first_launch=origin.first_launch,
    )


def record_merge(model_folder: Path, weighted: Sequence[tuple[str, float]]) -> CheckpointRecord:
    """Write `ocr-checkpoint.json` into the mean of these models, each a folder or a Hub id with its weight."""
    found = [parent_at(model) for model, _ in weighted]
    parents = [parent for parent in found if parent]
    # Each comes after all that descend from it, so the line ends with a shared first run.
    earlier = {one.fingerprint: one for parent in parents[::-1] for one in parent.record.ancestors[::-1]}
    ancestors = {
        one.fingerprint: one for one in (*(own.record.line[0] for own in parents), *reversed(earlier.values()))
    }
    return _record_model(
        model_folder,
        _unknown_training(model_folder.resolve().name),
        parents,
        global_step=max((parent.record.global_step for parent in parents), default=0),
        ancestors=tuple(ancestors.values()),
        merged_from=tuple(
            MergedModel(model_id=model, fingerprint=parent.record.fingerprint if parent else None, weight=weight)
            for (model, weight), parent in zip(weighted, found, strict=True)
        ),
    )


def _unknown_training(name: str) -> Provenance:
    return Provenance(name=artifact_name(name), training_mode=None, model_id=None, config_hash=None)


def _record_model(
    folder: Path, provenance: Provenance, parents: Sequence[RecordedCheckpoint], **fields: Any
) -> CheckpointRecord:
    homes = [parent.home for parent in parents]
    mirror_to = parents[0].record.mirror_to if parents else None
    model = write_record(find_checkpoint(folder), provenance, parent_homes=homes, mirror_to=mirror_to, **fields)
    for parent in parents:
        link_child(parent, model.home)
    # An export goes where its step went: nobody expects it to reach the network after an offline run.
    if parents and (mirror := parents[0].record.wandb):
        environment = {"WANDB_DIR": str(parents[0].path.parent), **os.environ}
        if mirror.offline_folder:
            environment.setdefault("WANDB_MODE", "offline")
        try:
            mirror_pending([model], environment)
        except OcrError as error:
            _logger.warning("%s", error)
    return CheckpointRecord.read(model.path)


def register_checkpoint(
    checkpoint_dir: Path,
    *,
    global_step: int,
    training_mode: TrainingMode,
    model_id: str,
    config_hash: str,
    wandb_project: str | None = None,
    checkpoint_name: str | None = None,
    git_commit: str | None = None,
    wandb_entity: str | None = None,
    wandb_run_id: str | None = None,
    student_source: str | None = None,
    teacher_source: str | None = None,
    on_progress: Progress | None = None,
) -> CheckpointRecord:
    """Record a complete checkpoint and, given a project, log it to W&B by reference.

    A step that its run has recorded keeps what the run knew, and takes only its name and sources from here.
    If W&B fails, the record stays on disk and `OcrError` is raised. Registering again is safe.
    """
    if training_mode not in get_args(TrainingMode):
        raise ConfigError(
            f"{training_mode!r} is no training mode. {did_you_mean(training_mode, get_args(TrainingMode))}"
        )
    for flag, value in {"model-id": model_id, "config-hash": config_hash, "wandb-project": wandb_project}.items():
        if value is not None and not value.strip():
            raise ConfigError(f"--{flag} is empty. If it comes from a shell variable, set that variable.")
    if checkpoint_name and not re.fullmatch(f"[{NAME_CHARACTERS}]{{1,{MAX_NAME_LENGTH}}}", checkpoint_name):
        raise ConfigError(
            f"W&B cannot name an artifact {checkpoint_name!r}. "
            f"Use up to {MAX_NAME_LENGTH} of the characters {NAME_CHARACTERS}"
        )
    checkpoint = find_checkpoint(checkpoint_dir, global_step)
    provenance = Provenance(
        name=checkpoint_name or artifact_name(f"{model_id.rstrip('/')}-{training_mode}"),
        training_mode=training_mode,
        model_id=model_id,
        config_hash=config_hash,
        git_commit=git_commit,
        student_source=student_source,
        teacher_source=teacher_source,
    )
    if checkpoint.step is not None:
        RunRecorder(checkpoint.folder.parent).record_step(checkpoint.step, live=False, on_progress=on_progress)
    earlier, parent = record_of(checkpoint.folder), parent_at(model_id)
    changes: dict[str, object]
    if earlier and (earlier.record.launch is not None or earlier.record.views):
        if problems := verify_files(earlier, on_progress):
            raise StoreError(f"{problems[0].message} To record it as it is now, move {earlier.path} away.")
        given = {"name": checkpoint_name, "student_source": student_source, "teacher_source": teacher_source}
        found, changes = earlier, {key: value for key, value in given.items() if value}
    else:
        parent = parent if parent and parent.folder != checkpoint.folder else None
        lineage: dict[str, Any] = {"global_step": global_step, "ancestors": parent.record.line if parent else ()}
        homes = [parent.home] if parent else []
        found = write_record(checkpoint, provenance, parent_homes=homes, on_progress=on_progress, **lineage)
        changes = dict(provenance) | lineage
        if parent:
            link_child(parent, found.home)
    if not wandb_project:
        return update_record(found.path, lambda _: changes)

    from ocr_ckpt.mirror import mirror_to_wandb

    target = WandbTarget(project=wandb_project, entity=wandb_entity)
    record = update_record(found.path, lambda now: {**changes, "mirror_to": now.mirror_to if now.wandb else target})
    return mirror_to_wandb(RecordedCheckpoint(record, found.path), target, run_id=wandb_run_id)
