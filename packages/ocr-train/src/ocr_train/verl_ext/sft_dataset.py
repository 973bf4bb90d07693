"""VERL's SFT dataset, reading one row at a time: for views, and for images that are referenced by a relative path."""

# mypy: allow-untyped-calls

import copy
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset
from verl.utils.tokenizer.chat_template import extract_system_prompt_and_generation

from ocr_schema import OcrError
from ocr_train.data.files import group_by_image_root, list_parquet_files, processor_options
from ocr_train.data.images import resolve_image
from ocr_train.data.lazy_rows import LazyRows
from ocr_train.data.selection import select_rows
from ocr_train.models.registry import family_of_processor


class SftDataset(MultiTurnSFTDataset):
    """Takes the arguments of `MultiTurnSFTDataset`, and yields the same tensors."""

    def __init__(self, parquet_files: str | Iterable[str], *, config: Any = None, **kwargs: Any) -> None:
        self.files, self._config = list_parquet_files(parquet_files), config or {}
        self._image_roots = [root for root, group in group_by_image_root(self.files) for _ in group]
        self._options = processor_options(self.files)
        super().__init__(parquet_files=list(map(str, self.files)), config=config, **kwargs)

    def _read_files_and_process(self) -> None:
        # Replaces VERL's loader, which reads every file into pandas.
        options = [self.image_key, self.video_key, self.tools_key, self.enable_thinking_key]
        self._stored = LazyRows(self.files, ["id", "task", *self._text_columns(), *options])
        self.total = len(self._stored)
        selection = select_rows(self.files, self.total, self.max_samples, self._config)
        self.rows, self.run_length = selection.rows, selection.run_length
        self.system_prompt, self.generation_prompt = extract_system_prompt_and_generation(
            self.tokenizer, **self.apply_chat_template_kwargs
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, item: int) -> Any:
        number = int(self.rows[item])
        row, (file, _) = self._stored[number], self._stored.locate(number)
        try:
            return self._encode(self._with_media_located(row, file), self._options[file].get(row.get("task", ""), {}))
        except Exception as error:
            raise OcrError(
                f"{self.name_of(number)} cannot be trained on. "
                f"{type(error).__name__}: {error}. `ocr-train check` lists such rows."
            ) from error

    def name_of(self, number: int) -> str:
        file, number_in_file = self._stored.locate(number)
        row_id = self._stored[number].get("id")
        return f"Row {number_in_file}{f' (id {row_id})' if row_id else ''} of {self.files[file]}"

    def _text_columns(self) -> list[str]:
        return [self.messages_key]

    def _with_media_located(self, row: dict[str, Any], file: int) -> dict[str, Any]:
        images = [resolve_image(entry, self._image_roots[file]) for entry in row.get(self.image_key) or []]
        if not (family := family_of_processor(self.processor)).is_known_to_verl:
            images = [family.open_image(entry, self.processor) for entry in images]  # type: ignore[misc]
        media = {self.image_key: images, self.video_key: row.get(self.video_key) or []}
        # VERL wants a processor as soon as a row has one of these columns, even an empty one.
        kept = {key: entries for key, entries in media.items() if entries or (key in row and self.processor)}
        return {key: value for key, value in row.items() if key not in media} | kept

    def _encode(self, row: dict[str, Any], options: dict[str, Any]) -> Any:
        """Hand VERL's own `__getitem__` a dataset of this one row."""
        single = copy.copy(self)
        thinking = row.get(self.enable_thinking_key)
        vars(single).update(
            dataframe=SimpleNamespace(iloc=[SimpleNamespace(to_dict=lambda: row)]),
            tools=[row.get(self.tools_key)],
            enable_thinking=None if thinking is None else [thinking],
        )
        if options and self.processor:
            # A copy, since transformers writes into it.
            single.apply_chat_template_kwargs = {**self.apply_chat_template_kwargs, "processor_kwargs": dict(options)}
        encoded = MultiTurnSFTDataset.__getitem__(single, 0)
        if not (family := family_of_processor(self.processor)).is_known_to_verl:
            images = encoded.get("multi_modal_inputs", {})
            encoded["position_ids"] = family.position_ids(self.processor, encoded["input_ids"], images)
        return encoded
