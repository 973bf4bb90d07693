"""Put single rows through the trainer's own dataset class, for `check`. No file is indexed, and nothing is written."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from hydra.utils import get_class
from omegaconf import OmegaConf

from ocr_train.models.chat import Chat, has_only_images, image_parts
from ocr_train.models.registry import family_of_processor
from ocr_train.verl_ext.rl_dataset import RlDataset, processor_options_in


class Sequence(NamedTuple):
    ids: list[int]
    trained: list[bool]


def load_row(data: Any, tokenizer: Any, processor: Any, file: Path, row: dict[str, Any]) -> list[Sequence]:
    """Return one sequence, or a pair's two. `data` is that part of VERL's config. GRPO's has only the prompt."""
    own = get_class(f"{data.custom_cls.path.removeprefix('pkg://')}.{data.custom_cls.name}")
    reading = dict.fromkeys(("_download", "_read_files_and_process", "_read_files_and_tokenize"), lambda _: None)
    whole = {"max_length": sys.maxsize, "pad_mode": "no_padding"}  # both have checks of their own
    config = OmegaConf.merge(OmegaConf.to_container(data, resolve=True), whole)
    dataset = type(own.__name__, (own,), reading)([str(file)], tokenizer=tokenizer, processor=processor, config=config)
    if isinstance(dataset, RlDataset):
        ids = _prompt_ids(dataset.messages_of(row, 0), row, config, tokenizer, processor)
        return [Sequence(ids, [False] * len(ids))]
    encoded = dataset.encode(row, 0)
    sequences = encoded if isinstance(encoded, list) else [encoded]
    return [Sequence(one["input_ids"].tolist(), one["loss_mask"].bool().tolist()) for one in sequences]


def _prompt_ids(messages: Any, row: dict[str, Any], data: Any, tokenizer: Any, processor: Any) -> list[int]:
    if not has_only_images(messages):
        return []
    family, preprocessor = family_of_processor(processor), processor or tokenizer
    own = processor_options_in(row)
    text = Chat(preprocessor, data.get("apply_chat_template_kwargs")).prompt(messages, row.get("task"))
    images = [family.open_image(part, processor) for part in image_parts(messages)]
    return family.encode(preprocessor, text, images, {**data.get("mm_processor_kwargs", {}), **own})[0]
