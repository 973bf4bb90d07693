"""Rows of a prompt and two responses, each response encoded as SFT would encode it."""

from typing import Any, NamedTuple

from ocr_train.data.augmentation import IndexInEpoch
from ocr_train.verl_ext.sft_dataset import SftDataset

_RESPONSES = ("chosen", "rejected")


class Pair(NamedTuple):
    row: int
    """Its position in the files put end to end."""
    chosen: dict[str, Any]
    rejected: dict[str, Any]
    augmented_in: int | None = None
    """The epoch, if its image is augmented."""


class PairDataset(SftDataset):
    def __getitem__(self, item: int | IndexInEpoch) -> Pair:
        row, preset = self.row_and_preset(item)
        chosen, rejected = super().__getitem__(item)
        return Pair(row, chosen, rejected, item.epoch if preset and isinstance(item, IndexInEpoch) else None)

    def _text_columns(self) -> list[str]:
        return ["prompt", *_RESPONSES]

    def _encode(self, row: dict[str, Any], options: dict[str, Any]) -> Any:
        return [self._encode_response(row, row[column], options) for column in _RESPONSES]

    def _encode_response(self, row: dict[str, Any], response: str, options: dict[str, Any]) -> Any:
        sequence = super()._encode(
            row | {self.messages_key: [*row["prompt"], {"role": "assistant", "content": response}]}, options
        )
        # Every turn of the assistant is marked, but those within the prompt are not being judged.
        mask = sequence["loss_mask"]
        last = int(mask.nonzero()[-1])
        mask[: int((mask[:last] == 0).nonzero()[-1])] = 0
        return sequence
