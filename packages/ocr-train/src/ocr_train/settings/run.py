"""The settings of every method, each beside its environment variable and the VERL key that it fills."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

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
from ocr_train.settings.spelling import Spelling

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
    key_groups: ClassVar[dict[str, str]]
    """What the names in braces of a `Verl` key stand for, with FSDP2."""
    row_limit_setting: ClassVar[str]
    """The setting that limits the tokens of a stored row."""
    _origins: dict[str, str] = {}

    model_path: Annotated[ModelLocation, Env("MODEL_PATH"), Verl("{model}.path")]
    """The model to train: a Hugging Face folder, a Hub id, or a recorded checkpoint such as `NAME:best`."""
    random_weights: Annotated[bool, Env("RANDOM_WEIGHTS")] = False
    """Start from random weights, drawn from `seed`. Only the config and processor of `model_path` are used."""
    trust_remote_code: Annotated[bool, Env("TRUST_REMOTE_CODE"), Verl("{model}.trust_remote_code")] = False
    """Allow the Python code in the model's folder to run."""
    freeze_vision_tower: Annotated[bool, Env("FREEZE_VISION_TOWER")] = False
    """Keep the weights of the vision tower and its projector unchanged."""
    lora_rank: Annotated[
        NonNegativeInt, Env("LORA_RANK"), Verl("{model}.lora_rank", "fsdp2"), Verl("{model}.lora.rank", "megatron")
    ] = 0
    """The rank of the LoRA adapters. With 0, there are no adapters and all weights are trained."""
    lora_alpha: Annotated[
        PositiveInt, Env("LORA_ALPHA"), Verl("{model}.lora_alpha", "fsdp2"), Verl("{model}.lora.alpha", "megatron")
    ] = 16
    """LoRA scales each adapter's output by this value divided by `lora_rank`."""
    lora_targets: Annotated[tuple[Text, ...], Words, Env("LORA_TARGET_MODULES")] = ()
    """The names of the modules that get a LoRA adapter. By default, every linear layer gets one."""

    train_files: Annotated[DataFiles, Field(min_length=1), Env("TRAIN_FILE", "TRAIN_FILES"), Verl("data.train_files")]
    """The training data: split folders of views, Parquet files, folders of Parquet files, or glob patterns."""
    val_files: Annotated[DataFiles, Env("VAL_FILE", "VAL_FILES"), Verl("data.val_files")] = ()
    """The validation data, given like `train_files`. GRPO requires it unless `use_validation` is off."""
    max_train_rows: Annotated[Limit, Env("TRAIN_MAX_SAMPLES"), Verl("data.train_max_samples", unset=-1)] = None
    """Train on a random sample of this many rows, drawn from `seed`. By default, all rows are used."""
    max_val_rows: Annotated[Limit, Env("VAL_MAX_SAMPLES"), Verl("data.val_max_samples", unset=-1)] = None
    """Validate on a sample of this many rows. By default, all rows are used."""
    overlong_rows: Annotated[Literal["refuse", "drop"], Env("OVERLONG_ROWS")] = "refuse"
    """Whether a row over the token limit stops the run, or is dropped and listed. Rows are never truncated."""
    use_ocr_dataset: Annotated[bool, Env("USE_OCR_DATASET")] = True
    """Load rows with the toolkit's dataset class. When this is off, VERL's own class reads the files."""
    data_workers: Annotated[NonNegativeInt, Env("DATA_NUM_WORKERS"), Verl("{workers}")] = 8
    """The number of processes that load rows. With 0, the trainer loads them itself."""
    augment: Annotated[tuple[Augmentation, ...], Words, Env("AUGMENT")] = ()
    """The augmentation presets for training images. An augmented row gets one of them, drawn anew each epoch."""
    augment_probability: Annotated[Share, Env("AUGMENT_PROBABILITY")] = 0.5
    """The fraction of the training rows that are augmented."""

    recipe: Annotated[str, Env("RECIPE")] = "fsdp2"
    """The set of defaults to start from: `fsdp2`, `megatron` or, for GRPO only, `ocr` or `small`."""
    device: Device
    """The kind of device to train on. `cpu` is for smoke runs and small models."""
    nnodes: Annotated[PositiveInt, Env("NNODES"), Verl("trainer.nnodes")] = 1
    """The number of nodes (machines) that train."""
    devices_per_node: Annotated[PositiveInt, Env("NPUS_PER_NODE"), Verl("trainer.n_gpus_per_node")]
    """The number of NPUs or GPUs on each node."""
    ray_address: Annotated[Text | None, Env("RAY_ADDRESS")] = None
    """The address of the Ray cluster that GRPO joins. SFT and DPO run under torchrun, and ignore it."""
    network_interface: Annotated[Text | None, Env("TRAIN_IFACE")] = None
    """The network interface, such as `eth0`, that Gloo and HCCL or NCCL use."""
    shard_size: Annotated[Limit, Env("FSDP_SIZE"), Verl("{engine}.fsdp_size", "fsdp2", unset=-1)] = None
    """The number of devices that share one copy of the weights in FSDP2. By default, all of them do."""
    sequence_parallel_size: Annotated[
        PositiveInt,
        Env("SP_SIZE"),
        Verl("{sequence}.ulysses_sequence_parallel_size", "fsdp2"),
        Verl("{engine}.context_parallel_size", "megatron"),
    ] = 1
    """The number of devices that share a sequence (Ulysses on FSDP2, context parallelism on Megatron)."""
    tensor_parallel_size: Annotated[
        PositiveInt, Env("TP_SIZE"), Verl("{engine}.tensor_model_parallel_size", "megatron")
    ] = 1
    """The number of devices that each layer is split over. Only Megatron supports it."""
    pipeline_parallel_size: Annotated[
        PositiveInt, Env("PP_SIZE"), Verl("{engine}.pipeline_model_parallel_size", "megatron")
    ] = 1
    """The number of pipeline stages that the layers are divided into. Only Megatron supports it."""
    precision: Annotated[Literal["bf16", "fp16", "fp32"], Env("PRECISION")] = "bf16"
    """The precision of the forward and backward passes. Only a CPU takes `fp32`. The optimizer keeps fp32 weights."""
    gradient_checkpointing: Annotated[
        bool, Env("GRADIENT_CHECKPOINTING"), Verl("{model}.enable_gradient_checkpointing")
    ] = True
    """Recompute activations in the backward pass. This saves memory and costs time."""
    remove_padding: Annotated[bool, Env("USE_REMOVE_PADDING"), Verl("{model}.use_remove_padding")] = True
    """Join a micro-batch's rows into one sequence. On CUDA, this needs flash-attn; padded rows do not."""
    torch_compile: Annotated[bool, Env("USE_TORCH_COMPILE"), Verl("{engine}.use_torch_compile", "fsdp2")] = False
    """Use `torch.compile`. VERL compiles only its entropy function."""
    offload_weights: Annotated[bool, Env("PARAM_OFFLOAD"), Verl("{engine}.param_offload")] = False
    """Move the weights to the host's memory while they are not in use."""
    offload_optimizer: Annotated[bool, Env("OPTIMIZER_OFFLOAD"), Verl("{engine}.optimizer_offload")] = False
    """Move the optimizer's state to the host's memory while it is not in use."""
    jemalloc: Annotated[bool, Env("ENABLE_JEMALLOC")] = False
    """Preload the jemalloc memory allocator into the trainer."""

    seed: Annotated[int, Field(ge=0, lt=2**31), Env("SEED"), Verl("{seed}")] = 0
    """The seed for shuffling (a mixture only from its second epoch), row samples, new weights and GRPO's sampling."""
    epochs: Annotated[PositiveInt | None, Env("TOTAL_EPOCHS"), Verl("trainer.total_epochs")] = None
    """The number of passes over the training data. By default, it is one, or as many as `steps` needs."""
    steps: Annotated[Limit, Env("TOTAL_TRAINING_STEPS"), Verl("trainer.total_training_steps")] = None
    """The number of training steps. By default, `epochs` decides it."""
    batch_size: Annotated[PositiveInt, Env("TRAIN_BATCH_SIZE", "GLOBAL_BATCH_SIZE"), Verl("data.train_batch_size")]
    """The number of rows in one step, over all devices. A row is a prompt in GRPO, and a pair in DPO."""
    micro_batch_size: PositiveInt
    accumulation_steps: Annotated[PositiveInt | None, Env("GRADIENT_ACCUMULATION_STEPS")] = None
    """The number of micro-batches in one optimizer update. When set, it replaces `micro_batch_size`."""
    packing: bool | None = None
    max_tokens_per_device: PositiveInt | None = None
    fill_passes: Annotated[bool, Env("FILL_PASSES")] = False
    """Add rows to a one-row micro-batch, up to the memory of one long row. It is off if you set a size of 1."""
    encode_images_once: Annotated[bool, Env("ENCODE_IMAGES_ONCE")] = True
    """Encode an image once for all rows that show it, and cache the features of a frozen vision tower."""
    image_cache_gib: Annotated[NonNegativeFloat, Env("IMAGE_CACHE_GIB")] = 64
    """The most GiB of `ckpts_dir` for a frozen tower's cached features, up to a tenth of the free space."""
    trained_logits_only: Annotated[bool, Env("TRAINED_LOGITS_ONLY")] = False
    """Compute logits only for response tokens. It is off with your own trainer or `external_lib`."""
    lean_tower: Annotated[bool, Env("LEAN_TOWER")] = True
    """Use fewer kernels for the patch embedding and the activation of Qwen's vision towers."""

    optimizer: Annotated[Literal["adamw", "adamw_8bit"], Env("OPTIMIZER")] = "adamw"
    """The optimizer. `adamw_8bit` comes from torchao, and works only on CUDA with FSDP2."""
    fused_optimizer: Annotated[bool, Env("FUSED_OPTIMIZER")] = True
    """Run AdamW as one kernel where torch can: with FSDP2 on CUDA or a CPU, and not with `fp16`."""
    learning_rate: Annotated[PositiveFloat, Env("LR"), Verl("{optim}.lr")]
    """The learning rate that the schedule reaches after the warm-up."""
    schedule: Annotated[
        Literal["constant", "cosine"],
        Env("LR_SCHEDULER"),
        Verl("{optim}.lr_scheduler_type", "fsdp2"),
        Verl("{optim}.lr_decay_style", "megatron"),
    ]
    """How the learning rate changes after the warm-up."""
    warmup_ratio: Annotated[Share, Env("WARMUP_RATIO"), Verl("{optim}.lr_warmup_steps_ratio")]
    """The fraction of the steps over which the learning rate rises from 0."""
    weight_decay: Annotated[NonNegativeFloat, Env("WEIGHT_DECAY"), Verl("{optim}.weight_decay")] = 0.01
    """The weight decay of AdamW."""
    betas: Annotated[tuple[Share, Share], Words, Env("ADAM_BETAS"), Verl("{optim}.betas")]
    """The two beta coefficients of AdamW."""
    max_grad_norm: Annotated[PositiveFloat, Env("CLIP_GRAD"), Verl("{optim}.clip_grad")] = 1.0
    """Gradients are clipped to this norm."""

    ckpts_dir: Annotated[Location, Env("CKPTS_DIR", "CKPT_DIR"), Verl("trainer.default_local_dir")]
    """The folder for the checkpoints and the run record. A run resumes from the last checkpoint in it."""
    max_checkpoints: Annotated[Limit, Env("MAX_CKPT_TO_KEEP"), Verl("{keep}")] = None
    """The number of recent checkpoints to keep. By default, all are kept."""
    resume_mode: Annotated[
        Literal["auto", "disable", "resume_path"], Env("RESUME_MODE"), Verl("trainer.resume_mode")
    ] = "auto"
    """`auto` resumes from the last checkpoint, `resume_path` from `resume_from`, and `disable` starts anew."""
    resume_from: Annotated[Location | None, Env("RESUME_FROM_PATH"), Verl("trainer.resume_from_path")] = None
    """A `global_step_N` folder to start from. Once the run has saved a step of its own, it resumes from that."""
    use_validation: Annotated[bool, Env("USE_VALIDATION")] = True
    """Validate on `val_files` during training."""
    validate_first: Annotated[bool, Env("VAL_BEFORE_TRAIN"), Verl("++trainer.val_before_train")]
    """Validate once before the first step."""
    validate_only: Annotated[bool, Env("VALIDATE_ONLY"), Verl("++trainer.val_only")] = False
    """Validate the last checkpoint (or the model, if there is none), and train nothing."""

    loggers: Annotated[tuple[Logger, ...], Words, Env("TRAINER_LOGGER"), Verl("trainer.logger")] = ("console", "wandb")
    """The services that receive the metrics. The file `metrics.jsonl` is always written."""
    wandb_project: Annotated[Text, Env("WANDB_PROJECT", "PROJECT_NAME"), Verl("trainer.project_name")] = (
        "ocr-vlm-training"
    )
    """The W&B project that the run is logged to."""
    wandb_entity: Annotated[Text | None, Env("WANDB_ENTITY")] = None
    """The W&B team or user that owns the project. By default, W&B chooses it."""
    run_name: Annotated[Text | None, Env("EXPERIMENT_NAME"), Verl("trainer.experiment_name")] = None
    """The name of the run, in W&B and in checkpoint records. By default, it is the name of `ckpts_dir`."""
    profile_steps: Annotated[tuple[PositiveInt, ...], Field(max_length=2), Words, Env("PROFILE_STEPS")] = ()
    """One step, or a first and a last step, to profile on rank 0. Traces go to the launch's `profile/`."""

    export_dir: Annotated[Location | None, Env("EXPORT_DIR")] = None
    """After training, export the last checkpoint to this folder as a Hugging Face model."""
    evaluate_view: Annotated[ViewLocation | None, Env("EVAL_VIEW")] = None
    """After training, score the last checkpoint on this view."""
    evaluate_split: Annotated[Literal["train", "val", "test"], Env("EVAL_SPLIT")] = "test"
    """The split of `evaluate_view` that is scored."""
    max_evaluate_rows: Annotated[Limit, Env("EVAL_MAX_SAMPLES")] = None
    """The number of rows of `evaluate_view` to score. By default, the whole split is scored."""
    push_to: Annotated[Text | None, Env("PUSH_TO")] = None
    """After training, upload the exported model to `hf://OWNER/NAME[@BRANCH]` or `s3://BUCKET/PREFIX`."""

    check_rows: Annotated[bool, Env("CHECK_ROWS", "VALIDATE_GRPO_VIEW")] = True
    """Read the rows in the preflight check. When this is off, the check reads no row."""
    check_rows_per_file: Annotated[Limit, Env("CHECK_ROWS_PER_FILE", "VALIDATE_GRPO_MAX_ROWS_PER_FILE")] = None
    """The number of rows of each file that the preflight check reads. By default, it reads all."""
    device_memory: Annotated[DeviceOrSize | None, Env("DEVICE_MEMORY")] = None
    """A device (`910b`, `h100`) or a size (`48GiB`). The preflight check estimates whether the run fits it."""
    allow: Annotated[tuple[Check, ...], Words, Env("ALLOW_CHECKS")] = ()
    """The preflight checks whose errors count only as warnings."""

    entry_point: Annotated[EntryPoint | None, Env("ENTRY_POINT")] = None
    """A script or module that runs instead of VERL's trainer, with the same arguments."""
    project_root: Annotated[Location | None, Env("PROJECT_ROOT")] = None
    """A folder that goes first on `PYTHONPATH`, for your own trainer, dataset or reward."""
    overrides: tuple[str, ...] = ()
    """Hydra overrides for the VERL keys that have no setting here. They are passed on as written."""

    def model_post_init(self, context: Any, /) -> None:
        self._origins = dict(context or {})  # before the validators, whose messages depend on them

    @classmethod
    def variables(cls) -> dict[str, Env]:
        """Map each setting that has an environment variable to it."""
        fields = cls.model_fields.items()
        return {name: mark for name, field in fields for mark in field.metadata if isinstance(mark, Env)}

    @classmethod
    def verl_key(cls, template: str, engine: Engine) -> str:
        key = template.format_map(cls.key_groups)
        return key.replace(".actor.fsdp_config", ".actor.megatron") if engine == "megatron" else key

    @classmethod
    def verl_keys(cls, engine: Engine) -> Iterator[tuple[str, str, Verl]]:
        """Yield the name of each setting that fills a Hydra key, that key, and its mark."""
        for name, field in cls.model_fields.items():
            for mark in field.metadata:
                if isinstance(mark, Verl) and mark.only in (None, engine):
                    yield name, cls.verl_key(mark.key, engine), mark

    @property
    def model_key(self) -> str:
        return self.key_groups["model"]

    @property
    def spell(self) -> Spelling:
        return Spelling(self.variables(), self._origins)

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
        return bool(self.validation_files)

    @property
    def validation_files(self) -> tuple[str, ...]:
        return self.val_files if self.use_validation else ()

    @property
    def rank(self) -> int:
        """The number of the launcher's node. GRPO has one launcher, whatever its number of nodes."""
        return 0

    @property
    def cluster_address(self) -> str | None:
        """The existing Ray cluster that the run joins, if any."""
        return None

    @property
    def trains(self) -> bool:
        """False for a launch that changes no weights, and so leaves the run's checkpoints and record alone."""
        return not self.validate_only

    @property
    def has_custom_dataset(self) -> bool:
        return "data.custom_cls.path" in self.overridden

    @property
    def uses_our_dataset(self) -> bool:
        return self.use_ocr_dataset and not self.has_custom_dataset

    @property
    def has_post_training(self) -> bool:
        return self.trains and bool(self.export_dir or self.evaluate_view or self.push_to)

    @property
    def sequences_per_update(self) -> int:
        return self.batch_size

    @property
    def sequences_kept_together(self) -> int:
        """How many sequences a packed pass must hold at least."""
        return 1

    @property
    def max_row_tokens(self) -> int:
        return int(getattr(self, self.row_limit_setting))

    @property
    def max_sequence_tokens(self) -> int:
        return self.max_row_tokens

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
        spell = self.spell
        if self.resume_mode == "resume_path" and not self.resume_from:
            raise ValueError(f"{spell('resume_mode')} is resume_path, so set {spell('resume_from')} to a step folder.")
        if self.resume_mode == "disable" and self.resume_from:
            raise ValueError(f"{spell('resume_mode')} is disable, but {spell('resume_from')} is set. Unset one.")
        if self.validate_only and not self.validates:
            remedy = f"Set {spell('val_files')}, and leave {spell('use_validation')} on."
            raise ValueError(f"{spell('validate_only')} needs something to validate on. {remedy}")
        if self.augment and not self.uses_our_dataset:
            raise ValueError(f"{spell('augment')} needs our dataset. Unset it, or leave {spell('use_ocr_dataset')} on.")
        if list(self.profile_steps) != sorted(self.profile_steps):
            raise ValueError(f"{spell('profile_steps')} is {list(self.profile_steps)}. Give the earlier step first.")
        return self
