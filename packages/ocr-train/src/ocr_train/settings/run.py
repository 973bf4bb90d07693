"""The settings of every method, each beside its environment variable and the VERL key that it fills."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    model_validator,
)

from ocr_schema.configs import ClosedModel
from ocr_schema.vocabulary import Augmentation
from ocr_train.settings.fields import (
    DataFiles,
    DeviceOrSize,
    Engine,
    EntryPoint,
    Env,
    Limit,
    Location,
    ModelLocation,
    Share,
    Text,
    Verl,
    ViewLocation,
    Words,
)
from ocr_train.settings.hydra import parse_override

Method = Literal["sft", "grpo", "dpo"]
Device = Literal["npu", "cuda", "cpu"]
Check = Literal[
    "batches", "combination", "disk", "ending", "files", "images", "keys", "length", "memory", "mixture",
    "model", "overlap", "parallelism", "resume", "reward", "rows", "stage", "stale", "steps",
]  # fmt: skip
Logger = Literal["console", "file", "wandb", "tensorboard", "mlflow", "swanlab", "clearml", "trackio"]

# A generous limit on rows costs no memory by itself, so it does not set the size of every pass.
MOST_FILLED_TOKENS = 4096


class Run(ClosedModel):
    """What the methods share. Defaults that depend on the method or the device are in the recipes."""

    model_config = ConfigDict(allow_inf_nan=False)

    method: ClassVar[Method]
    _origins: dict[str, str] = PrivateAttr(default_factory=dict)

    model_path: Annotated[ModelLocation, Env("MODEL_PATH"), Verl("{model}.path")]
    """A Hugging Face folder, a Hub id, or a recorded step such as `NAME:best`."""
    random_weights: Annotated[bool, Env("RANDOM_WEIGHTS")] = False
    """Take only the config and the processor from `model_path`, and draw the weights from `seed`."""
    trust_remote_code: Annotated[bool, Env("TRUST_REMOTE_CODE"), Verl("{model}.trust_remote_code")] = False
    freeze_vision_tower: Annotated[bool, Env("FREEZE_VISION_TOWER")] = False
    """Freezes the projector too."""
    lora_rank: Annotated[
        NonNegativeInt, Env("LORA_RANK"), Verl("{model}.lora_rank", "fsdp2"), Verl("{model}.lora.rank", "megatron")
    ] = 0
    """0 trains all the weights."""
    lora_alpha: Annotated[
        PositiveInt, Env("LORA_ALPHA"), Verl("{model}.lora_alpha", "fsdp2"), Verl("{model}.lora.alpha", "megatron")
    ] = 16
    lora_targets: Annotated[tuple[Text, ...], Words, Env("LORA_TARGET_MODULES")] = ()
    """Names of modules. Unset, every linear layer gets an adapter."""

    train_files: Annotated[DataFiles, Field(min_length=1), Env("TRAIN_FILE", "TRAIN_FILES"), Verl("data.train_files")]
    """Parquet files, folders of them, patterns, or split folders of a view."""
    val_files: Annotated[DataFiles, Env("VAL_FILE", "VAL_FILES"), Verl("data.val_files")] = ()
    """The same, for validation. GRPO requires it unless `use_validation` is off."""
    max_train_rows: Annotated[Limit, Env("TRAIN_MAX_SAMPLES"), Verl("data.train_max_samples", unset=-1)] = None
    """A sample drawn from `seed`."""
    max_val_rows: Annotated[Limit, Env("VAL_MAX_SAMPLES"), Verl("data.val_max_samples", unset=-1)] = None
    """The same, for validation."""
    overlong_rows: Annotated[Literal["refuse", "drop"], Env("OVERLONG_ROWS")] = "refuse"
    """A row is never cut."""
    use_ocr_dataset: Annotated[bool, Env("USE_OCR_DATASET")] = True
    """Off, VERL's own dataset reads the files."""
    data_workers: Annotated[NonNegativeInt, Env("DATA_NUM_WORKERS"), Verl("{workers}")] = 8
    """Processes that load rows."""
    augment: Annotated[tuple[Augmentation, ...], Words, Env("AUGMENT")] = ()
    """Presets of damage for training images. A damaged row gets one of them, anew in each epoch."""
    augment_probability: Annotated[Share, Env("AUGMENT_PROBABILITY")] = 0.5
    """The share of the rows that are damaged."""

    recipe: Annotated[str, Env("RECIPE")] = "fsdp2"
    """`fsdp2`, `megatron` or, for GRPO, `ocr` or `small`."""
    device: Device
    nnodes: Annotated[PositiveInt, Env("NNODES"), Verl("trainer.nnodes")] = 1
    devices_per_node: Annotated[PositiveInt, Env("NPUS_PER_NODE"), Verl("trainer.n_gpus_per_node")]
    ray_address: Annotated[Text | None, Env("RAY_ADDRESS")] = None
    """The Ray cluster that GRPO joins. SFT runs under torchrun and has no use for it."""
    network_interface: Annotated[Text | None, Env("TRAIN_IFACE")] = None
    """The host's card, for Gloo and for HCCL or NCCL."""
    shard_size: Annotated[Limit, Env("FSDP_SIZE"), Verl("{engine}.fsdp_size", "fsdp2", unset=-1)] = None
    """The devices that share one copy of the weights. Unset, all of them. FSDP2 only."""
    sequence_parallel_size: Annotated[
        PositiveInt,
        Env("SP_SIZE"),
        Verl("{sequence}.ulysses_sequence_parallel_size", "fsdp2"),
        Verl("{engine}.context_parallel_size", "megatron"),
    ] = 1
    """Ulysses on FSDP2, and context parallelism on Megatron."""
    tensor_parallel_size: Annotated[
        PositiveInt, Env("TP_SIZE"), Verl("{engine}.tensor_model_parallel_size", "megatron")
    ] = 1
    """Megatron only."""
    pipeline_parallel_size: Annotated[
        PositiveInt, Env("PP_SIZE"), Verl("{engine}.pipeline_model_parallel_size", "megatron")
    ] = 1
    """Megatron only."""
    precision: Annotated[Literal["bf16", "fp16", "fp32"], Env("PRECISION")] = "bf16"
    """Of the forward and backward passes, and `fp32` only on a CPU. The optimiser's copy of the weights is fp32."""
    gradient_checkpointing: Annotated[
        bool, Env("GRADIENT_CHECKPOINTING"), Verl("{model}.enable_gradient_checkpointing")
    ] = True
    remove_padding: Annotated[bool, Env("USE_REMOVE_PADDING"), Verl("{model}.use_remove_padding")] = True
    """Join the rows of a pass into one sequence. On CUDA that needs flash-attn; off, torch's attention is used."""
    torch_compile: Annotated[bool, Env("USE_TORCH_COMPILE"), Verl("{engine}.use_torch_compile", "fsdp2")] = False
    """VERL compiles only its entropy function."""
    offload_weights: Annotated[bool, Env("PARAM_OFFLOAD"), Verl("{engine}.param_offload")] = False
    offload_optimizer: Annotated[bool, Env("OPTIMIZER_OFFLOAD"), Verl("{engine}.optimizer_offload")] = False
    jemalloc: Annotated[bool, Env("ENABLE_JEMALLOC")] = False
    """Preload jemalloc."""

    seed: Annotated[int, Field(ge=0, lt=2**31), Env("SEED"), Verl("{seed}")] = 0
    """Sets the order of rows (a mixture's from its second epoch), a cap's sample, new weights and GRPO's sampling."""
    epochs: Annotated[PositiveInt | None, Env("TOTAL_EPOCHS"), Verl("trainer.total_epochs")] = None
    """Unset, it is one, or as many as `steps` needs."""
    steps: Annotated[Limit, Env("TOTAL_TRAINING_STEPS"), Verl("trainer.total_training_steps")] = None
    batch_size: Annotated[PositiveInt, Env("TRAIN_BATCH_SIZE", "GLOBAL_BATCH_SIZE"), Verl("data.train_batch_size")]
    """Rows in a step, over all devices. A row is a prompt in GRPO, and a pair in DPO."""
    micro_batch_size: PositiveInt
    accumulation_steps: Annotated[PositiveInt | None, Env("GRADIENT_ACCUMULATION_STEPS")] = None
    """Passes in an update. It takes the place of `micro_batch_size`."""
    packing: bool | None = None
    max_tokens_per_device: PositiveInt | None = None
    fill_passes: Annotated[bool, Env("FILL_PASSES")] = False
    """A pass of one row takes more, within the memory of one long row. Off if you set such a size of 1."""
    encode_images_once: Annotated[bool, Env("ENCODE_IMAGES_ONCE")] = True
    """Rows with the same image share its features, and those of a frozen tower are kept."""
    image_cache_gib: Annotated[NonNegativeFloat, Env("IMAGE_CACHE_GIB")] = 64
    """The most that a frozen tower's features take in `ckpts_dir`, for later epochs. Never over a tenth of the room."""
    trained_logits_only: Annotated[bool, Env("TRAINED_LOGITS_ONLY")] = False
    """Compute the output layer only for the answers' tokens. Off with a trainer or an `external_lib` of your own."""
    lean_tower: Annotated[bool, Env("LEAN_TOWER")] = True
    """Fewer kernels for the patch embedding and the activation of Qwen's vision towers."""

    optimizer: Annotated[Literal["adamw", "adamw_8bit"], Env("OPTIMIZER")] = "adamw"
    """`adamw_8bit` is torchao's, and is refused except on CUDA with FSDP2."""
    fused_optimizer: Annotated[bool, Env("FUSED_OPTIMIZER")] = True
    """AdamW in one kernel, where torch has one: with FSDP2 on CUDA or a CPU, and not with `fp16`."""
    learning_rate: Annotated[PositiveFloat, Env("LR"), Verl("{optim}.lr")]
    schedule: Annotated[
        Literal["constant", "cosine"],
        Env("LR_SCHEDULER"),
        Verl("{optim}.lr_scheduler_type", "fsdp2"),
        Verl("{optim}.lr_decay_style", "megatron"),
    ]
    warmup_ratio: Annotated[Share, Env("WARMUP_RATIO"), Verl("{optim}.lr_warmup_steps_ratio")]
    weight_decay: Annotated[NonNegativeFloat, Env("WEIGHT_DECAY"), Verl("{optim}.weight_decay")] = 0.01
    betas: Annotated[tuple[Share, Share], Words, Env("ADAM_BETAS"), Verl("{optim}.betas")]
    max_grad_norm: Annotated[PositiveFloat, Env("CLIP_GRAD"), Verl("{optim}.clip_grad")] = 1.0

    ckpts_dir: Annotated[Location, Env("CKPTS_DIR", "CKPT_DIR"), Verl("trainer.default_local_dir")]
    """Receives the checkpoints and the run record. A run resumes from the last checkpoint in it."""
    max_checkpoints: Annotated[Limit, Env("MAX_CKPT_TO_KEEP"), Verl("{keep}")] = None
    """Unset, all are kept."""
    resume_mode: Annotated[
        Literal["auto", "disable", "resume_path"], Env("RESUME_MODE"), Verl("trainer.resume_mode")
    ] = "auto"
    resume_from: Annotated[Location | None, Env("RESUME_FROM_PATH"), Verl("trainer.resume_from_path")] = None
    """A `global_step_N` folder to start from. Once the run has saved a step of its own, it resumes from that."""
    use_validation: Annotated[bool, Env("USE_VALIDATION")] = True
    validate_first: Annotated[bool, Env("VAL_BEFORE_TRAIN"), Verl("++trainer.val_before_train")]
    """Validate before the first step."""
    validate_only: Annotated[bool, Env("VALIDATE_ONLY"), Verl("++trainer.val_only")] = False
    """Validate the last checkpoint, or else the model, and train nothing."""

    loggers: Annotated[tuple[Logger, ...], Words, Env("TRAINER_LOGGER"), Verl("trainer.logger")] = ("console", "wandb")
    """`metrics.jsonl` is written in any case."""
    wandb_project: Annotated[Text, Env("WANDB_PROJECT", "PROJECT_NAME"), Verl("trainer.project_name")] = (
        "ocr-vlm-training"
    )
    wandb_entity: Annotated[Text | None, Env("WANDB_ENTITY")] = None
    run_name: Annotated[Text | None, Env("EXPERIMENT_NAME"), Verl("trainer.experiment_name")] = None
    """Unset, it is the name of `ckpts_dir`."""
    profile_steps: Annotated[tuple[PositiveInt, ...], Field(max_length=2), Words, Env("PROFILE_STEPS")] = ()
    """One step, or the first and the last, to trace on rank 0 into the launch's `profile/`."""

    export_dir: Annotated[Location | None, Env("EXPORT_DIR")] = None
    """Receives the last step as a Hugging Face folder."""
    evaluate_view: Annotated[ViewLocation | None, Env("EVAL_VIEW")] = None
    """The last step is scored on it."""
    evaluate_split: Annotated[Literal["train", "val", "test"], Env("EVAL_SPLIT")] = "test"
    max_evaluate_rows: Annotated[Limit, Env("EVAL_MAX_SAMPLES")] = None
    """Unset, the whole split is scored."""
    push_to: Annotated[Text | None, Env("PUSH_TO")] = None
    """`hf://OWNER/NAME[@BRANCH]` or `s3://BUCKET/PREFIX`, for the last step's export."""

    check_rows: Annotated[bool, Env("CHECK_ROWS", "VALIDATE_GRPO_VIEW")] = True
    """Off, `check` reads no row."""
    check_rows_per_file: Annotated[Limit, Env("CHECK_ROWS_PER_FILE", "VALIDATE_GRPO_MAX_ROWS_PER_FILE")] = None
    """Unset, `check` reads every row."""
    device_memory: Annotated[DeviceOrSize | None, Env("DEVICE_MEMORY")] = None
    """A device such as `910b` or `h100`, or a size such as `48GiB`. `check` estimates whether the run fits it."""
    allow: Annotated[tuple[Check, ...], Words, Env("ALLOW_CHECKS")] = ()
    """The checks whose errors count as warnings."""

    entry_point: Annotated[EntryPoint | None, Env("ENTRY_POINT")] = None
    """A script or module that runs in the place of VERL's trainer, with the same arguments."""
    project_root: Annotated[Location | None, Env("PROJECT_ROOT")] = None
    """Goes first on `PYTHONPATH`, for the user's own trainer, dataset or reward."""
    overrides: tuple[str, ...] = ()
    """Hydra overrides of the VERL keys that have no setting here, passed on as written."""

    @property
    def origins(self) -> Mapping[str, str]:
        """Where each value came from that is not the recipe's."""
        return self._origins

    @property
    def overridden(self) -> dict[str, Any]:
        """The values of `overrides`, by key."""
        return {override.key_or_group: override.value() for override in map(parse_override, self.overrides)}

    @property
    def name(self) -> str:
        return self.run_name or Path(self.ckpts_dir).name

    @property
    def engine(self) -> Engine:
        return "megatron" if self.recipe == "megatron" else "fsdp2"

    @property
    def world_size(self) -> int:
        return self.nnodes * self.devices_per_node

    @property
    def devices_per_replica(self) -> int:
        """The devices that work on the same rows."""
        return self.sequence_parallel_size * self.tensor_parallel_size * self.pipeline_parallel_size

    @property
    def replicas(self) -> int:
        return max(self.world_size // self.devices_per_replica, 1)

    @property
    def validates(self) -> bool:
        return self.use_validation and bool(self.val_files)

    @property
    def trains(self) -> bool:
        """False for a launch that changes no weights, and so leaves the run's checkpoints and record alone."""
        return not self.validate_only

    @property
    def uses_our_dataset(self) -> bool:
        return self.use_ocr_dataset and "data.custom_cls.path" not in self.overridden

    @property
    def has_ending(self) -> bool:
        return self.trains and bool(self.export_dir or self.evaluate_view or self.push_to)

    @property
    def sequences_per_update(self) -> int:
        return self.batch_size

    @property
    def sequences_kept_together(self) -> int:
        """How many sequences a packed pass must hold at least."""
        return 1

    @property
    def max_sequence_tokens(self) -> int:
        raise NotImplementedError

    @property
    def filled_tokens(self) -> int:
        return min(self.max_sequence_tokens, MOST_FILLED_TOKENS) * self.sequences_kept_together

    @property
    def filled_image_tokens(self) -> int:
        return self.filled_tokens

    @property
    def sequences_per_pass(self) -> int:
        if self.accumulation_steps is None:
            return self.micro_batch_size
        return max(self.sequences_per_update // (self.replicas * self.accumulation_steps), 1)

    @model_validator(mode="after")
    def _values_agree(self) -> Self:
        if self.resume_mode == "resume_path" and not self.resume_from:
            raise ValueError("RESUME_MODE is resume_path, so set RESUME_FROM_PATH to a global_step_N folder.")
        if self.resume_mode == "disable" and self.resume_from:
            raise ValueError("RESUME_MODE is disable, but RESUME_FROM_PATH is set. Unset one of them.")
        if self.validate_only and not self.validates:
            raise ValueError("VALIDATE_ONLY needs something to validate on. Set VAL_FILE, and leave USE_VALIDATION on.")
        if self.augment and not self.uses_our_dataset:
            raise ValueError("AUGMENT works in the toolkit's own dataset. Unset it, or leave USE_OCR_DATASET on.")
        if list(self.profile_steps) != sorted(self.profile_steps):
            raise ValueError(f"profile_steps is {list(self.profile_steps)}. Give the first step, then the last.")
        return self


def marks_of(run_type: type[Run], kind: type[Env]) -> dict[str, Env]:
    """Map each setting that has an environment variable to it."""
    fields = run_type.model_fields
    return {name: mark for name, field in fields.items() for mark in field.metadata if isinstance(mark, kind)}


def variable_of(run: Run, setting: str) -> str:
    return marks_of(type(run), Env)[setting].name
