"""Rows of a prompt and two answers, each answer encoded as SFT would encode it."""

from typing import Any, NamedTuple

from ocr_train.data.augmentation import Visit
from ocr_train.verl_ext.sft_dataset import SftDataset

_ANSWERS = ("chosen", "rejected")


class Pair(NamedTuple):
    row: int
    """Its position in the files put end to end."""
    chosen: dict[str, Any]
    rejected: dict[str, Any]
    damaged_in: int | None = None
    """The epoch, if its image is augmented."""


class PairDataset(SftDataset):
    def __getitem__(self, item: int | Visit) -> Pair:
        row, damage = self.row_and_damage(item)
        chosen, rejected = super().__getitem__(item)
        return Pair(row, chosen, rejected, item.epoch if damage and isinstance(item, Visit) else None)

    def _text_columns(self) -> list[str]:
        return ["prompt", *_ANSWERS]

    def _encode(self, row: dict[str, Any], options: dict[str, Any]) -> Any:
        return [self._encode_answer(row, row[column], options) for column in _ANSWERS]

    def _encode_answer(self, row: dict[str, Any], answer: str, options: dict[str, Any]) -> Any:
        sequence = super()._encode(
            row | {self.messages_key: [*row["prompt"], {"role": "assistant", "content": answer}]}, options
        )
        # Every turn of the assistant is marked, but those within the prompt are not being judged.
        mask = sequence["loss_mask"]
        last = int(mask.nonzero()[-1])
        mask[: int((mask[:last] == 0).nonzero()[-1])] = 0
        return sequence
