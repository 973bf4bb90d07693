"""VERL's SFT dataset, reading one row at a time: for views, and for images that are referenced by a relative path."""

import copy
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset
from verl.utils.tokenizer.chat_template import extract_system_prompt_and_generation

from ocr_schema import OcrError
from ocr_train.data.augmentation import COLUMNS, IndexInEpoch, Schedule, SeededPreset, augmented
from ocr_train.data.files import image_finders, list_parquet_files, processor_options
from ocr_train.data.images import resolve_image
from ocr_train.data.row_cache import LazyRows
from ocr_train.data.selection import select_rows
from ocr_train.models.chat import Chat, Message, has_only_images, image_parts
from ocr_train.models.registry import family_of_processor


class SftDataset(MultiTurnSFTDataset):
    """Takes the arguments of `MultiTurnSFTDataset`. It trains on each reply and one token that stops generation."""

    def __init__(self, parquet_files: str | Iterable[str], *, config: Any = None, **kwargs: Any) -> None:
        self.files, self._config = list_parquet_files(parquet_files), config or {}
        self._finders = image_finders(self.files)
        self._options = processor_options(self.files)
        self.schedule = Schedule.of(self._config)
        super().__init__(parquet_files=list(map(str, self.files)), config=config, **kwargs)

    def _read_files_and_process(self) -> None:
        # Replaces VERL's loader, which reads every file into pandas.
        options = [self.image_key, self.video_key, self.tools_key, self.enable_thinking_key]
        options += [column for column in COLUMNS if self.schedule and column != "task"]
        self._stored = LazyRows(self.files, ["id", "task", *self._text_columns(), *options])
        self.total = len(self._stored)
        selection = select_rows(self.files, self.total, self.max_samples, self._config)
        self.rows, self.run_length = selection.rows, selection.run_length

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, item: int | IndexInEpoch) -> Any:
        number, preset = self.row_and_preset(item)
        try:
            return self.encode(self._stored[number], self._stored.locate(number)[0], preset)
        except Exception as error:
            raise OcrError(
                f"{self.name_of(number)} cannot be trained on. {type(error).__name__}: {error}. Correct or remove it."
            ) from error

    def row_and_preset(self, item: int | IndexInEpoch) -> tuple[int, SeededPreset | None]:
        if not isinstance(item, IndexInEpoch):
            return int(self.rows[item]), None
        number = int(self.rows[item.item])
        return number, self.schedule.draw(item.epoch, number) if self.schedule else None

    def encode(self, row: dict[str, Any], file: int, preset: SeededPreset | None = None) -> Any:
        """Return the tensors of a row of the file with this number."""
        return self._encode(
            self._with_media_opened(row, file, preset), self._options[file].get(row.get("task", ""), {})
        )

    def name_of(self, number: int) -> str:
        file, number_in_file = self._stored.locate(number)
        row_id = self._stored[number].get("id")
        return f"Row {number_in_file}{f' (id {row_id})' if row_id else ''} of {self.files[file]}"

    def _text_columns(self) -> list[str]:
        return [self.messages_key]

    def _with_media_opened(self, row: dict[str, Any], file: int, preset: SeededPreset | None = None) -> dict[str, Any]:
        entries = [resolve_image(entry, self._finders[file]) for entry in row.get(self.image_key) or []]
        if entries and not self.processor:
            raise ValueError("the model reads no images")
        entries = augmented(entries, row, preset) if preset else entries
        images = [family_of_processor(self.processor).open_image(entry, self.processor) for entry in entries]
        media = {self.image_key: images, self.video_key: row.get(self.video_key) or []}
        # VERL wants a processor as soon as a row has one of these columns, even an empty one.
        kept = {key: entries for key, entries in media.items() if entries or (key in row and self.processor)}
        return {key: value for key, value in row.items() if key not in media} | kept

    def _encode(self, row: dict[str, Any], options: dict[str, Any]) -> Any:
        """Hand VERL's own `__getitem__` a dataset of this one row."""
        single: Any = copy.copy(self)
        thinking = row.get(self.enable_thinking_key)
        vars(single).update(
            dataframe=SimpleNamespace(iloc=[SimpleNamespace(to_dict=lambda: row)]),
            tools=[row.get(self.tools_key)],
            enable_thinking=None if thinking is None else [thinking],
        )
        if row.get(self.video_key) or row.get(self.tools_key) or not _is_plain(row[self.messages_key]):
            single.system_prompt, single.generation_prompt = extract_system_prompt_and_generation(
                self.tokenizer, **self.apply_chat_template_kwargs
            )
            if options and self.processor:  # a copy, since transformers writes into it
                single.apply_chat_template_kwargs = {**self.apply_chat_template_kwargs, "processor_kwargs": {**options}}
        else:
            # VERL would render each turn alone, and guess where the reply begins.
            single._process_single_message = lambda **turn: self._as_one_turn(options, **turn)
            single.sanity_check = lambda *_: None
        encoded = MultiTurnSFTDataset.__getitem__(single, 0)
        if self.processor and encoded["position_ids"].dim() == 1:  # VERL knows only Qwen's M-RoPE
            family, images = family_of_processor(self.processor), encoded.get("multi_modal_inputs", {})
            encoded["position_ids"] = family.position_ids(self.processor, encoded["input_ids"], images)
        return encoded

    def _as_one_turn(
        self, options: dict[str, Any], index: int, full_message: list[Message], enable_thinking: bool | None, **_: Any
    ) -> Any:
        """Return ids, loss mask, attention mask and image tensors: all of them for the first turn, and then none."""
        thinking = {} if enable_thinking is None else {"enable_thinking": enable_thinking}
        ids, trained, images = ([], [], {}) if index else self._tokenized(full_message, options, thinking)
        tensors = (torch.tensor(values, dtype=torch.long) for values in (ids, trained, [1] * len(ids)))
        return *tensors, images

    def _tokenized(
        self, messages: Sequence[Message], options: dict[str, Any], thinking: dict[str, bool]
    ) -> tuple[list[int], list[bool], dict[str, Any]]:
        processor: Any = self.processor or self.tokenizer
        family = family_of_processor(self.processor)
        segments = Chat(processor, {**self.apply_chat_template_kwargs, **thinking}).segments(messages)
        images: list[list[Any]] = [[]]  # of each passage
        for turn in messages:
            if turn["role"] == "assistant":
                images += [[], []]
            else:
                images[-1] += [family.open_image(part, self.processor) for part in image_parts([turn])]
        ids, trained, tensors = [], [], []
        for segment, own in zip(segments, images, strict=True):
            own_ids, own_tensors = family.encode(processor, segment.text, own, options)
            ids += own_ids
            trained += [segment.is_trained] * len(own_ids)
            if own:
                tensors.append(own_tensors)
        if len(tensors) > 1:
            tensors = [family.batch_images(tensors, processor.config)]
        return ids, trained, tensors[0] if tensors else {}


def _is_plain(messages: Sequence[Message]) -> bool:
    """Tool calls, separate reasoning, videos and sounds are left to VERL's own rendering."""
    more = (value for turn in messages for key, value in turn.items() if key not in ("role", "content"))
    return not any(more) and has_only_images(messages)
