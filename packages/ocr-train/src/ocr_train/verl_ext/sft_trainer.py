"""Starts VERL's SFT trainer, or a user's own, with a seeded or mixed order, an exact resume, and early validation.

python -m ocr_train.verl_ext.sft_trainer MODULE_OR_SCRIPT [HYDRA_OVERRIDE ...]
"""

import runpy
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from omegaconf import open_dict
from torchdata.stateful_dataloader import StatefulDataLoader  # type: ignore[import-untyped]
from verl.trainer import sft_trainer
from verl.utils import tensordict_utils
from verl.utils.checkpoint import CheckpointHandler
from verl.utils.device import get_device_id
from verl.utils.tracking import Tracking

from ocr_train.gc_tuning import collect_garbage_as_usual
from ocr_train.verl_ext.mixture_sampler import MixtureSampler


class ClockedLoader:
    """Times how long each step waits for its batch."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self.wait_seconds: float | None = None
        """Of the latest batch, on the rank that waited longest: the others then wait for that one."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        requested_at = time.perf_counter()
        for batch in self._loader:
            waited = torch.tensor(time.perf_counter() - requested_at, device=get_device_id())
            torch.distributed.all_reduce(waited, torch.distributed.ReduceOp.MAX)
            self.wait_seconds = waited.item()
            yield batch
            requested_at = time.perf_counter()


class ExactCheckpointHandler(CheckpointHandler):
    def _load_dataloader_state(self, checkpoint_path: str) -> None:
        # After an epoch's last step the saved loader is used up. VERL would take it for the next epoch, and skip that.
        if self.resume_global_step % len(self.train_dataloader):
            super()._load_dataloader_state(checkpoint_path)


class _AmendedTracking(Tracking):
    def __init__(self, amend: Callable[[dict[str, Any]], dict[str, Any]], **options: Any) -> None:
        super().__init__(**options)
        self._amend = amend

    def log(self, data: dict[str, Any], step: int, backend: Any = None) -> None:
        super().log(self._amend(data), step, backend)


class SftTrainer(sft_trainer.SFTTrainer):
    collate_fn: Any
    train_sampler: Any
    train_dataloader: Any

    def __init__(self, config: Any) -> None:
        transformers.set_seed(config.trainer.seed)  # LoRA's first weights, and dropout
        super().__init__(config)
        collect_garbage_as_usual()

    def _build_dataloader(self) -> None:
        super()._build_dataloader()
        self.train_sampler.seed = seed = self.config.trainer.seed
        self.collate_fn = partial(_collate, self.collate_fn)
        rank, replicas = self.train_sampler.rank, self.train_sampler.num_replicas
        if (ours := MixtureSampler.of(self.train_dataset, seed, rank=rank, replicas=replicas)) is not None:
            self.train_sampler = ours
            self.train_dataloader = StatefulDataLoader(
                self.train_dataset,
                self.train_batch_size_per_dp,
                sampler=self.train_sampler,
                num_workers=self.config.data.num_workers,
                drop_last=True,
            )
        for loader in (self.train_dataloader, self.val_dataloader):
            if loader is not None:
                loader.collate_fn = self.collate_fn
        # Or the first step of each epoch would wait for new workers.
        vars(self.train_dataloader)["persistent_workers"] = self.train_dataloader.num_workers > 0

    def fit(self) -> None:
        trainer = self.config.trainer
        validates_now = trainer.get("val_only") or (trainer.get("val_before_train") and not self.resume_global_step)
        first_loss = self._validation_loss() if validates_now else None

        loader = self.train_dataloader
        self.train_dataloader = clocked = ClockedLoader(loader)

        def amend(metrics: dict[str, Any]) -> dict[str, Any]:
            waited = {"perf/loader_wait": clocked.wait_seconds} if "train/loss" in metrics else {}
            return self._with_own_metrics(metrics | waited)

        def open_log(**options: Any) -> Tracking:
            tracking = _AmendedTracking(amend, **options)
            if validates_now:
                tracking.log({"val/loss": first_loss}, self.resume_global_step)
            return tracking

        if trainer.get("val_only"):
            with open_dict(trainer):
                trainer.total_epochs = 0
        # VERL opens its logs inside `fit`, and keeps them to itself.
        vars(sft_trainer)["Tracking"] = open_log
        try:
            super().fit()
        finally:
            vars(sft_trainer)["Tracking"] = Tracking
            self.train_dataloader = loader

    def batch_options(self) -> dict[str, Any]:
        """Return what VERL's training loop attaches to each batch."""
        data = self.config.data
        return {
            **{key: data[key] for key in ("use_dynamic_bsz", "max_token_len_per_gpu", "micro_batch_size_per_gpu")},
            "use_remove_padding": self.config.model.use_remove_padding,
            "temperature": 1.0,
            "global_batch_size": self.global_batch_size,
            "pad_mode": data.pad_mode,
            "pad_token_id": self.model_config.tokenizer.pad_token_id,
        }

    def _with_own_metrics(self, metrics: dict[str, Any]) -> dict[str, Any]:
        return metrics

    def _validation_loss(self) -> float:
        """Return what VERL would log as `val/loss`. Its own code for that lies inside the training loop."""
        losses = []
        for batch in self.val_dataloader or ():
            output = self.training_client.infer_batch(tensordict_utils.get_tensordict(batch, self.batch_options()))
            if self.engine.is_mp_src_rank_with_outputs():
                losses.append(tensordict_utils.get(output, "metrics")["loss"])
        loss = torch.tensor(losses, device=self.device_name).mean()
        group = self.engine.get_data_parallel_group() if self.engine.is_mp_src_rank_with_outputs() else None
        if group:
            torch.distributed.all_reduce(loss, op=torch.distributed.ReduceOp.AVG, group=group)
        return loss.item()


def _collate(verls_collate: Callable[[Any], Any], rows: list[dict[str, Any]]) -> Any:
    """VERL fails on a batch whose first row has no image when a later one has."""
    absent = dict.fromkeys(key for row in rows for key in row)
    return verls_collate([absent | row for row in rows])


def start(trainer_type: type[SftTrainer]) -> None:
    # Under VERL's names, so that a user's trainer that builds on VERL's gets them too.
    vars(sft_trainer).update(SFTTrainer=trainer_type, CheckpointHandler=ExactCheckpointHandler)
    trainer = sys.argv.pop(1)
    if trainer == sft_trainer.__name__:
        sft_trainer.main()
    elif trainer.endswith(".py"):
        sys.path.insert(0, str(Path(trainer).parent))
        runpy.run_path(trainer, run_name="__main__")
    else:
        runpy.run_module(trainer, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    start(SftTrainer)
