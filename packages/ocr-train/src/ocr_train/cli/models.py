"""`export` and `tiny-model`: the commands that write a model folder."""

from pathlib import Path
from typing import Annotated

import typer

import ocr_train
from ocr_train.cli.output import AsJson, console, show
from ocr_train.models import DEFAULT_TINY_FAMILY

OutputDir = Annotated[Path, typer.Argument(help="The model folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a model that is already there.")]


def export(
    checkpoint_dir: Annotated[str, typer.Argument(help="A run's CKPTS_DIR, a global_step_N folder, or NAME:best.")],
    output_dir: OutputDir,
    step: Annotated[int | None, typer.Option(min=0, show_default="the last finished one")] = None,
    overwrite: Overwrite = False,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", envvar="TRUST_REMOTE_CODE", help="Run the model's own code.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Merge a step into a Hugging Face folder, with any LoRA folded in, and try that it loads."""
    with console(stderr=True).status("Merging"):
        checkpoint = ocr_train.export_model(
            checkpoint_dir, output_dir, step=step, overwrite=overwrite, trust_remote_code=trust_remote_code
        )
    show({"checkpoint": checkpoint.folder, "step": checkpoint.step, "model": output_dir.absolute()}, as_json=as_json)


def tiny_model(
    output_dir: OutputDir,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the random weights.")] = 0,
    text_only: Annotated[bool, typer.Option("--text-only", help="The same model, without a vision tower.")] = False,
    overwrite: Overwrite = False,
    family: Annotated[
        str, typer.Option(help="The architecture: a built-in or installed family.")
    ] = DEFAULT_TINY_FAMILY,
    as_json: AsJson = False,
) -> None:
    """Write a tiny model with random weights, for rehearsals. Nothing is downloaded."""
    parameters = ocr_train.write_tiny_model(
        output_dir, seed=seed, text_only=text_only, overwrite=overwrite, family=family
    )
    show({"model": output_dir.absolute(), "parameters": parameters}, as_json=as_json)
