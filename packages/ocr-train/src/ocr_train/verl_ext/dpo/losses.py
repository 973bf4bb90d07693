"""The preference losses. A batch holds chosen, rejected, chosen, rejected, and so on."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import logsigmoid

from ocr_train.settings.dpo import PreferenceLoss

REFERENCE_KEY = "reference_log_prob"


def response_log_probs(log_probs: Any, loss_mask: Any) -> torch.Tensor:
    """Sum each sequence's log-probabilities over its response. Position t scores token t + 1."""
    sequences = zip(log_probs.unbind(), loss_mask.unbind(), strict=True)
    return torch.stack([torch.where(mask[1:].bool(), scores[:-1].float(), 0).sum() for scores, mask in sequences])


@dataclass(frozen=True)
class PairLoss:
    """A loss function as VERL's engines call it, once for each micro-batch."""

    loss: PreferenceLoss
    beta: float
    target_margin: float
    sft_weight: float

    def __call__(self, model_output: Any, data: Any, dp_group: object = None) -> tuple[torch.Tensor, dict[str, float]]:
        log_probs = response_log_probs(model_output["log_probs"], data["loss_mask"])
        lengths = torch.stack([mask.sum() for mask in data["loss_mask"].unbind()])
        gains = log_probs if self.loss == "simpo" else log_probs - data[REFERENCE_KEY]
        chosen, rejected = (self.beta * (gains if self.loss == "dpo" else gains / lengths)).view(-1, 2).unbind(1)
        sft_losses = -(log_probs / lengths)[0::2]
        losses = -logsigmoid(chosen - rejected - self.target_margin) + self.sft_weight * sft_losses

        by_pair = {
            "accuracy": (chosen > rejected).float(),
            "margin": chosen - rejected,
            "chosen_reward": chosen,
            "rejected_reward": rejected,
            "chosen_loss": sft_losses,
        }
        # Each is this micro-batch's part of a mean over the whole batch.
        parts = torch.stack([*by_pair.values()]).detach().sum(1) / data["global_batch_size"]
        # VERL adds up the losses of a rank's micro-batches, and averages over the ranks.
        loss = losses.sum() / data["global_batch_size"] * data["dp_size"]
        return loss, {f"dpo/{name}": part for name, part in zip(by_pair, parts.tolist(), strict=True)}
