"""Starts VERL's SFT trainer, or a user's own, on pairs of responses.

python -m ocr_train.verl_ext.dpo.trainer MODULE_OR_SCRIPT [HYDRA_OVERRIDE ...]
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from verl.utils import tensordict_utils

from ocr_train.data.reference_cache import LogProbs
from ocr_train.verl_ext.dpo.dataset import Pair
from ocr_train.verl_ext.dpo.losses import REFERENCE_KEY, PairLoss
from ocr_train.verl_ext.dpo.reference import reference_log_probs
from ocr_train.verl_ext.sft_trainer import SftTrainer, start


class DpoTrainer(SftTrainer):
    def _build_engine(self) -> None:
        super()._build_engine()
        dpo, worker = self.config.dpo, self.training_client
        self._validation_metrics: defaultdict[str, list[float]] = defaultdict(list)
        worker.set_loss_fn(PairLoss(dpo.loss, dpo.beta, dpo.target_margin, dpo.sft_weight))
        worker.train_batch = partial(self._run_pairs, worker.train_batch, is_validation=False)
        worker.infer_batch = partial(self._run_pairs, worker.infer_batch, is_validation=True)

    def _init_engine(self) -> None:
        # No checkpoint has been loaded yet, even in a run that resumes, so the policy is its own reference.
        super()._init_engine()
        for loader in (self.train_dataloader, self.val_dataloader):
            if loader is not None:
                loader.collate_fn = partial(_collate_pairs, self.collate_fn, None)
                if self.config.dpo.loss != "simpo":
                    # The reference must see the very image that the policy sees, or noise would count as learning.
                    is_augmented = loader is self.train_dataloader and getattr(loader.dataset, "schedule", None)
                    epochs = range(math.ceil(self.total_training_steps / len(loader))) if is_augmented else ()
                    reference = {epoch: reference_log_probs(self, loader, epoch) for epoch in (None, *epochs)}
                    loader.collate_fn = partial(_collate_pairs, self.collate_fn, reference)

    def fit(self) -> None:
        if not self.config.dpo.cache_only:
            super().fit()

    def _run_pairs(self, step: Callable[[Any], Any], data: Any, *, is_validation: bool) -> Any:
        tensordict_utils.assign_non_tensor(data, force_group_size=2)  # a pair stays in one micro-batch
        if (output := step(data)) is None:  # on a rank that has no results
            return None
        metrics = tensordict_utils.get(output, "metrics")
        for name in [name for name in metrics if name.startswith("dpo/")]:
            metrics[name] = float(np.sum(metrics[name]))  # over ranks and micro-batches
            if is_validation:
                self._validation_metrics[f"val/{name}"].append(metrics[name])
        return output

    def _with_own_metrics(self, metrics: dict[str, Any]) -> dict[str, Any]:
        means = {name: fmean(values) for name, values in self._validation_metrics.items()}
        self._validation_metrics.clear()
        return metrics | means


def _collate_pairs(
    collate: Callable[[Any], Any], reference: Mapping[int | None, LogProbs] | None, pairs: Sequence[Pair]
) -> Any:
    batch = collate([sequence for pair in pairs for sequence in (pair.chosen, pair.rejected)])
    if reference is not None:
        batch[REFERENCE_KEY] = torch.from_numpy(
            np.concatenate([reference[pair.augmented_in][pair.row] for pair in pairs])
        )
    return batch


if __name__ == "__main__":
    start(DpoTrainer)
