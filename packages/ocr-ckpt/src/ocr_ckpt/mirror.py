"""Log records to W&B as artifacts of `file://` references, with edges to their views and parent."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import wandb
import wandb.errors

from ocr_ckpt.catalog import RecordedCheckpoint, records_in
from ocr_ckpt.ranking import rankings
from ocr_ckpt.record import CheckpointRecord, Generation, Mirror, ViewOrigin, WandbTarget, artifact_name, update_record
from ocr_schema import OcrError

_CHECKPOINT_TYPE = "model-checkpoint"
_VIEW_TYPE = "dataset"
_INIT_SECONDS = 30


def mirror_to_wandb(found: RecordedCheckpoint, target: WandbTarget, *, run_id: str | None = None) -> CheckpointRecord:
    """Log one checkpoint, in the run that `run_id` names or in one beside its training run, and note that on disk."""
    record = found.record
    aliases = ["latest", f"step-{record.global_step}", _alias_of(record)]
    if record.kind == "step" and [step.path for step in rankings(records_in(found.home))[0][:1]] == [found.path]:
        aliases.append("best")
    try:
        with _wandb_run(record.name, target, run_id) as run:
            if not run.offline:  # the SDK has no edges offline
                _use_inputs(run, record)
            artifact = _checkpoint_artifact(found)
            digest = artifact.digest
            run.log_artifact(artifact, aliases=aliases)
            if not run.offline:
                artifact.wait()  # otherwise a refusal by the service would go unnoticed
            mirror = Mirror(
                project=target.project,
                entity=run.entity or target.entity,
                run_id=run.id,
                aliases=tuple(aliases),
                digest=digest,
                offline_folder=str(Path(run.dir).parent) if run.offline else None,
            )
    except Exception as error:  # the SDK lets many kinds through, such as on a reply that it cannot parse
        raise OcrError(
            f"The record is in {found.path}, but W&B did not take it: {str(error) or repr(error)}\n"
            f"Correct that and run `ocr-ckpt sync {found.home}`, or set WANDB_MODE=offline for `wandb sync` later."
        ) from error
    link: dict[str, object] = {"wandb": mirror, "mirror_to": target}
    return update_record(found.path, lambda now: link if now.fingerprint == record.fingerprint else {})


@contextmanager
def _wandb_run(name: str, target: WandbTarget, run_id: str | None) -> Iterator[wandb.Run]:
    beside_training = target.training_run_id and f"{target.training_run_id}-checkpoints"
    with wandb.init(
        project=target.project,
        entity=target.entity,
        # Never the id in WANDB_RUN_ID: finishing that run would end the trainer's.
        id=run_id or beside_training or os.urandom(6).hex(),
        resume="allow",
        name=None if run_id else f"{name} checkpoints",
        job_type=None if run_id else "register-checkpoint",
        # A caller's own run, if it has one, goes on undisturbed.
        reinit="create_new",
        settings=wandb.Settings(
            silent=True,
            console="off",
            save_code=False,
            x_save_requirements=False,
            x_disable_meta=True,
            x_disable_stats=True,
            init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT") or _INIT_SECONDS),
        ),
    ) as run:
        if run.disabled:
            raise ValueError("WANDB_MODE is disabled")
        yield run


def _use_inputs(run: wandb.Run, record: CheckpointRecord) -> None:
    for view in record.views if record.kind == "step" else ():
        run.use_artifact(_view_artifact(view))
    parents = {one.fingerprint for one in record.merged_from or record.ancestors[:1]}
    for parent in (one for one in record.ancestors if one.fingerprint in parents):
        home = parent.mirror_to
        place = f"{home.entity or run.entity}/{home.project}/" if home else ""
        try:
            run.use_artifact(f"{place}{parent.name}:{_alias_of(parent)}")
        except wandb.errors.CommError:
            # W&B never had the parent. If it is down instead, this fails too, and all is tried again later.
            run.use_artifact(_placeholder_artifact(f"{parent.name[:120]}-record", parent))


def _checkpoint_artifact(found: RecordedCheckpoint) -> wandb.Artifact:
    record, state = found.record, found.state
    paths = [file.path for file in record.files]
    metadata = record.model_dump(mode="json", exclude={"name", "files", "saved_at", "relatives", "wandb", "ancestors"})
    metadata |= {
        "checkpoint_name": record.name,
        "checkpoint_uri": found.folder.as_uri(),
        "state": state,
        "ancestors": [one.model_dump(mode="json", exclude={"metrics", "mirror_to"}) for one in record.ancestors],
        "save_timestamp": record.saved_at.isoformat(),
        "size_bytes": record.size_bytes,
        "optimizer_state_included": any("optim_world_size_" in path or "optimizer/" in path for path in paths),
        "trainer_state_included": any("extra_state_world_size_" in path or "extra/" in path for path in paths),
    }
    if state != "present":
        artifact = _placeholder_artifact(record.name, record)
        artifact.metadata = metadata
        return artifact
    artifact = wandb.Artifact(record.name, type=_CHECKPOINT_TYPE, metadata=metadata)
    # File by file: given a folder, W&B skips linked folders and does not escape `#` or `%` in names.
    for path in paths:
        artifact.add_reference((found.folder / path).resolve().as_uri(), name=path)
    return artifact


def _placeholder_artifact(name: str, generation: Generation) -> wandb.Artifact:
    """Stand in for files that are not at hand. W&B takes the digest of such a reference from its address."""
    metadata = generation.model_dump(mode="json", include=set(Generation.model_fields))
    artifact = wandb.Artifact(name, type=_CHECKPOINT_TYPE, metadata=metadata)
    artifact.add_reference(f"ocr-checkpoint://{generation.fingerprint}", name="checkpoint")
    return artifact


def _view_artifact(view: ViewOrigin) -> wandb.Artifact:
    artifact = wandb.Artifact(artifact_name(f"{view.name}-view"), type=_VIEW_TYPE, metadata=view.model_dump())
    artifact.add_reference(f"ocr-view://{view.fingerprint}", name="view")
    for source, fingerprint in view.sources.items():
        artifact.add_reference(f"ocr-source://{fingerprint}", name=f"sources/{quote(source, safe='')}")
    return artifact


def _alias_of(generation: Generation) -> str:
    return f"id-{generation.fingerprint}"


if __name__ == "__main__":  # the child process of `sync`, which gets the records' paths and prints only why it failed
    try:
        for argument in sys.argv[1:]:
            stored = CheckpointRecord.read(Path(argument))
            if stored.mirror_to:
                mirror_to_wandb(RecordedCheckpoint(stored, Path(argument)), stored.mirror_to)
    except OcrError as failure:
        print(failure)
        sys.exit(1)
