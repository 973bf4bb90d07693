"""VERL's RL dataset, for views and for images that are referenced by a relative path."""

import base64
import json
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets  # type: ignore[import-untyped]
import numpy as np
from verl.utils.dataset.rl_dataset import RLHFDataset

from ocr_schema import SampleError
from ocr_train.data.augmentation import IndexInEpoch, Schedule, SeededPreset, augmented_files
from ocr_train.data.files import image_finders, list_parquet_files, processor_options
from ocr_train.data.images import resolve_image
from ocr_train.data.row_cache import LazyRows
from ocr_train.data.selection import select_rows
from ocr_train.verl_ext import mixture_sampler

_PROCESSOR_OPTIONS = "processor_options"
"""The key in `extra_info` under which our agent loop finds a row's options, as JSON."""
_FILE_NUMBER, _ROW_NUMBER = "ocr_train_file_number", "ocr_train_row_number"


class RlDataset(RLHFDataset):
    """Takes the arguments of `RLHFDataset`, and yields the same rows with their images located."""

    _epoch: int | None = None
    """Set while a training row is read, since VERL passes nothing else on to `_build_messages`."""

    def __init__(self, data_files: str | Iterable[str], **kwargs: Any) -> None:
        files = list_parquet_files(data_files)
        self._finders = image_finders(files)
        self._options = processor_options(files)
        super().__init__(data_files=list(map(str, files)), **kwargs)

    def _read_files_and_tokenize(self) -> None:
        # Replaces VERL's loader, after which a row no longer knows the file that its paths are relative to.
        # That loader also takes a $ or a [ in a file's name for a variable or a pattern.
        files, parts, start = list(map(Path, self.data_files)), [], 0
        for number, table in enumerate(LazyRows(files).tables()):
            numbered = table.append_column(_FILE_NUMBER, [np.full(len(table), number, np.int32)])
            numbered = numbered.append_column(_ROW_NUMBER, [start + np.arange(len(table))])
            start += len(table)
            # Without a fingerprint, `datasets` would hash every row to make one.
            parts.append(datasets.Dataset(numbered, fingerprint=secrets.token_hex(8)))
        rows = datasets.concatenate_datasets(parts)
        selection = select_rows(files, len(rows), self.max_samples, self.config)
        self.schedule = Schedule.of(self.config)
        self.dataframe = self.maybe_filter_out_long_prompts(rows.select(selection.rows))
        self.run_length = selection.run_length
        if self.run_length or self.schedule:
            mixture_sampler.install_in_grpo()

    def __getitem__(self, item: int | IndexInEpoch) -> Any:
        """A prompt is read once for its whole group, so the group sees one image."""
        if not isinstance(item, IndexInEpoch):
            return super().__getitem__(item)
        self._epoch = item.epoch
        try:
            return super().__getitem__(item.item)
        finally:
            self._epoch = None

    def _build_messages(self, example: dict[str, Any], key: str) -> Any:
        number = example.pop(_ROW_NUMBER)
        preset = self.schedule.draw(self._epoch, number) if self.schedule and self._epoch is not None else None
        return self.messages_of(example, example.pop(_FILE_NUMBER), preset)

    def messages_of(self, example: dict[str, Any], file: int, preset: SeededPreset | None = None) -> Any:
        """Return the prompt of a row of the file with this number, and note its processor options in the row."""
        if any(self._options):
            options = json.dumps(self._options[file].get(example.get("task", ""), {}))
            example["extra_info"] = (example.get("extra_info") or {}) | {_PROCESSOR_OPTIONS: options}
        entries = [resolve_image(entry, self._finders[file]) for entry in example.get(self.image_key) or []]
        images = list(map(_undecoded, augmented_files(entries, example, preset) if preset else entries))
        return super()._build_messages({**example, self.image_key: images}, self.prompt_key)


def processor_options_in(row: dict[str, Any]) -> Any:
    return json.loads((row.get("extra_info") or {}).get(_PROCESSOR_OPTIONS) or "{}")


def _undecoded(image: dict[str, Any]) -> dict[str, Any]:
    """VERL opens bytes in its data loader, where one damaged image ends the run. It opens a URL in the rollout."""
    if "cut" in image:
        # Here it is cut once for its whole group. If that fails, the rollout tries again, and counts the failure.
        with suppress(SampleError):
            image = {"bytes": image["cut"].read()}
    if "bytes" in image:
        image["image"] = "data:image;base64," + base64.b64encode(image.pop("bytes")).decode()
    return image
