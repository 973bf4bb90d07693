"""Put a row of each task through the trainer's own dataset, and see that it trains on exactly the reply."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pyarrow.parquet as pq

from ocr_train.checks.files import Part, Split, columns_of
from ocr_train.checks.model import Model
from ocr_train.checks.report import Finding, ShownRow, Span, error, summary_of, unchecked, warning
from ocr_train.models.chat import THINKING_ENDS, Chat
from ocr_train.models.responses import decode, stop_ids
from ocr_train.settings import AnyRun

_ROWS_PER_READ = 16


class Loader:
    def __init__(self, run: AnyRun, config: Any, model: Model) -> None:
        self._run, self._data, self._model = run, config.data, model

    def check(self, train: Split) -> Iterator[Finding]:
        for file, number in _first_row_of_each_task(train.parts):
            try:
                row = _read_row(file, number)
                problem = self._problem(self._replies(row), self._load(file, row))
            except Exception as cause:  # noqa: BLE001 (a template and a processor can raise anything)
                problem = (
                    f"The trainer's loader fails on it. Correct the row, or the model's files. ({summary_of(cause)})"
                )
            if problem:
                yield error("rows", f"Row {number} of {file}: {problem}")
        if self._thinks():
            message = (
                "The model's chat template opens a thinking block. It is closed before a reply that has no reasoning, "
                "here and in the export's template. GRPO leaves it open for questions, and rows that name no task."
            )
            yield warning("model", message)

    def show(self, train: Split, number: int) -> tuple[ShownRow | None, list[Finding]]:
        """`number` counts from 0 through the training files, put end to end."""
        left = number
        for part in train.parts:
            if 0 <= left < part.file_rows:
                try:
                    return self._shown(part.file, left), []
                except Exception as cause:  # noqa: BLE001
                    return None, [error("rows", f"Row {left} of {part.file} does not load. ({summary_of(cause)})")]
            left -= part.file_rows
        last = sum(part.file_rows for part in train.parts) - 1
        return None, [error("rows", f"There is no row {number}. Give --show-row a number from 0 to {last}.")]

    def _shown(self, file: Path, number: int) -> ShownRow:
        row = _read_row(file, number)
        sequence, *rejected = self._load(file, row)
        stretches = self._stretches(sequence)
        return ShownRow(
            file=str(file),
            row=number,
            id=None if row.get("id") is None else str(row["id"]),
            task=None if row.get("task") is None else str(row["task"]),
            tokens=len(sequence.ids),
            trained_tokens=sum(sequence.trained),
            images=len(row.get(columns_of(self._run).images) or ()),
            image_tokens=sum(one.tokens for one in stretches if one.kind == "image"),
            trained_text="".join(one.text for one in stretches if one.kind == "trained"),
            rejected_text=next(("".join(map(self._decode, _trained_runs(one))) for one in rejected), None),
            stretches=tuple(stretches),
        )

    def _stretches(self, sequence: Any) -> list[Span]:
        image = getattr(self._model.config, "image_token_id", None)

        def kind_of(token: tuple[int, bool]) -> Any:
            token_id, is_trained = token
            if token_id == image:
                return "image"
            return "trained" if is_trained else "given"

        stretches = []
        for kind, tokens in groupby(zip(*sequence, strict=True), kind_of):
            ids = [token for token, _ in tokens]
            text = self._decode(ids[:1] if kind == "image" else ids)
            stretches.append(Span(kind=kind, text=text, tokens=len(ids)))
        return stretches

    def _load(self, file: Path, row: dict[str, Any]) -> list[Any]:
        from ocr_train.verl_ext.trial_rows import load_row

        return load_row(self._data, self._model.tokenizer, self._model.processor, file, dict(row))

    def _replies(self, row: dict[str, Any]) -> list[list[Any]]:
        """List, for each sequence, what should be trained."""
        columns = columns_of(self._run)
        if self._run.method == "grpo":
            return [[]]
        own = [turn["content"] for turn in row[columns.turns] if turn["role"] == "assistant"]
        return [[row[name]] for name in columns.responses] or [own]

    def _problem(self, replies: Sequence[Sequence[Any]], sequences: Sequence[Any]) -> str | None:
        for own, sequence in zip(replies, sequences, strict=True):
            if not own or not isinstance(own[-1], str) or THINKING_ENDS in own[-1]:
                continue
            *ids, last = (_trained_runs(sequence) or [[-1]])[-1]
            if last not in stop_ids(self._model.tokenizer):
                return "No token that stops generation is trained, so the model would never stop. Correct its template."
            trained = self._decode(ids)
            if normalize("NFC", trained) != normalize("NFC", own[-1]):
                return (
                    f"The reply is {own[-1][:60]!r}, but the model would learn {trained[:60]!r}. "
                    "Use a model whose tokenizer and template can write it. --show-row prints a whole row."
                )
        return None

    def _thinks(self) -> bool:
        processor = self._model.processor or self._model.tokenizer
        try:
            return bool(Chat(processor, self._data.get("apply_chat_template_kwargs")).closing_of_thinking())
        except ValueError:  # which the rows report
            return False

    def _decode(self, ids: Sequence[int]) -> str:
        return decode(self._model.tokenizer, ids)


def check_loader(
    run: AnyRun, config: Any | None, model: Model | None, train: Split, show_row: int | None, *, rows_are_valid: bool
) -> tuple[ShownRow | None, list[Finding]]:
    if config is None or model is None or not run.uses_our_dataset:
        why = "it needs VERL, a model that loads, and our dataset class"
        if show_row is not None:
            return None, [error("rows", f"No row can be shown: {why}.")]
        return None, [unchecked("rows", f"Which tokens are trained: {why}.")]
    loader = Loader(run, config, model)
    findings = list(loader.check(train)) if rows_are_valid and run.check_rows else []
    row, problems = (None, []) if show_row is None else loader.show(train, show_row)
    return row, findings + problems


def _trained_runs(sequence: Any) -> list[list[int]]:
    runs = groupby(zip(*sequence, strict=True), lambda token: token[1])
    return [[token for token, _ in tokens] for is_trained, tokens in runs if is_trained]


def _first_row_of_each_task(parts: Sequence[Part]) -> list[tuple[Path, int]]:
    first: dict[object, tuple[Path, int]] = {}
    for part in (part for part in parts if part.numbers):
        if "task" not in part.columns:
            first.setdefault(None, (part.file, part.numbers[0]))
            continue
        tasks = pq.read_table(part.file, columns=["task"], partitioning=None)["task"].take(list(part.numbers))
        for task in (task for task in tasks.unique().to_pylist() if task not in first):
            first[task] = part.file, part.numbers[tasks.to_pylist().index(task)]
    return list(first.values())


def _read_row(file: Path, number: int) -> dict[str, Any]:
    with pq.ParquetFile(file) as parquet:
        group = 0
        while number >= parquet.metadata.row_group(group).num_rows:
            number -= parquet.metadata.row_group(group).num_rows
            group += 1
        for batch in parquet.iter_batches(_ROWS_PER_READ, row_groups=[group]):
            if number < len(batch):
                break
            number -= len(batch)
        return dict(batch.slice(number, 1).to_pylist()[0])
