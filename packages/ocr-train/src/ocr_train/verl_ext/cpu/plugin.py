"""Named in `VERL_USE_EXTERNAL_MODULES`, so that every process that imports VERL gets the CPU platform and rollout."""

# First, because the imports below ask VERL for its platform.
import ocr_train.verl_ext.cpu.platform  # noqa: F401

# isort: split
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp import transformer_impl
from verl.workers.rollout.base import _ROLLOUT_REGISTRY
from verl.workers.rollout.replica import RolloutReplicaRegistry

from ocr_train.verl_ext.cpu import attention


def _load_replica() -> type:
    from ocr_train.verl_ext.cpu.rollout import Replica

    return Replica


attention.stand_in_for_transformers()
attention.stand_in_for_verl()
EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")(
    transformer_impl.FSDPEngineWithLMHead
)
# The reference model is always offloaded to pinned memory, and pinning needs a GPU driver.
transformer_impl.CPUOffloadPolicy = lambda **_: None  # type: ignore[attr-defined, assignment]

RolloutReplicaRegistry.register("transformers_cpu", _load_replica)
# VERL has no function that registers this half of a rollout.
_ROLLOUT_REGISTRY["transformers_cpu", "async"] = "ocr_train.verl_ext.cpu.rollout.WeightSender"
