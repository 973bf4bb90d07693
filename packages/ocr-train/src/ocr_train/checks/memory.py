"""Whether a run fits the device that `device_memory` names and, if not, which settings would make it fit."""

from collections.abc import Iterator
from typing import Any

from ocr_train.checks.family import can_use_lora
from ocr_train.checks.memory_estimate import GIB, Estimator, Stage
from ocr_train.checks.model import Model
from ocr_train.checks.report import Finding, error, unchecked
from ocr_train.checks.settings import check_settings
from ocr_train.settings import AnyRun
from ocr_train.settings.fields import read_device_memory

Changes = dict[str, Any]
Candidates = tuple[str, list[Any]]
"""A setting, and the values to try for it, the nearest first."""

_REMEDIES_SHOWN = 3


def check_memory(run: AnyRun, model: Model | None, longest_row_tokens: int | None = None) -> Iterator[Finding]:
    """Without `longest_row_tokens`, each row is taken to be as long as the run allows."""
    spell = run.spell
    if run.device == "cpu":
        if run.device_memory:
            yield unchecked("memory", f"The devices' memory. Set {spell('device')} to npu or cuda for an estimate.")
        return
    if run.device_memory is None:
        example = "910b" if run.device == "npu" else "h100"
        yield unchecked(
            "memory", f"The devices' memory. For an estimate, use {spell('device_memory', example)} or a size."
        )
        return
    memory = read_device_memory(run.device_memory)
    if memory.device not in (None, run.device):
        yield error("memory", f"{spell('device_memory', run.device_memory)} needs {spell('device', memory.device)}.")
        return
    if model is None or model.parameters is None:
        yield unchecked("memory", "The devices' memory, until the model loads.")
        return
    estimator = Estimator(run, model, memory.gib, longest_row_tokens)
    stages = estimator.stages(run)
    if too_full := [stage for stage in stages if stage.excess]:
        yield error(
            "memory",
            f"By an estimate, the run does not fit {spell('device_memory', run.device_memory)}. "
            f"{_remedy(run, model, estimator)} To try it anyway, use {spell('allow', 'memory')}.{_describe(too_full)}",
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
    def spelled(changes: Changes) -> str:
        return " ".join(run.spell(name, -1 if value is None else value) for name, value in changes.items())

    if remedies := find_remedies(run, model, estimator):
        return f"It would fit with {', or with '.join(map(spelled, remedies))}."
    return "No change of settings was found that would make it fit. Use larger devices, or a smaller model."


def find_remedies(run: AnyRun, model: Model, estimator: Estimator) -> list[Changes]:
    """Return changes with each of which the estimate fits. Those that cost only time come first."""
    faults = len(list(check_settings(run)))

    def excess(changes: Changes) -> float:
        changed = run.model_copy(update=changes)
        is_valid = len(list(check_settings(changed))) <= faults
        return sum(stage.excess for stage in estimator.stages(changed)) if is_valid else float("inf")

    def together(options: list[Candidates]) -> Changes | None:
        changes: Changes = {}
        for name, values in options * 2:  # the best share for vLLM depends on settings that come after it
            changes = min([changes, *(changes | {name: value} for value in values)], key=excess)
        for name in reversed(list(changes)):
            fewer = {other: value for other, value in changes.items() if other != name}
            if not excess(fewer):
                changes = fewer
        return None if excess(changes) else changes

    slower, costlier = _changes_that_cost_time(run, model), _changes_that_cost_more(run)
    found = [together([candidates]) for candidates in slower]
    if not any(found):
        found.append(together(slower))
    needs_both = not any(found)
    found += [
        together([candidates]) or (together([*slower, candidates]) if needs_both else None) for candidates in costlier
    ]
    if not any(found):
        found.append(together([*slower, *costlier]))
    return [changes for changes in found if changes][:_REMEDIES_SHOWN]


def _changes_that_cost_time(run: AnyRun, model: Model) -> list[Candidates]:
    """List the changes that need no more devices, and leave what is learnt as it is."""
    options: list[Candidates] = [("gradient_checkpointing", [True]), ("shard_size", [None])]
    if run.packs:
        least = run.max_sequence_tokens * run.sequences_kept_together
        options.append(("max_tokens_per_device", [max(tokens, least) for tokens in _halves(run.packed_tokens)]))
    elif run.accumulation_steps:
        options.append(("accumulation_steps", [run.sequences_per_update // run.replicas]))
    else:
        options += [("micro_batch_size", _halves(run.micro_batch_size)), ("fill_passes", [False])]
    if run.engine == "megatron":
        options.append(("tensor_parallel_size", _splits(run, model, run.tensor_parallel_size)))
    if run.method == "grpo":
        shares = sorted((step / 20 for step in range(2, 19)), key=lambda share: abs(share - run.rollout_memory))
        options += [("rollout_memory", shares), ("log_prob_micro_batch_size", [1]), ("ref_micro_batch_size", [1])]
        options += [("entropy_chunking", [True]), ("offload_optimizer", [True]), ("offload_weights", [True])]
        options.append(("rollout_tensor_parallel_size", _splits(run, model, run.rollout_tensor_parallel_size)))
    return options


def _changes_that_cost_more(run: AnyRun) -> list[Candidates]:
    options: list[Candidates] = [("devices_per_node", [count for count in (2, 4, 8) if count > run.devices_per_node])]
    options.append(("nnodes", [run.nnodes * factor for factor in (2, 4, 8)]))
    return options + ([] if run.lora_rank or not can_use_lora(run) else [("lora_rank", [16])])


def _halves(size: int) -> list[int]:
    return [size >> times for times in range(1, size.bit_length())]


def _splits(run: AnyRun, model: Model, present: int) -> list[int]:
    """List the larger numbers of a node's devices that the model's heads divide among."""
    text = model.config.get_text_config()
    heads = [getattr(text, "num_key_value_heads", None) or text.num_attention_heads]
    heads.append(getattr(getattr(model.config, "vision_config", None), "num_heads", heads[0]))
    sizes = range(present + 1, run.devices_per_node + 1)
    return [size for size in sizes if not any(count % size for count in heads)]
