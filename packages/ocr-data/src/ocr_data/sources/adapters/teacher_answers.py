"""Questions with several sampled answers. The ground truth is what most of them put in a box."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from ocr_data.errors import SampleError
from ocr_data.sources.example import Entry
from ocr_data.sources.image_finder import ImageFinder
from ocr_data.sources.prompts import without_image_token
from ocr_data.sources.rows import each_row
from ocr_data.sources.rows.row import Row, as_text
from ocr_rewards import RewardError, extract_boxed, majority_vote, score_boxed
from ocr_schema.configs import TeacherAnswersConfig, as_list


def read_teacher_answers(config: TeacherAnswersConfig) -> Iterator[Entry]:
    return each_row(config, "*.jsonl", partial(_example, config))


def _example(config: TeacherAnswersConfig, finder: ImageFinder, row: Row) -> Entry:
    columns = config.columns
    question = row.text("question", columns.question, required=True) or ""
    replies = [reply for name in columns.answers or [None] for reply in _replies(row, name)]
    images = as_list(row.get("image", columns.image) or [])
    if len(images) > 1:
        return row.dropped("several_images")
    if not images and "<image>" in question:
        raise SampleError("the question has an <image>, but the row names none. Add it under `image`.")
    if (answer := majority_vote(map(extract_boxed, replies))) is None:
        return row.dropped("no_boxed_answer")
    try:
        agreeing = [reply for reply in replies if score_boxed(reply, answer).score == 1]
    except RewardError as error:
        return row.dropped("no_boxed_answer", error)
    split = row.word("split", columns.split) or row.file.split
    return row.example(
        "question",
        finder.find(images[0], split) if images else None,
        document=row.name,
        question=without_image_token(question),
        label=agreeing[0] if agreeing else None,
        answer=answer,
        agreement=len(agreeing) / len(replies),
        split=split,
        language=row.word("language"),
    )


def _replies(row: Row, column: str | None) -> list[str]:
    value = row.get("answers", column, required=True)
    if isinstance(value, str) and value.lstrip().startswith("["):  # a list in a CSV cell
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not isinstance(value, list) and column is None:
        raise SampleError("the answers are not a list. Write a JSON list, or name a column for each in `columns`.")
    return [as_text(reply, "answer") or "" for reply in as_list(value)]
