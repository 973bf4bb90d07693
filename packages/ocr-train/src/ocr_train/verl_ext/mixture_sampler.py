"""Keeps a mixture's order in VERL's data loaders, which have no hook for a sampler, and tells a dataset the epoch."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from torch.utils.data import Sampler

from ocr_train.data.augmentation import IndexInEpoch


class MixtureSampler(Sampler[int | IndexInEpoch]):
    """Gives the first epoch in the dataset's own order, and later ones shuffled by whole runs."""

    first_shuffled_epoch: float = 1
    tells_epoch = False

    @classmethod
    def of(cls, dataset: Any, seed: int, *, shuffle: bool = True, rank: int = 0, replicas: int = 1) -> Self | None:
        """Return None for a dataset that VERL's own sampler serves."""
        run_length, augments = shuffle and getattr(dataset, "run_length", None), getattr(dataset, "schedule", None)
        if not (run_length or augments):
            return None
        sampler = cls(len(dataset), run_length or 1, seed, rank=rank, replicas=replicas)
        if not run_length:  # there is no order to keep
            sampler.first_shuffled_epoch = 0 if shuffle else math.inf
        sampler.tells_epoch = bool(augments)
        return sampler

    def __init__(self, places: int, run_length: int, seed: int, *, rank: int = 0, replicas: int = 1) -> None:
        self._places, self._run_length, self._seed = places, run_length, seed
        self._rank, self._replicas = rank, replicas
        self.epoch = 0

    def __len__(self) -> int:
        return self._places // self._replicas

    def __iter__(self) -> Iterator[int | IndexInEpoch]:
        return _Epoch(self)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def share_of(self, epoch: int) -> Any:
        """Return this rank's places. Ranks take turns, so their batches add up to a stretch of the order."""
        runs = np.arange(self._places).reshape(-1, self._run_length)
        if epoch >= self.first_shuffled_epoch:
            runs = runs[np.random.default_rng([self._seed, epoch]).permutation(len(runs))]
        return runs.ravel()[self._rank :: self._replicas][: len(self)]


class _Epoch(Iterator[int | IndexInEpoch]):
    """The loader saves and restores this with each checkpoint."""

    def __init__(self, sampler: MixtureSampler) -> None:
        self._sampler = sampler
        self.load_state_dict({"epoch": sampler.epoch, "given": 0})

    def __next__(self) -> int | IndexInEpoch:
        if self._given == len(self._share):
            # GRPO never calls `set_epoch`, and a loader opens more iterators than it has epochs.
            self._sampler.set_epoch(self._epoch + 1)
            raise StopIteration
        self._given += 1
        item = int(self._share[self._given - 1])
        return IndexInEpoch(item, self._epoch) if self._sampler.tells_epoch else item

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self._epoch, "given": self._given}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._epoch, self._given = state["epoch"], state["given"]
        self._share = self._sampler.share_of(self._epoch)


def install_in_grpo() -> None:
    """GRPO's trainer builds its datasets just before their sampler, so a dataset can still call this."""
    from verl.trainer.ppo import utils
    from verl.trainer.ppo.v1 import trainer_base

    def create_sampler(config: Any, dataset: Any) -> Any:
        ours = MixtureSampler.of(dataset, config.seed or 0, shuffle=config.shuffle)
        return utils.create_rl_sampler(config, dataset) if ours is None else ours

    vars(trainer_base)["create_rl_sampler"] = create_sampler
