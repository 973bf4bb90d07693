"""`parse`: read PDFs and images to Markdown."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

import ocr_schema
import ocr_train
from ocr_schema.progress import showing_progress
from ocr_train.cli.options import SERVED, InferenceOptions, ModelPath, ServedName, option_in, with_option_groups
from ocr_train.cli.output import AsJson, console

_LISTED = 20
_LAYOUT, _DECODING = "A layout from elsewhere", "Decoding"


@with_option_groups
def parse(
    inference: InferenceOptions,
    inputs: Annotated[list[Path], typer.Argument(help="PDFs, images, and folders of them.", metavar="INPUT...")],
    output: Annotated[Path, typer.Option(help="A folder for the Markdown and the records. A rerun resumes.")],
    profile: Annotated[
        str | None, typer.Option(help="A name, a YAML file or an export's folder.", show_default="the export's own")
    ] = None,
    benchmark: Annotated[
        Literal["olmocr-bench", "omnidocbench"] | None, typer.Option("--for", help="Write the files for its scorer.")
    ] = None,
    shard: Annotated[str | None, typer.Option(help="I/N: this job's share of N, with I from 0.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace what another reading left in --output.")
    ] = False,
    as_json: AsJson = False,
    model_path: ModelPath = None,
    server: Annotated[
        list[str] | None, option_in(SERVED, "Such as http://host:8000/v1, once for each. Key: $OPENAI_API_KEY.")
    ] = None,
    model: ServedName = None,
    concurrency: Annotated[int, option_in(SERVED, "Requests open at each server.", min=1, max=4096)] = 64,
    layout_from: Annotated[Path | None, option_in(_LAYOUT, "The --output of an earlier parse.")] = None,
    layout_model_path: Annotated[str | None, option_in(_LAYOUT, "A second model, which finds the regions.")] = None,
    layout_server: Annotated[list[str] | None, option_in(_LAYOUT, "The same, behind servers.")] = None,
    layout_model: Annotated[str | None, option_in(_LAYOUT, "Its name there.")] = None,
    layout_profile: Annotated[str | None, option_in(_LAYOUT, "Its profile.")] = None,
    attempts: Annotated[int, option_in(_DECODING, "For a response that loops, is cut off or is broken.", min=1)] = 6,
    max_new_tokens: Annotated[int | None, option_in(_DECODING, min=1, show_default="the profile's")] = None,
    seed: Annotated[int, option_in(_DECODING, "For the attempts after the first.")] = 0,
    pdf_text: Annotated[bool, option_in(_DECODING, "Show the model the PDF's own text too.")] = False,
) -> None:
    """Read PDFs and images to Markdown, with a model folder or servers. Exit 1 if a page or a file is not read."""
    for flag, path, urls, name in (
        ("", model_path, server, model),
        ("layout-", layout_model_path, layout_server, layout_model),
    ):
        if (urls and path) or (name and not urls):
            raise ocr_schema.ConfigError(
                f"Give either --{flag}model-path, or --{flag}server with --{flag}model if it serves several."
            )
    with showing_progress(unit="rows", units={"Listing": "files", "Reading": "pages"}) as on_progress:
        result = ocr_train.parse(
            inputs,
            output,
            model=model if server else model_path or os.environ.get("MODEL_PATH"),
            servers=server or (),
            profile=profile,
            layout_model=layout_model or layout_model_path,
            layout_servers=layout_server or (),
            layout_profile=layout_profile,
            layout_from=layout_from,
            benchmark=benchmark,
            shard=shard,
            attempts=attempts,
            max_new_tokens=max_new_tokens,
            seed=seed,
            pdf_text=pdf_text,
            concurrency=concurrency,
            overwrite=overwrite,
            on_progress=on_progress,
            **asdict(inference),
        )
    if as_json:
        print(result.model_dump_json())
    else:
        _print(result)
    failed = [f"{one.file}, page {one.page}: {one.reason}" for one in result.failed_pages]
    problems = _listed("Pages that were not read in full", failed)
    problems += _listed("Files that cannot be read", result.unreadable_files)
    if failed:
        problems.append(
            "A rerun repeats failed requests. For bad responses, see --profile, --attempts, --max-new-tokens."
        )
    if problems:
        raise ocr_schema.OcrError("\n".join(problems))


def _print(result: "ocr_train.Parsing") -> None:
    lines = [
        f"Documents: {result.documents:,}, in {result.output_dir}",
        f"Pages: {result.pages:,}, of which {result.resumed_pages:,} are from an earlier run",
        f"Responses: {result.answers:,}, of which {result.repeated_answers:,} followed a bad one",
        *_listed("Pages without text", [f"{one.file}, page {one.page}" for one in result.empty_pages]),
    ]
    if result.empty_regions:
        lines.append(f"Regions without text: {result.empty_regions:,}")
    if others := ", ".join(f"{count:,} {ending or 'with no ending'}" for ending, count in result.other_files.items()):
        lines.append(f"Files that are no PDF or image: {others}")
    console().print("\n".join(lines), soft_wrap=True)


def _listed(title: str, lines: Sequence[str]) -> list[str]:
    more = ["  --json lists all."] if len(lines) > _LISTED else []
    return [f"{title}: {len(lines):,}", *(f"  {line}" for line in lines[:_LISTED]), *more] if lines else []
