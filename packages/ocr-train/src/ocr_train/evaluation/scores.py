"""Predict each row of a split, and score it with the row's own reward."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from ocr_rewards import RewardError
from ocr_rewards.evaluation import (
    Breakdown,
    ErrorRates,
    ErrorSheet,
    MarkupSurvey,
    Score,
    ScoredAnswer,
    ScoreSheet,
    Versions,
    edits_of_answer,
    score_answer,
)
from ocr_schema import ConfigError, StoreError, View, stored_profiles
from ocr_schema.configs import ClosedModel, did_you_mean
from ocr_schema.disk import replacing, write_atomically
from ocr_schema.vocabulary import Augmentation
from ocr_train.data.augmentation import SeededPreset
from ocr_train.data.files import processor_options
from ocr_train.evaluation.examples import read_examples, read_rows, with_shuffled_images
from ocr_train.evaluation.predictions import SCORED, SCORES, Decoding, Journal, open_journal, predict
from ocr_train.inference.models import ModelFinder
from ocr_train.inference.requests import require_positive
from ocr_train.inference.tasks import run_to_end
from ocr_train.settings import Device

_logger = logging.getLogger(__name__)

_ANSWERS_PER_WRITE = 4096


class Evaluation(ClosedModel):
    """A model's scores on one split of a view: overall, by task and by source."""

    format_version: int = 1
    model: str
    server: str | None
    device: str | None
    """None if no model was loaded: a server answered, or an earlier run had answered all."""
    view: str
    view_fingerprint: str
    split: str
    shuffled_images: bool
    samples: int
    decoding: Decoding
    output_dir: Path | None
    resumed_answers: int
    overall: Score
    tasks: dict[str, Score]
    sources: dict[str, Score]
    tasks_by_source: dict[str, dict[str, Score]]
    versions: dict[str, Versions]
    errors: dict[str, int]
    """The five commonest reasons for which requests failed."""
    error_rates: Breakdown[ErrorRates] | None = None
    """The character and word error rates of the text and page rows."""
    augment: Augmentation | None = None


def evaluate(
    model: str | Path | None,
    view: str | Path,
    *,
    server: str | None = None,
    split: str = "test",
    limit: int | None = None,
    samples: int = 1,
    temperature: float | None = None,
    top_p: float = 1.0,
    seed: int = 0,
    max_new_tokens: int = 4096,
    shuffle_images: bool = False,
    augment: Augmentation | None = None,
    batch_size: int = 8,
    device: Device | None = None,
    trust_remote_code: bool = False,
    concurrency: int = 16,
    retries: int = 4,
    timeout_seconds: float = 600,
    output_dir: Path | None = None,
    overwrite: bool = False,
    on_progress: Callable[[str, int, int], None] = lambda step, done, total: None,
) -> Evaluation:
    """Score a model's responses to a split of a view of any stage.

    `model` is a Hugging Face folder, a Hub id or a reference such as `sft:best`. With `server`, it is the name that the
    server knows, and may be None if there is only one. One sample a row is greedy, and more are drawn at temperature 1.
    With `shuffle_images`, each row is shown another row's image. A model that still scores well is not reading.
    `augment` degrades every image with that preset and `seed`, in the same way for every model.
    `output_dir` receives the responses as they come, and a second call asks only for those that are missing or failed.
    `on_progress` gets the step, `Predicting` or `Scoring`, with the responses done and the responses in all.
    """
    require_positive(samples=samples, batch_size=batch_size, concurrency=concurrency, limit=limit)
    if augment not in (None, *get_args(Augmentation)):
        raise ConfigError(f"{augment!r} is no preset. {did_you_mean(str(augment), get_args(Augmentation))}")
    decoding = _decoding(samples, temperature, top_p, seed, max_new_tokens)
    with ExitStack() as held:
        held.enter_context(View.open(view).in_use())
        opened = View.open(view)
        ids = [row["id"] for row in read_rows(opened, split, limit, ["id"])]

        finder = ModelFinder("evaluate", device, batch_size, trust_remote_code, concurrency, retries, timeout_seconds)
        found = finder.find(model, server)
        if not server:
            _warn_of_other_profile(Path(found.name), opened)
        request = {"model": found.identity, "view": opened.manifest.fingerprint, "split": split, **dict(decoding)}
        request["shuffled_rows"] = len(ids) if shuffle_images else None
        request["augment"] = augment
        folder = Path(output_dir or held.enter_context(TemporaryDirectory())).absolute()
        journal = held.enter_context(open_journal(folder, request, overwrite=overwrite))

        missing = sum((row_id, sample) not in journal for row_id in ids for sample in range(samples))
        predictor = found.load(list(processor_options(opened.files(split))[0].values())) if missing else None
        if predictor:
            on_progress("Predicting", 0, missing)
            examples, done = read_examples(opened, split, limit, augment and SeededPreset(augment, str(seed))), count(1)
            examples = with_shuffled_images(examples) if shuffle_images else examples
            asked = ((one, n) for one in examples for n in range(samples) if (one.id, n) not in journal)
            run_to_end(
                predict(predictor, asked, decoding, journal, lambda: on_progress("Predicting", next(done), missing))
            )

        rows, edits = read_rows(opened, split, limit, ScoredAnswer.VIEW_COLUMNS), ErrorSheet()
        answers = _scored(rows, journal, samples, edits, lambda done: on_progress("Scoring", done, len(ids) * samples))
        sheet, errors = _write_scored(answers, folder / SCORED, opened)
        evaluation = Evaluation(
            model=found.name,
            server=found.url,
            device=predictor.device if predictor else None,
            view=opened.manifest.name,
            view_fingerprint=opened.manifest.fingerprint,
            split=split,
            shuffled_images=shuffle_images,
            augment=augment,
            samples=samples,
            decoding=decoding,
            output_dir=folder if output_dir else None,
            resumed_answers=len(ids) * samples - missing,
            **vars(sheet.scores()),
            versions=sheet.versions(),
            errors=dict(errors.most_common(5)),
            error_rates=edits.rates(),
        )
        write_atomically(folder / SCORES, evaluation.model_dump_json(indent=1).encode() + b"\n")
        return evaluation


def _decoding(samples: int, temperature: float | None, top_p: float, seed: int, max_new_tokens: int) -> Decoding:
    if samples > 1 and temperature == 0:
        raise ConfigError(f"At --temperature 0, all {samples} samples would be the same. Raise it, or leave it out.")
    if temperature is None:
        temperature = 1.0 if samples > 1 else 0.0
    try:
        return Decoding(max_new_tokens=max_new_tokens, temperature=temperature, top_p=top_p, seed=seed)
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"--{str(first['loc'][0]).replace('_', '-')} is {first['input']}. {first['msg']}.") from None


def _warn_of_other_profile(model: Path, view: View) -> None:
    trained, asked = stored_profiles(model).values(), view.profile
    if asked is None:
        return
    for task in sorted({rows.task for rows in view.manifest.row_counts}):
        formats = {(one.target_serialization.get(task), one.label_template.get(task)) for one in trained}
        if formats and (asked.target_serialization[task], asked.label_template.get(task)) not in formats:
            _logger.warning("%s was trained with another profile, and may answer %s in another format.", model, task)


def _scored(
    rows: Iterable[dict[str, str]],
    journal: Journal,
    samples: int,
    edits: ErrorSheet,
    on_progress: Callable[[int], None],
) -> Iterator[ScoredAnswer]:
    markup = MarkupSurvey()
    for done, (row, sample) in enumerate(((row, sample) for row in rows for sample in range(samples)), 1):
        try:
            answer = score_answer(row, **journal[row["id"], sample].model_dump(exclude={"id"}))
        except RewardError as error:
            raise StoreError(str(error)) from None
        edits.add(answer, None if answer.error else edits_of_answer(row, answer.prediction or ""))
        markup.add_text(row, answer.prediction)
        markup.add_score(answer)
        on_progress(done)
        yield answer
    for warning in markup.warnings():
        _logger.warning("%s", warning)


def _write_scored(answers: Iterator[ScoredAnswer], path: Path, view: View) -> tuple[ScoreSheet, Counter[str]]:
    sheet, errors = ScoreSheet(), Counter[str]()
    schema = pa.schema(ScoredAnswer.COLUMNS.items(), ScoredAnswer.file_metadata(view.manifest.fingerprint))
    with replacing(path) as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        while batch := list(islice(answers, _ANSWERS_PER_WRITE)):
            writer.write_table(pa.table(ScoredAnswer.as_columns(batch), schema))
            errors.update(answer.error for answer in batch if answer.error)
            for answer in batch:
                sheet.add(answer)
    return sheet, errors
