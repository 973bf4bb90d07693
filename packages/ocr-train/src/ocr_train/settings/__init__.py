"""The typed settings of a run, and the layers that they are resolved from."""

from ocr_train.settings.dpo import DpoRun
from ocr_train.settings.grpo import GrpoRun
from ocr_train.settings.run import Check, Device, Method
from ocr_train.settings.sft import SftRun

__all__ = ["RUN_TYPES", "AnyRun", "Check", "Device", "DpoRun", "GrpoRun", "Method", "SftRun"]

AnyRun = SftRun | DpoRun | GrpoRun

RUN_TYPES: dict[Method, type[AnyRun]] = {"sft": SftRun, "grpo": GrpoRun, "dpo": DpoRun}
