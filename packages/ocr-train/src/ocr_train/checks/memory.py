"""Whether a run fits the device that `DEVICE_MEMORY` names and, if not, which settings would make it fit."""

from collections.abc import Iterator
from typing import Any

from ocr_train.checks.family import can_use_lora
from ocr_train.checks.memory_estimate import GIB, Estimator, Stage
from ocr_train.checks.model import Model
from ocr_train.checks.report import Finding, error, unchecked
from ocr_train.checks.settings import check_settings
from ocr_train.settings import AnyRun, GrpoRun
from ocr_train.settings.fields import read_device_memory
from ocr_train.settings.run import variable_of

Changes = dict[str, Any]
Lever = tuple[str, list[Any]]
"""A setting, and the values to try for it, the nearest first."""

_REMEDIES_SHOWN = 3


def check_memory(run: AnyRun, model: Model | None, longest_row_tokens: int | None = None) -> Iterator[Finding]:
    """Without `longest_row_tokens`, each row is taken to be as long as the run allows."""
    if run.device == "cpu":
        if run.device_memory:
            yield unchecked(
                "memory", "The devices' memory, since a rehearsal's sizes differ. Use --device npu or cuda."
            )
        return
    if run.device_memory is None:
        example = "910b" if run.device == "npu" else "h100"
        yield unchecked("memory", f"The devices' memory. For an estimate, pass --device-memory {example} or a size.")
        return
    memory = read_device_memory(run.device_memory)
    if memory.device not in (None, run.device):
        yield error("memory", f"DEVICE_MEMORY is {run.device_memory}, which needs --device {memory.device}. Pass that.")
        return
    if model is None or model.parameters is None:
        yield unchecked("memory", "The devices' memory, until the model loads.")
        return
    estimator = Estimator.of(run, model, memory.gib, longest_row_tokens)
    stages = estimator.stages(run)
    if too_full := [stage for stage in stages if stage.excess]:
        yield error(
            "memory",
            f"By an estimate, the run does not fit DEVICE_MEMORY={run.device_memory}. "
            f"{_remedy(run, model, estimator)} To try it anyway, pass --allow memory.{_describe(too_full)}",
        )
    else:
        yield unchecked("memory", f"The real use of memory. By an estimate, the run fits.{_describe(stages)}")


def _describe(stages: list[Stage]) -> str:
    return "".join(
        f"\n  {stage.name} needs {stage.needed / GIB:.1f} of {stage.room / GIB:.1f} GiB: "
        + ", ".join(f"{name} {size / GIB:.1f}" for name, size in stage.parts.items() if size)
        for stage in stages
    )


def _remedy(run: AnyRun, model: Model, estimator: Estimator) -> str:
    def spelt(changes: Changes) -> str:
        return " ".join(f"{variable_of(run, name)}={-1 if value is None else value}" for name, value in changes.items())

    if remedies := find_remedies(run, model, estimator):
        return f"It would fit with {', or with '.join(map(spelt, remedies))}."
    return "No change of settings was found that would make it fit. Use larger devices, or a smaller model."


def find_remedies(run: AnyRun, model: Model, estimator: Estimator) -> list[Changes]:
    """Return changes with each of which the estimate fits. Those that cost only time come first."""
    faults = len(list(check_settings(run)))

    def excess(changes: Changes) -> float:
        changed = run.model_copy(update=changes)
        is_sound = len(list(check_settings(changed))) <= faults
        return sum(stage.excess for stage in estimator.stages(changed)) if is_sound else float("inf")

    def together(levers: list[Lever]) -> Changes | None:
        changes: Changes = {}
        for name, values in levers * 2:  # the best share for vLLM depends on settings that come after it
            changes = min([changes, *(changes | {name: value} for value in values)], key=excess)
        for name in reversed(list(changes)):
            if not excess(fewer := {other: value for other, value in changes.items() if other != name}):
                changes = fewer
        return None if excess(changes) else changes

    slower, costlier = _slower(run, model), _costlier(run)
    found = [together([lever]) for lever in slower]
    found += [] if any(found) else [together(slower)]
    found += [together([lever]) or (None if any(found) else together([*slower, lever])) for lever in costlier]
    found += [] if any(found) else [together([*slower, *costlier])]
    return [changes for changes in found if changes][:_REMEDIES_SHOWN]


def _slower(run: AnyRun, model: Model) -> list[Lever]:
    """These leave the devices, and what is learnt, as they are."""
    levers: list[Lever] = [("gradient_checkpointing", [True]), ("shard_size", [None])]
    if run.packs:
        least = run.max_sequence_tokens * run.sequences_kept_together
        levers.append(("max_tokens_per_device", [max(tokens, least) for tokens in _halves(run.packed_tokens)]))
    elif run.accumulation_steps:
        levers.append(("accumulation_steps", [run.sequences_per_update // run.replicas]))
    else:
        levers += [("micro_batch_size", _halves(run.micro_batch_size)), ("fill_passes", [False])]
    if run.engine == "megatron":
        levers.append(("tensor_parallel_size", _splits(run, model, run.tensor_parallel_size)))
    if isinstance(run, GrpoRun):
        shares = sorted((step / 20 for step in range(2, 19)), key=lambda share: abs(share - run.rollout_memory))
        levers += [("rollout_memory", shares), ("log_prob_micro_batch_size", [1]), ("ref_micro_batch_size", [1])]
        levers += [("entropy_chunking", [True]), ("offload_optimizer", [True]), ("offload_weights", [True])]
        levers.append(("rollout_tensor_parallel_size", _splits(run, model, run.rollout_tensor_parallel_size)))
    return levers


def _costlier(run: AnyRun) -> list[Lever]:
    levers: list[Lever] = [("devices_per_node", [count for count in (2, 4, 8) if count > run.devices_per_node])]
    levers.append(("nnodes", [run.nnodes * factor for factor in (2, 4, 8)]))
    return levers + ([] if run.lora_rank or not can_use_lora(run) else [("lora_rank", [16])])


def _halves(size: int) -> list[int]:
    return [size >> times for times in range(1, size.bit_length())]


def _splits(run: AnyRun, model: Model, present: int) -> list[int]:
    """List the larger numbers of a node's devices that the model's heads divide among."""
    text = model.config.get_text_config()
    heads = [getattr(text, "num_key_value_heads", None) or text.num_attention_heads]
    heads.append(getattr(getattr(model.config, "vision_config", None), "num_heads", heads[0]))
    sizes = range(present + 1, run.devices_per_node + 1)
    return [size for size in sizes if not any(count % size for count in heads)]
