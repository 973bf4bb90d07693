"""The settings that DPO adds to those of SFT."""

from typing import Annotated, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from ocr_train.settings.fields import Env, Verl
from ocr_train.settings.sft import SftRun

PreferenceLoss = Literal["dpo", "dpo_norm", "simpo"]


class DpoRun(SftRun):
    """The settings of preference tuning. A row holds a chosen and a rejected response, and batch sizes count pairs."""

    method = "dpo"

    dpo_loss: Annotated[PreferenceLoss, Env("DPO_LOSS"), Verl("+dpo.loss")] = "dpo"
    """The loss. `dpo_norm` divides log-ratios by response length. So does `simpo`, with no reference model."""
    dpo_beta: Annotated[PositiveFloat | None, Env("DPO_BETA"), Verl("+dpo.beta")] = None
    """The scale of the implicit rewards. By default, it is 0.1 for `dpo`, 5 for `dpo_norm` and 2 for `simpo`."""
    simpo_margin: Annotated[NonNegativeFloat | None, Env("SIMPO_MARGIN"), Verl("+dpo.target_margin")] = None
    """SimPO's target margin between the chosen and the rejected reward. By default, it is half of `dpo_beta`."""
    sft_weight: Annotated[NonNegativeFloat, Env("SFT_WEIGHT"), Verl("+dpo.sft_weight")] = 0
    """The weight of an added SFT loss: the mean loss per token of the chosen response."""
    cache_only: Annotated[bool, Env("CACHE_ONLY"), Verl("+dpo.cache_only")] = False
    """Compute and cache the reference model's log-probabilities, and then stop."""

    @property
    def has_reference(self) -> bool:
        return self.dpo_loss != "simpo"

    @property
    def trains(self) -> bool:
        return super().trains and not self.cache_only

    @property
    def sequences_kept_together(self) -> int:
        return 2

    @model_validator(mode="after")
    def _suits_the_loss(self) -> Self:
        spell = self.spell
        if self.cache_only and not self.has_reference:
            raise ValueError(f"SimPO has no reference, so there is nothing to cache. Unset {spell('cache_only')}.")
        if self.cache_only and self.validate_only:
            raise ValueError(f"{spell('cache_only')} stops before {spell('validate_only')} would begin. Unset one.")
        if self.simpo_margin is not None and self.has_reference:
            raise ValueError(f"{spell('simpo_margin')} needs {spell('dpo_loss', 'simpo')}. Use that, or unset it.")
        return self
