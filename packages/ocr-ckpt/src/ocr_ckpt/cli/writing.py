"""`prune`, `push`, `sync` and `register-checkpoint`: the commands that delete, upload or record."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.filesize import decimal

import ocr_ckpt
from ocr_ckpt.cli.output import AsJson, Metric, say, say_json, say_table
from ocr_schema.progress import showing_step


def prune(
    target: Annotated[str, typer.Argument(help="A run's name or folder, or a folder of runs.")],
    keep_latest: Annotated[int, typer.Option(min=1, help="Of each run.")] = 1,
    keep_best: Annotated[int, typer.Option(min=0, help="Of each run.")] = 1,
    metric: Metric = None,
    delete: Annotated[bool, typer.Option("--delete", help="Really delete. Without it, this is a preview.")] = False,
    as_json: AsJson = False,
) -> None:
    """Free disk space, keeping the latest and best steps and the ancestors of all that stays."""
    with showing_step("Checking a step", "bytes") as on_progress:
        result = ocr_ckpt.prune(
            target, keep_latest=keep_latest, keep_best=keep_best, metric=metric, delete=delete, on_progress=on_progress
        )
    if as_json:
        say_json({**result.model_dump(mode="json"), "freed_bytes": result.freed_bytes})
        return
    rows, removal = [("Checkpoint", "Size", "Verdict")], "deleted" if delete else "delete"
    for step in result.steps:
        verdict = f"keep: {', '.join(step.kept_because)}" if step.kept_because else removal
        rows.append((step.reference, decimal(step.size_bytes), verdict))
    say_table(rows, [1], [None if step.kept_because else "red" for step in result.steps])
    freed = decimal(result.freed_bytes)
    say(f"Freed {freed}." if delete else f"This is a preview. With --delete it frees {freed}.")


def push(
    model: Annotated[str, typer.Argument(help="An export's folder, or a reference to a step that was exported.")],
    destination: Annotated[str, typer.Argument(help="hf://OWNER/NAME, hf://OWNER/NAME@BRANCH or s3://BUCKET/PREFIX.")],
    private: Annotated[bool, typer.Option("--private/--public", help="Of a Hub repository that is new.")] = True,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace another model on S3.")] = False,
    as_json: AsJson = False,
) -> None:
    """Upload an export, with a model card made from its lineage."""
    with showing_step("Pushing", "bytes") as on_progress:
        pushed = ocr_ckpt.push(model, destination, private=private, overwrite=overwrite, on_progress=on_progress)
    if as_json:
        say_json(asdict(pushed))
    else:
        say(f"Pushed {pushed.files} files, {decimal(pushed.size_bytes)}: {pushed.url}")


def sync(
    folder: Annotated[Path, typer.Argument(help="A run, an export, or a folder of them.")],
    mirror: Annotated[bool, typer.Option(help="With --no-mirror, leave W&B alone.")] = True,
    as_json: AsJson = False,
) -> None:
    """Record the steps that a killed run left unrecorded, and give W&B the records that it lacks."""
    with showing_step("Hashing", "bytes") as on_progress:
        synced = ocr_ckpt.sync_records(folder, mirror=mirror, on_progress=on_progress)
    if as_json:
        say_json(asdict(synced))
    else:
        for action, references in asdict(synced).items():
            say(f"{action.capitalize()}: {', '.join(references) or 'nothing new'}")


def register_checkpoint(
    checkpoint_dir: Annotated[Path, typer.Option(help="A run's folder, one of its steps, or an exported model.")],
    global_step: Annotated[int, typer.Option(min=0, help="The step to register.")],
    training_mode: Annotated[Literal["sft", "grpo", "dpo", "kd_sft"], typer.Option(help="How it was trained.")],
    model_id: Annotated[str, typer.Option(help="The model that training started from.")],
    config_hash: Annotated[str, typer.Option(help="The hash of the run's config; see its run.json.")],
    wandb_project: Annotated[str | None, typer.Option(envvar="WANDB_PROJECT", help="Mirror it there.")] = None,
    checkpoint_name: Annotated[str | None, typer.Option(help="The artifact's name.", show_default="MODEL-MODE")] = None,
    git_commit: Annotated[str | None, typer.Option(help="The commit of the code that trained it.")] = None,
    wandb_entity: Annotated[str | None, typer.Option(envvar="WANDB_ENTITY")] = None,
    wandb_run_id: Annotated[str | None, typer.Option(help="Log in this W&B run, not in a new one.")] = None,
    student_source: Annotated[str | None, typer.Option(help="After distillation: the student's origin.")] = None,
    teacher_source: Annotated[str | None, typer.Option(help="After distillation: the teacher.")] = None,
    as_json: AsJson = False,
) -> None:
    """Record a checkpoint of another trainer, and log it to W&B as file:// references. No weights are uploaded."""
    with showing_step("Hashing", "bytes") as on_progress:
        record = ocr_ckpt.register_checkpoint(
            checkpoint_dir,
            global_step=global_step,
            training_mode=training_mode,
            model_id=model_id,
            config_hash=config_hash,
            wandb_project=wandb_project,
            checkpoint_name=checkpoint_name,
            git_commit=git_commit,
            wandb_entity=wandb_entity,
            wandb_run_id=wandb_run_id,
            student_source=student_source,
            teacher_source=teacher_source,
            on_progress=on_progress,
        )
    if as_json:
        print(record.model_dump_json())
        return
    say(f"Registered {record.reference}: {len(record.files)} files, {decimal(record.size_bytes)}")
    if mirror := record.wandb:
        say(f"W&B run: {mirror.run_path}")
        if mirror.offline_folder:
            say(f"To sync: {mirror.offline_folder}")
