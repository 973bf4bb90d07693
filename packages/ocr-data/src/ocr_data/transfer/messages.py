"""Write a view as the `messages` and `images` records that ms-swift and LLaMA-Factory read."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Literal

import numpy as np

from ocr_data.errors import DataError
from ocr_data.views.folders import check_shards_are_whole, locked_view, open_shard
from ocr_schema import SPLITS, DataRoots, View
from ocr_schema.disk import replacing, write_atomically
from ocr_schema.images import RowImage

logger = logging.getLogger(__name__)

Trainer = Literal["ms-swift", "llama-factory"]

_INDEX = "dataset_info.json"
_MARK = ".messages"
_TAGS = {"role_tag": "role", "content_tag": "content"} | {
    f"{role}_tag": role for role in ("user", "assistant", "system")
}


@dataclass(frozen=True)
class MessageFiles:
    files: dict[str, Path]
    rows: dict[str, int]
    """Both by split."""


def write_messages(
    view: str | Path,
    destination: Path,
    *,
    trainer: Trainer = "ms-swift",
    roots: DataRoots | None = None,
    on_progress: Callable[[str, int, int], None] = lambda *_: None,
) -> MessageFiles:
    """Write `<split>.jsonl`, in a mixture's order if there is one. Image paths are absolute.

    The two trainers read the same SFT records, and differ in how they take a pair or a reward's ground truth.
    """
    folder = Path(destination).resolve()
    with locked_view(view, roots) as opened:
        check_shards_are_whole(opened)
        if folder.is_file() or (any(folder.glob("*")) and not (folder / _MARK).exists()):
            raise DataError(f"{folder} holds other files. Give a new or empty folder.")
        tasks = {count.task for count in opened.manifest.row_counts}
        for task, options in opened.profile.processor.items() if opened.profile else ():
            if options and task in tasks:
                logger.warning(
                    "The records do not hold %s's processor options. Set them in %s: %s", task, trainer, options
                )
        write_atomically(folder / _MARK, b"")
        files, rows = {split: folder / f"{split}.jsonl" for split in opened.manifest.splits}, {}
        for split, path in files.items():
            lines = _lines(opened, split, folder, trainer, on_progress)
            with replacing(path) as file:
                mixture = opened.manifest.mixture if split == "train" else None
                if mixture:
                    _write_in_order(lines, np.load(opened.root / mixture.order.path, mmap_mode="r"), file, folder)
                else:
                    file.writelines(lines)
            rows[split] = mixture.order.rows if mixture else opened.manifest.split_counts[split]
        for split in set(SPLITS) - files.keys():
            (folder / f"{split}.jsonl").unlink(missing_ok=True)
        if trainer == "llama-factory" or opened.manifest.stage == "sft":
            write_atomically(folder / _INDEX, json.dumps(_llama_factory_index(opened), indent=1).encode())
        else:
            (folder / _INDEX).unlink(missing_ok=True)
    return MessageFiles(files, rows)


def _lines(
    view: View, split: str, folder: Path, trainer: Trainer, on_progress: Callable[[str, int, int], None]
) -> Iterator[bytes]:
    paths = view.files(split)
    for done, path in enumerate(paths):
        on_progress(split, done, len(paths))
        for row in _rows_of(path):
            images = [str(_image_file(view.images.find(image), folder)) for image in row["images"]]
            record = {"id": row["id"], **_turns(row, trainer), "images": images}
            yield json.dumps(record, ensure_ascii=False).encode() + b"\n"
    on_progress(split, len(paths), len(paths))


def _rows_of(path: Path) -> Iterator[dict[str, Any]]:
    with open_shard(path) as shard:
        for batch in shard.iter_batches(256):
            yield from batch.to_pylist()


def _turns(row: dict[str, Any], trainer: Trainer) -> dict[str, Any]:
    def reply(text: str) -> dict[str, str]:
        return {"role": "assistant", "content": text}

    if "chosen" in row and trainer == "llama-factory":
        return {"messages": row["prompt"], "chosen": reply(row["chosen"]), "rejected": reply(row["rejected"])}
    if "chosen" in row:
        return {"messages": [*row["prompt"], reply(row["chosen"])], "rejected_response": row["rejected"]}
    if row["stage"] == "rlvr" and trainer == "ms-swift":
        truth, reward = row["reward_model"]["ground_truth"], row["extra_info"]["reward_profile"]
        return {"messages": row["prompt"], "solution": truth, "reward_profile": reward}
    if not row["label"] and row.get("reward_model", {}).get("ground_truth"):
        raise DataError(f"{row['id']} has checks and no transcript. Only an rlvr view for ms-swift can hold it.")
    return {"messages": [*row["prompt"], reply(row["label"])]}


def _image_file(image: RowImage, folder: Path) -> Path:
    if isinstance(image.source, str):
        return Path(image.source)
    content = image.read()
    name = sha256(content).hexdigest()[:24]
    path = folder / "images" / name[:2] / (name + (".png" if content[1:4] == b"PNG" else ".jpg"))
    if not path.exists() or path.stat().st_size != len(content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return path


def _write_in_order(lines: Iterator[bytes], order: np.ndarray[Any, Any], file: IO[bytes], folder: Path) -> None:
    with TemporaryFile(dir=folder) as rows:
        ends = np.fromiter(map(rows.write, lines), np.int64).cumsum()
        for position in order:
            rows.seek(ends[position - 1] if position else 0)
            file.write(rows.readline())


def _llama_factory_index(view: View) -> dict[str, Any]:
    is_ranked = view.manifest.stage == "preference"
    names = ("messages", "images", "chosen", "rejected") if is_ranked else ("messages", "images")
    columns = {name: name for name in names}
    entry = {"formatting": "sharegpt", "ranking": is_ranked, "columns": columns, "tags": _TAGS}
    return {f"{view.manifest.name}_{split}": {"file_name": f"{split}.jsonl"} | entry for split in view.manifest.splits}
