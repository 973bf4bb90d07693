"""Settings that do not fit each other, or the number of rows."""

import os
from collections.abc import Iterator

from ocr_train.checks.report import Finding, error, warning
from ocr_train.settings import AnyRun

# Settings that one engine has no key for. Their defaults ask for nothing.
_FSDP_ONLY = ("shard_size", "torch_compile", "entropy_checkpointing", "ref_entropy_checkpointing", "optimizer")
_MEGATRON_ONLY = ("tensor_parallel_size", "pipeline_parallel_size")


def check_settings(run: AnyRun) -> Iterator[Finding]:
    yield from _check_parallelism(run)
    yield from (error("batches", message) for message in _uneven_batches(run))
    yield from (error("combination", message) for message in _impossible_combinations(run))


def _check_parallelism(run: AnyRun) -> Iterator[Finding]:
    replica = " x ".join(map(run.spell, ("sequence_parallel_size", *_MEGATRON_ONLY)))
    sizes = {replica: run.devices_per_replica, run.spell("shard_size"): run.shard_size or 1}
    if run.method == "grpo":
        sizes[run.spell("rollout_tensor_parallel_size")] = run.rollout_tensor_parallel_size
    for name, size in sizes.items():
        if run.world_size % size:
            message = f"{name} is {size}, which does not divide the {run.world_size} devices. Choose a divisor of that."
            yield error("parallelism", message)


def _uneven_batches(run: AnyRun) -> Iterator[str]:
    update, setting = f"A batch of {run.batch_size} rows", run.spell("batch_size")
    if run.method == "grpo":
        update = f"An update of {run.prompts_per_update} prompts x {run.group_size} responses"
        setting = f"{run.spell('mini_batch_size')} x {run.spell('group_size')}"
        if run.batch_size % run.prompts_per_update:
            yield (
                f"A batch of {run.batch_size} prompts does not divide into updates of {run.prompts_per_update}. "
                f"Set {run.spell('mini_batch_size')} to a divisor of {run.batch_size}."
            )
    share, rest = divmod(run.sequences_per_update, run.replicas)
    if rest:
        holders = "devices" if run.devices_per_replica == 1 else f"groups of {run.devices_per_replica} devices"
        yield f"{update} does not divide among {run.replicas} {holders}. Set {setting} to a multiple of {run.replicas}."
    elif run.packs:
        needed = run.max_sequence_tokens * run.sequences_kept_together
        tokens = (run.max_tokens_per_device or needed) * run.sequence_parallel_size
        if tokens < needed:
            row = "The two responses of a pair, each with its prompt," if run.method == "dpo" else "A row"
            remedy = f"Raise {run.spell('max_tokens_per_device')}."
            yield f"{row} may have {needed} tokens, but a packed pass holds only {tokens}. {remedy}"
    else:
        yield from _uneven_passes(run, share)


def _uneven_passes(run: AnyRun, share: int) -> Iterator[str]:
    shares = {"accumulation_steps" if run.accumulation_steps else "micro_batch_size": share}
    if run.method == "grpo":
        shares["log_prob_micro_batch_size"] = run.batch_size * run.group_size // run.replicas
        if run.kl_coefficient:
            shares["ref_micro_batch_size"] = shares["log_prob_micro_batch_size"]
    for setting, rows in shares.items():
        size = getattr(run, setting)
        if rows % size:
            parts = f"{size} passes" if setting == "accumulation_steps" else f"micro-batches of {size}"
            yield f"A device's {rows} rows do not divide into {parts}. Set {run.spell(setting)} to a divisor of {rows}."


def _impossible_combinations(run: AnyRun) -> Iterator[str]:
    megatron, spell = run.engine == "megatron", run.spell
    sequence, dataset = spell("sequence_parallel_size"), f"{spell('use_ocr_dataset')} and data.custom_cls"
    fields = type(run).model_fields
    for setting in _FSDP_ONLY if megatron else _MEGATRON_ONLY:
        if setting in fields and getattr(run, setting) != fields[setting].default:
            other = spell("recipe", "fsdp2" if megatron else "megatron")
            yield f"{spell(setting)} is {getattr(run, setting)}, which only {other} can do. Unset it, or use that."
    if run.device == "cpu" and megatron:
        yield f"A CPU cannot run Megatron. Use {spell('recipe', 'fsdp2')}."
    if run.device == "cpu" and run.sequence_parallel_size > 1:
        yield f"A CPU has no sequence parallelism. Unset {sequence}."
    if run.device == "cpu" and run.method == "grpo" and (run.rollout_tensor_parallel_size > 1 or run.lora_rank):
        names = f"{spell('rollout_tensor_parallel_size')} and {spell('lora_rank')}"
        yield f"The CPU's stand-in for vLLM has no tensor parallelism and no LoRA. Unset {names}."
    if run.optimizer == "adamw_8bit" and run.device != "cuda":
        yield f"{spell('optimizer', 'adamw_8bit')} runs only on CUDA. Use {spell('offload_optimizer', True)} instead."
    if run.precision == "fp32" and run.device != "cpu":
        yield f"{spell('precision', 'fp32')} is for a CPU. Set it to bf16 or fp16."
    if run.sequence_parallel_size > 1 and not run.remove_padding:
        yield f"{sequence} needs {spell('remove_padding', True)}. Set that, or unset {sequence}."
    if run.packs and run.accumulation_steps:
        yield f"Packing chooses the number of passes itself. Unset {spell('accumulation_steps')}, or turn packing off."
    if run.method == "dpo" and not run.uses_our_dataset:
        yield f"Only our dataset reads preference pairs. Unset {dataset}."
    if run.overlong_rows == "drop" and (not run.uses_our_dataset or not run.check_rows or run.check_rows_per_file):
        names = f"{spell('check_rows')}, {spell('check_rows_per_file')}, {dataset}"
        yield f"{spell('overlong_rows', 'drop')} needs our dataset and a check of every row. Unset {names}."
    if run.method == "grpo" and (run.cluster_address or run.device != "cpu"):
        for setting, path in {"ckpts_dir": run.ckpts_dir, "project_root": run.project_root or ""}.items():
            if os.path.expandvars(path) != path:
                yield f"Ray would expand the variable in {path}. Use a {spell(setting)} without $."
    if "global_step_" in run.ckpts_dir:
        yield f"VERL reads the step from the path, so keep global_step_ out of {spell('ckpts_dir', run.ckpts_dir)}."


def check_steps(run: AnyRun, train_rows: int, val_rows: int) -> Iterator[Finding]:
    steps_per_epoch, spell = train_rows // run.batch_size, run.spell
    if steps_per_epoch == 0:
        too_few = f"has {train_rows} rows, too few for one batch of {run.batch_size}"
        yield error("steps", f"{', '.join(run.train_files)} {too_few}. Lower {spell('batch_size')}.")
    elif run.steps and run.epochs and run.steps > run.epochs * steps_per_epoch:
        yield error(
            "steps",
            f"{run.epochs} epochs are {run.epochs * steps_per_epoch} steps, so VERL would stop before step {run.steps} "
            f"and save no last checkpoint. Set {spell('epochs')} or {spell('steps')}, not both.",
        )
    if run.validates and val_rows == 0:
        yield error(
            "steps",
            f"{', '.join(run.val_files)} has no usable row. Use {spell('use_validation', False)}, or give others.",
        )
    elif run.method != "grpo" and run.validates and val_rows < run.batch_size:
        yield warning(
            "steps",
            f"The validation loss will be NaN: VERL validates on whole batches of {run.batch_size}, and there are "
            f"{val_rows} rows. Give {spell('val_files')} more.",
        )
