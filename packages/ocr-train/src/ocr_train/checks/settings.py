"""Settings that do not fit each other, or the number of rows."""

import os
from collections.abc import Iterator

from ocr_train.checks.report import Finding, error, warning
from ocr_train.settings import AnyRun, DpoRun, GrpoRun, SftRun
from ocr_train.settings.run import variable_of

# Settings that one engine has no key for, with the value that asks for nothing.
_FSDP_ONLY = {
    "shard_size": None,
    "torch_compile": False,
    "entropy_checkpointing": False,
    "ref_entropy_checkpointing": False,
    "optimizer": "adamw",
}
_MEGATRON_ONLY = {"tensor_parallel_size": 1, "pipeline_parallel_size": 1}


def check_settings(run: AnyRun) -> Iterator[Finding]:
    yield from _check_parallelism(run)
    yield from _check_batches(run)
    yield from (error("combination", message) for message in _impossible_combinations(run))


def _check_parallelism(run: AnyRun) -> Iterator[Finding]:
    sizes = {"SP_SIZE x TP_SIZE x PP_SIZE": run.devices_per_replica, "FSDP_SIZE": run.shard_size or 1}
    if isinstance(run, GrpoRun):
        sizes["ROLLOUT_TP_SIZE"] = run.rollout_tensor_parallel_size
    for name, size in sizes.items():
        if run.world_size % size:
            yield error(
                "parallelism",
                f"{name} is {size}, which does not divide the {run.world_size} devices. Choose a divisor of that.",
            )


def _check_batches(run: AnyRun) -> Iterator[Finding]:
    if isinstance(run, SftRun):
        update, variable = f"A batch of {run.batch_size} rows", "TRAIN_BATCH_SIZE"
    else:
        update = f"An update of {run.prompts_per_update} prompts x {run.group_size} answers"
        variable = "PPO_MINI_BATCH_SIZE x ROLLOUT_N"
        if run.batch_size % run.prompts_per_update:
            yield error(
                "batches",
                f"A batch of {run.batch_size} prompts does not divide into updates of {run.prompts_per_update}. "
                f"Set PPO_MINI_BATCH_SIZE to a divisor of {run.batch_size}.",
            )
    share, rest = divmod(run.sequences_per_update, run.replicas)
    if rest:
        holders = "devices" if run.devices_per_replica == 1 else f"groups of {run.devices_per_replica} devices"
        yield error(
            "batches",
            f"{update} does not divide among {run.replicas} {holders}. Set {variable} to a multiple of {run.replicas}.",
        )
    elif run.packs:
        needed = run.max_sequence_tokens * run.sequences_kept_together
        if (tokens := (run.max_tokens_per_device or needed) * run.sequence_parallel_size) < needed:
            row = "The two answers of a pair, each with its prompt," if isinstance(run, DpoRun) else "A row"
            yield error(
                "batches",
                f"{row} may have {needed} tokens, but a packed pass holds only {tokens}. "
                f"Raise {variable_of(run, 'max_tokens_per_device')}.",
            )
    else:
        yield from _check_passes(run, share)


def _check_passes(run: AnyRun, share: int) -> Iterator[Finding]:
    shares = {"accumulation_steps" if run.accumulation_steps else "micro_batch_size": share}
    if isinstance(run, GrpoRun):
        whole = run.batch_size * run.group_size // run.replicas
        shares |= {"log_prob_micro_batch_size": whole} | ({"ref_micro_batch_size": whole} if run.kl_coefficient else {})
    for setting, rows in shares.items():
        if rows % (size := getattr(run, setting)):
            parts = f"{size} passes" if setting == "accumulation_steps" else f"micro-batches of {size}"
            yield error(
                "batches",
                f"A device's {rows} rows do not divide into {parts}. "
                f"Set {variable_of(run, setting)} to a divisor of {rows}.",
            )


def _impossible_combinations(run: AnyRun) -> Iterator[str]:
    megatron = run.engine == "megatron"
    for setting, neutral in (_FSDP_ONLY if megatron else _MEGATRON_ONLY).items():
        if (value := getattr(run, setting, neutral)) != neutral:
            other = "fsdp2" if megatron else "megatron"
            yield f"{variable_of(run, setting)} is {value}, which only --recipe {other} can do. Unset it, or use that."
    if run.device == "cpu" and (megatron or run.sequence_parallel_size > 1):
        yield "A CPU runs neither Megatron nor sequence parallelism. Rehearse with --recipe fsdp2, and unset SP_SIZE."
    if run.device == "cpu" and isinstance(run, GrpoRun) and (run.rollout_tensor_parallel_size > 1 or run.lora_rank):
        yield "The CPU's stand-in for vLLM has no tensor parallelism and no LoRA. Unset ROLLOUT_TP_SIZE and LORA_RANK."
    if run.optimizer == "adamw_8bit" and run.device != "cuda":
        yield f"OPTIMIZER=adamw_8bit runs only on CUDA, not on {run.device}. Set OPTIMIZER_OFFLOAD=True instead."
    if run.precision == "fp32" and run.device != "cpu":
        yield "PRECISION=fp32 is for a CPU. Set it to bf16 or fp16."
    if run.sequence_parallel_size > 1 and not run.remove_padding:
        yield f"SP_SIZE={run.sequence_parallel_size} needs USE_REMOVE_PADDING=True. Set that, or unset SP_SIZE."
    if run.packs and run.accumulation_steps:
        yield "Packing chooses the number of passes itself. Unset GRADIENT_ACCUMULATION_STEPS, or turn packing off."
    if isinstance(run, DpoRun) and not run.uses_our_dataset:
        yield "Only our dataset reads pairs of answers. Unset USE_OCR_DATASET and data.custom_cls."
    if run.overlong_rows == "drop" and (not run.uses_our_dataset or not run.check_rows or run.check_rows_per_file):
        yield (
            "OVERLONG_ROWS=drop needs our dataset and a check of every row. "
            "Unset USE_OCR_DATASET, data.custom_cls, CHECK_ROWS and CHECK_ROWS_PER_FILE."
        )
    if isinstance(run, GrpoRun) and (run.cluster_address or run.device != "cpu"):
        for setting in ("ckpts_dir", "project_root"):
            if os.path.expandvars(path := getattr(run, setting) or "") != path:
                yield f"Ray would expand the variable in {path}. Use a {variable_of(run, setting)} without $."
    if "global_step_" in run.ckpts_dir:
        yield f"VERL reads the step from the path, so {run.ckpts_dir} misleads it. Keep global_step_ out of CKPTS_DIR."


def check_steps(run: AnyRun, train_rows: int, val_rows: int) -> Iterator[Finding]:
    steps_per_epoch = train_rows // run.batch_size
    if steps_per_epoch == 0:
        yield error(
            "steps",
            f"{', '.join(run.train_files)} has {train_rows} rows, too few for one batch of {run.batch_size}. "
            "Lower TRAIN_BATCH_SIZE.",
        )
    elif run.steps and run.epochs and run.steps > run.epochs * steps_per_epoch:
        yield error(
            "steps",
            f"{run.epochs} epochs are {run.epochs * steps_per_epoch} steps, so VERL would stop before step {run.steps} "
            "and save no last checkpoint. Set TOTAL_EPOCHS or TOTAL_TRAINING_STEPS, not both.",
        )
    if run.validates and val_rows == 0:
        yield error("steps", f"{', '.join(run.val_files)} has no usable row. Set USE_VALIDATION=False, or give others.")
    elif isinstance(run, SftRun) and run.validates and val_rows < run.batch_size:
        yield warning(
            "steps",
            f"The validation loss will be NaN: VERL validates on whole batches of {run.batch_size}, and there are "
            f"{val_rows} rows. Give VAL_FILE more.",
        )
