"""Computes what the cache lacks of the reference's log-probabilities, with the trainer's own untrained model."""

import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed
from omegaconf import OmegaConf
from torch.utils.data import DataLoader
from transformers.utils.hub import cached_file
from verl.utils import tensordict_utils
from verl.utils.checkpoint.checkpoint_manager import find_latest_ckpt_path

from ocr_schema import OcrError
from ocr_train.data.augmentation import IndexInEpoch
from ocr_train.data.reference_cache import LogProbs, ReferenceCache, model_hashes, pin_reference
from ocr_train.installation import installed_version
from ocr_train.verl_ext.dpo.losses import response_log_probs

_BATCHES_BETWEEN_SAVES = 50
# The keys that change a row's tokens, or the numbers that the same weights give them.
_DECIDING_KEYS = (
    *("data.apply_chat_template_kwargs", "data.enable_thinking_default", "data.image_key", "data.image_patch_size"),
    *("data.tools_key", "data.enable_thinking_key", "model.custom_chat_template", "model.override_config"),
    *("model.use_remove_padding", "model.use_fused_kernels", "engine.strategy", "engine.mixed_precision"),
    *("engine.dtype", "engine.model_dtype", "trainer.device"),
)
_MODEL_FOLDER_KEYS = ("path", "tokenizer_path", "hf_config_path", "lora_adapter_path")
_DECIDING_PACKAGES = ("transformers", "qwen-vl-utils", "verl")
_ENCODING = 2
"""Raise it when our dataset or an augmentation gives a row other tokens or pixels."""


def reference_log_probs(trainer: Any, loader: Any, epoch: int | None = None) -> LogProbs:
    """Return them for every row that `loader` can give, or for those augmented in `epoch`. All ranks call this."""
    dataset = loader.dataset
    shared: list[Any] = [None, None]
    if trainer.rank == 0:
        augmentation = {} if epoch is None else {"augmentation": [*dataset.schedule, epoch]}
        cache = ReferenceCache.of(
            trainer.config.dpo.cache_folders, dataset.files, dataset.total, _model(trainer) | augmentation
        )
        shared = [cache, cache.read()]
    # Nodes may have caches of their own, and must agree on what is left to do.
    torch.distributed.broadcast_object_list(shared)
    cache, known = shared

    rows, items = np.unique(dataset.rows, return_index=True)
    if epoch is not None:
        is_augmented = np.array([dataset.schedule.draw(epoch, int(row)) is not None for row in rows])
        rows, items = rows[is_augmented], items[is_augmented]
    missing = items[np.isnan(known[rows]).any(axis=1)]
    _say(trainer, f"{len(rows) - len(missing):,} of {len(rows):,} pairs are in {cache.copies[0]}")
    started, done = time.monotonic(), 0
    for results in _computed(trainer, loader, missing, epoch):
        for numbers, log_probs in results:
            if not np.isfinite(log_probs).all():
                name = dataset.name_of(numbers[np.isfinite(log_probs).all(axis=1).argmin()])
                raise OcrError(
                    f"{name} has no finite log-probability. Check the model, or make the setting precision bf16."
                )
            known[numbers] = log_probs
        _save(cache, known)
        done = min(done + _BATCHES_BETWEEN_SAVES * trainer.global_batch_size, len(missing))
        rate = done / (time.monotonic() - started)
        _say(trainer, f"{done:,} of {len(missing):,} computed, {rate:.1f}/s, {(len(missing) - done) / rate:.0f} s left")
    if not len(missing):
        _save(cache, known)  # into the folders that lacked it
    return np.asarray(known)


def _computed(trainer: Any, loader: Any, items: Any, epoch: int | None) -> Iterator[list[tuple[Any, LogProbs]]]:
    """Yield, every so many batches, the row numbers and the log-probabilities of all ranks."""
    if not len(items):
        return
    engine, size = trainer.engine, trainer.global_batch_size
    # Every rank needs the same number of whole batches, so the first rows fill the last one.
    batches = np.resize(items, (math.ceil(len(items) / size), engine.get_data_parallel_size(), loader.batch_size))
    own = batches[:, engine.get_data_parallel_rank()].tolist()
    # With torch's own generator, a run that found the cache would go on from another random state.
    pairs = DataLoader(
        loader.dataset,
        batch_sampler=own if epoch is None else [[IndexInEpoch(item, epoch) for item in batch] for batch in own],
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        generator=torch.Generator(),
    )
    options, results = trainer.batch_options() | {"compute_loss": False}, []
    for count, (taken, batch) in enumerate(zip(own, pairs, strict=True), 1):
        data = tensordict_utils.get_tensordict(batch, options)
        if (output := trainer.training_client.infer_batch(data)) is not None:
            log_probs = response_log_probs(output["log_probs"], data["loss_mask"]).view(-1, 2).numpy()
            results.append(([loader.dataset.rows[item] for item in taken], log_probs))
        if count % _BATCHES_BETWEEN_SAVES == 0 or count == len(own):
            of_ranks: list[Any] = [None] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(of_ranks, results)
            yield [result for of_rank in of_ranks for result in of_rank]
            results = []


def _model(trainer: Any) -> dict[str, object]:
    """Describe the weights and the tokenisation. Both splits need this, and the files are read once."""
    if not hasattr(trainer, "reference_model"):
        config = trainer.config
        locations = dict.fromkeys(filter(None, (config.model.get(key) for key in _MODEL_FOLDER_KEYS)))
        values = OmegaConf.create({key.replace(".", " "): OmegaConf.select(config, key) for key in _DECIDING_KEYS})
        trainer.reference_model = {
            "files": [model_hashes(_folder_of(location)) for location in locations],
            "config": OmegaConf.to_container(values, resolve=True),
            "versions": [installed_version(name) for name in _DECIDING_PACKAGES],
            "encoding": _ENCODING,
        }
        if not config.dpo.cache_only:
            folder = config.trainer.default_local_dir
            resuming = config.trainer.resume_mode != "disable" and find_latest_ckpt_path(folder) is not None
            pin_reference(Path(folder), trainer.reference_model["files"], resuming=resuming)
    return dict(trainer.reference_model)


def _folder_of(location: str) -> Path:
    """A model from the Hub has been downloaded by now."""
    return Path(location) if Path(location).is_dir() else Path(str(cached_file(location, "config.json"))).parent


def _save(cache: ReferenceCache, known: LogProbs) -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        cache.write(known)


def _say(trainer: Any, text: str) -> None:
    if trainer.rank == 0:
        print(f"Reference: {text}", flush=True)
