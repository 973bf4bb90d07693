"""`models`, and the commands that write a model folder: `export`, `merge` and `tiny-model`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

import ocr_train
from ocr_schema.progress import showing_step
from ocr_train.cli.output import AsJson, console, show
from ocr_train.models import DEFAULT_TINY_FAMILY

OutputDir = Annotated[Path, typer.Argument(help="The model folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a model that is already there.")]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", envvar="TRUST_REMOTE_CODE", help="Run the model's own code.")
]


def models(as_json: AsJson = False) -> None:
    """List the model families, their profiles, and what has been shown for each."""
    from ocr_train.models.listing import CHECKS

    families = ocr_train.list_models()
    if as_json:
        print(json.dumps({"families": [family.model_dump() for family in families], "checks": CHECKS}))
        return
    table = Table("Family", "Profiles", "Shown", "Not shown", box=None, pad_edge=False)
    for one in families:
        shown = ", ".join(one.shown) or "From a package: run the conformance suite"
        table.add_row(one.name, "\n".join(one.profiles), shown, "\n".join(map(": ".join, one.gaps.items())))
    console().print(table, "\nEach was shown on the family's tiny model, on a CPU:")
    legend = Table(box=None, show_header=False, pad_edge=False)
    for check, meaning in CHECKS.items():
        legend.add_row(check, meaning)
    console().print(legend, "\nAny other architecture is tried through a generic family, and `check` warns.")


def export(
    checkpoint_dir: Annotated[str, typer.Argument(help="A run's folder, a global_step_N folder, or NAME:best.")],
    output_dir: OutputDir,
    step: Annotated[int | None, typer.Option(min=0, show_default="the last finished one")] = None,
    overwrite: Overwrite = False,
    trust_remote_code: TrustRemoteCode = False,
    as_json: AsJson = False,
) -> None:
    """Merge a step into a Hugging Face folder, with any LoRA folded in, and try that it loads."""
    with console(stderr=True).status("Merging"):
        checkpoint = ocr_train.export_model(
            checkpoint_dir, output_dir, step=step, overwrite=overwrite, trust_remote_code=trust_remote_code
        )
    show({"checkpoint": checkpoint.folder, "step": checkpoint.step, "model": output_dir.absolute()}, as_json=as_json)


def merge(
    models: Annotated[
        list[str], typer.Argument(help="Two or more: folders, Hub ids, or NAME:best.", metavar="MODEL...")
    ],
    output: Annotated[Path, typer.Option(help="The model folder to write.")],
    weight: Annotated[list[float] | None, typer.Option(help="Once for each model.", show_default="equal")] = None,
    overwrite: Overwrite = False,
    trust_remote_code: TrustRemoteCode = False,
    as_json: AsJson = False,
) -> None:
    """Average the weights of models that were trained from one base, and record them all as its parents."""
    with showing_step("Averaging", "tensors") as on_progress:
        record = ocr_train.merge_models(
            models,
            output,
            weights=weight,
            overwrite=overwrite,
            trust_remote_code=trust_remote_code,
            on_progress=on_progress,
        )
    parents = [one.model_dump() for one in record.merged_from]
    listed = "\n".join(f"{one.weight:.3g} of {one.model_id}" for one in record.merged_from)
    show(
        {"model": output.absolute(), "fingerprint": record.fingerprint, "parents": parents if as_json else listed},
        as_json=as_json,
    )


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
    """Write a tiny model with random weights, for smoke runs. Nothing is downloaded."""
    parameters = ocr_train.write_tiny_model(
        output_dir, seed=seed, text_only=text_only, overwrite=overwrite, family=family
    )
    show({"model": output_dir.absolute(), "parameters": parameters}, as_json=as_json)
