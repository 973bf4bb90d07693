"""`evaluate`: score a model on a view."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import ocr_schema
import ocr_train
from ocr_schema.progress import showing_progress
from ocr_schema.terminal import print_table
from ocr_schema.vocabulary import Augmentation
from ocr_train.cli.options import SERVED, InferenceOptions, ModelPath, ServedName, option_in, with_option_groups
from ocr_train.cli.output import AsJson, console


@with_option_groups
def evaluate(
    inference: InferenceOptions,
    view: Annotated[str, typer.Option(help="A view's path, or its name under OCR_DATA_ROOT.")],
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    limit: Annotated[int | None, typer.Option(min=1, help="Score this many rows, spread over the split.")] = None,
    shuffle_images: Annotated[
        bool, typer.Option("--shuffle-images", help="A control: show each row another row's image.")
    ] = False,
    augment: Annotated[Augmentation | None, typer.Option(help="Damage every image, to measure robustness.")] = None,
    output: Annotated[Path | None, typer.Option(help="A folder for predictions and scores. A rerun resumes.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Discard the predictions in --output.")] = False,
    as_json: AsJson = False,
    model_path: ModelPath = None,
    server: Annotated[str | None, option_in(SERVED, "Such as http://host:8000/v1. Key: $OPENAI_API_KEY.")] = None,
    model: ServedName = None,
    concurrency: Annotated[int, option_in(SERVED, "Requests open at once.", min=1, max=4096)] = 16,
    samples: Annotated[int, option_in("Decoding", "Responses a row.", min=1)] = 1,
    temperature: Annotated[float | None, option_in("Decoding", show_default="0 for one sample, else 1")] = None,
    top_p: Annotated[float, option_in("Decoding")] = 1.0,
    seed: Annotated[int, option_in("Decoding")] = 0,
    max_new_tokens: Annotated[int, option_in("Decoding", "Longer responses are cut off, and counted.", min=1)] = 4096,
) -> None:
    """Score a model folder or a server on a split of a view. Exit 1 if a request failed."""
    if (server and model_path) or (model and not server):
        raise ocr_schema.ConfigError("Give either --model-path, or --server with --model if it serves several.")
    with showing_progress(unit="rows") as on_progress:
        evaluation = ocr_train.evaluate(
            model if server else model_path or os.environ.get("MODEL_PATH"),
            view,
            server=server,
            split=split,
            limit=limit,
            samples=samples,
            temperature=temperature,
            top_p=top_p,
            seed=seed,
            max_new_tokens=max_new_tokens,
            shuffle_images=shuffle_images,
            augment=augment,
            concurrency=concurrency,
            output_dir=output,
            overwrite=overwrite,
            on_progress=on_progress,
            **asdict(inference),
        )
    if as_json:
        print(evaluation.model_dump_json())
    else:
        _print_scores(evaluation)
        if output:
            command = shlex.join(["ocr-data", "score-predictions", "--view", view, "--predictions", str(output)])
            console().print(f"To see the worst cases: {command}", soft_wrap=True)
    if failed := evaluation.overall.failed:
        causes = "".join(f"\n  {count:,} x {error}" for error, count in evaluation.errors.items())
        remedy = "The same command asks for those again" if output else "With --output, a rerun asks for only those"
        raise ocr_schema.OcrError(f"{failed:,} requests failed, and are left out of the scores. {remedy}.{causes}")


def _print_scores(evaluation: "ocr_train.Evaluation") -> None:
    from ocr_rewards.evaluation import Breakdown, error_table, score_table

    scores = Breakdown(evaluation.overall, evaluation.tasks, evaluation.sources, evaluation.tasks_by_source)
    shuffled = ", images shuffled" if evaluation.shuffled_images else ""
    augmented = f", augmented with {evaluation.augment}" if evaluation.augment else ""
    console().print(f"{evaluation.model} on {evaluation.view}/{evaluation.split}{shuffled}{augmented}", soft_wrap=True)
    if resumed := evaluation.resumed_answers:
        console().print(f"{resumed:,} responses are from an earlier run. --overwrite asks for them again.")
    tables = [score_table(scores)]
    if evaluation.error_rates:
        tables.append(error_table(evaluation.error_rates))
    for rows in tables:
        print_table(console(), rows, range(2, len(rows[0])))
        console().line()
    for task, versions in evaluation.versions.items():
        line = f"{task}: prompt {', '.join(versions.prompts)}; reward {', '.join(versions.rewards)}"
        console().print(line, style="dim", soft_wrap=True)
