"""The settings of GRPO."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ocr_train.settings.fields import Env, Limit, Verl
from ocr_train.settings.run import MOST_FILLED_TOKENS, Run

_ACTOR = "actor_rollout_ref.actor"
_ROLLOUT = "actor_rollout_ref.rollout"
_REF = "actor_rollout_ref.ref"


class GrpoRun(Run):
    """GRPO with VERL's PPO entry point on Ray."""

    method = "grpo"

    mini_batch_size: Annotated[Limit, Env("PPO_MINI_BATCH_SIZE"), Verl(f"{_ACTOR}.ppo_mini_batch_size")] = None
    """Prompts in one update of the weights. Unset or larger, it is `batch_size`."""
    micro_batch_size: Annotated[
        PositiveInt, Env("PPO_MICRO_BATCH_SIZE_PER_GPU"), Verl(f"{_ACTOR}.ppo_micro_batch_size_per_gpu")
    ]
    """Answers in one forward pass of one device."""
    log_prob_micro_batch_size: Annotated[
        PositiveInt,
        Env("ROLLOUT_LOG_PROB_MICRO_BATCH_SIZE_PER_GPU"),
        Verl(f"{_ROLLOUT}.log_prob_micro_batch_size_per_gpu"),
    ] = 1
    ref_micro_batch_size: Annotated[
        PositiveInt, Env("REF_LOG_PROB_MICRO_BATCH_SIZE_PER_GPU"), Verl(f"{_REF}.log_prob_micro_batch_size_per_gpu")
    ] = 1
    packing: Annotated[bool | None, Env("ACTOR_USE_DYNAMIC_BSZ"), Verl(f"{_ACTOR}.use_dynamic_bsz")] = None
    """Fill each pass up to `max_tokens_per_device`."""
    max_tokens_per_device: Annotated[
        PositiveInt | None, Env("ACTOR_PPO_MAX_TOKEN_LEN_PER_GPU"), Verl(f"{_ACTOR}.ppo_max_token_len_per_gpu")
    ] = None
    """Unset, it is 16384, or a prompt and its answer if that is more."""
    max_prompt_tokens: Annotated[PositiveInt, Env("MAX_PROMPT_LENGTH"), Verl("data.max_prompt_length")]
    """Image tokens included. A page can take over 1,000."""
    max_answer_tokens: Annotated[PositiveInt, Env("MAX_RESPONSE_LENGTH"), Verl("data.max_response_length")]
    save_every_steps: Annotated[Limit, Env("SAVE_FREQ"), Verl("trainer.save_freq")]
    """The last step is saved in any case."""
    validate_every_steps: Annotated[Limit, Env("TEST_FREQ"), Verl("trainer.test_freq")]
    """The last step is validated in any case."""
    logged_answers: Annotated[NonNegativeInt, Env("LOG_VAL_GENERATIONS"), Verl("trainer.log_val_generations")] = 8
    """Of each validation."""

    group_size: Annotated[int, Field(ge=2), Env("ROLLOUT_N"), Verl(f"{_ROLLOUT}.n")]
    """Answers sampled for each prompt."""
    temperature: Annotated[PositiveFloat, Env("ROLLOUT_TEMPERATURE"), Verl(f"{_ROLLOUT}.temperature")] = 1.0
    drop_flat_groups: Annotated[bool, Env("DROP_FLAT_GROUPS")] = False
    """Draw other prompts in the place of those whose answers all have the same reward."""
    kl_coefficient: Annotated[NonNegativeFloat, Env("KL_LOSS_COEF"), Verl(f"{_ACTOR}.kl_loss_coef")]
    """With 0, no reference model is loaded."""
    clip_range: Annotated[PositiveFloat, Env("CLIP_RATIO"), Verl(f"{_ACTOR}.clip_ratio_low")] = 0.2
    clip_range_high: Annotated[PositiveFloat | None, Env("CLIP_RATIO_HIGH"), Verl(f"{_ACTOR}.clip_ratio_high")] = None
    """Unset, it is `clip_range`."""
    loss_aggregation: Annotated[
        Literal["token-mean", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm"],
        Env("LOSS_AGG_MODE"),
        Verl(f"{_ACTOR}.loss_agg_mode"),
    ] = "token-mean"
    entropy_checkpointing: Annotated[
        bool, Env("ACTOR_ENTROPY_CHECKPOINTING"), Verl(f"{_ACTOR}.entropy_checkpointing", "fsdp2")
    ] = False
    entropy_chunking: Annotated[
        bool, Env("ACTOR_ENTROPY_FROM_LOGITS_WITH_CHUNKING"), Verl(f"{_ACTOR}.entropy_from_logits_with_chunking")
    ] = False
    ref_entropy_checkpointing: Annotated[
        bool, Env("REF_ENTROPY_CHECKPOINTING"), Verl(f"{_REF}.entropy_checkpointing", "fsdp2")
    ] = False
    ref_entropy_chunking: Annotated[
        bool, Env("REF_ENTROPY_FROM_LOGITS_WITH_CHUNKING"), Verl(f"{_REF}.entropy_from_logits_with_chunking")
    ] = False

    rollout_memory: Annotated[
        float, Field(gt=0, lt=1), Env("ROLLOUT_GPU_MEMORY_UTILIZATION"), Verl(f"{_ROLLOUT}.gpu_memory_utilization")
    ] = 0.5
    """The share of a device's memory that vLLM takes."""
    rollout_tensor_parallel_size: Annotated[
        PositiveInt, Env("ROLLOUT_TP_SIZE"), Verl(f"{_ROLLOUT}.tensor_model_parallel_size")
    ] = 1
    rollout_max_sequences: Annotated[PositiveInt, Env("ROLLOUT_MAX_NUM_SEQS"), Verl(f"{_ROLLOUT}.max_num_seqs")] = 128
    rollout_max_batched_tokens: Annotated[
        PositiveInt, Env("ROLLOUT_MAX_NUM_BATCHED_TOKENS"), Verl(f"{_ROLLOUT}.max_num_batched_tokens")
    ] = 8192
    rollout_eager: Annotated[bool, Env("ROLLOUT_ENFORCE_EAGER"), Verl(f"{_ROLLOUT}.enforce_eager")] = False
    rollout_graph_mode: Annotated[
        Literal["NONE", "PIECEWISE", "FULL", "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE"] | None,
        Env("ROLLOUT_CUDAGRAPH_MODE"),
    ] = None
    """Unset, as it is off an NPU, VERL chooses."""
    ascend_tuning: Annotated[bool, Env("ENABLE_ASCEND_PERF_ENV")] = False
    """Adds CPU affinity, a deeper task queue, reuse of memory between streams, and HCCL on the vector cores."""
    disable_flashcomm_for_tp1: Annotated[bool, Env("DISABLE_FLASHCOMM_FOR_TP1")] = True
    """FlashComm fails with one tensor-parallel rank."""
    node_wait_seconds: Annotated[PositiveFloat, Env("NODE_WAIT_SECONDS")] = 600
    """How long to wait for the nodes of an existing Ray cluster."""

    @property
    def packs(self) -> bool:
        return bool(self.packing)

    @property
    def drops_flat_groups(self) -> bool:
        return bool(self.overridden.get("algorithm.filter_groups.enable", self.drop_flat_groups))

    @property
    def max_sequence_tokens(self) -> int:
        return self.max_prompt_tokens + self.max_answer_tokens

    @property
    def filled_tokens(self) -> int:
        return self.filled_image_tokens + min(self.max_answer_tokens, MOST_FILLED_TOKENS)

    @property
    def filled_image_tokens(self) -> int:
        return min(self.max_prompt_tokens, MOST_FILLED_TOKENS)

    @property
    def packed_tokens(self) -> int:
        return self.max_tokens_per_device or max(16384, self.max_sequence_tokens)

    @property
    def prompts_per_update(self) -> int:
        return min(self.mini_batch_size or self.batch_size, self.batch_size)

    @property
    def sequences_per_update(self) -> int:
        return self.prompts_per_update * self.group_size

    @property
    def cluster_address(self) -> str | None:
        """The existing Ray cluster that the run joins, if any."""
        if self.ray_address == "local":  # Ray's word for a new one
            return None
        return self.ray_address or ("auto" if self.nnodes > 1 else None)

    @field_validator("ray_address")
    @classmethod
    def _is_not_the_dashboard(cls, address: str | None) -> str | None:
        if address and address.startswith(("http://", "https://")):
            raise ValueError(f"{address} is a Ray dashboard. Give the head's own address, such as 10.0.0.1:6379.")
        return address

    @model_validator(mode="after")
    def _nodes_have_a_cluster(self) -> Self:
        if self.ray_address == "local" and self.nnodes > 1:
            raise ValueError(f"RAY_ADDRESS=local is one node, but NNODES is {self.nnodes}. Give a head's address.")
        return self

    @model_validator(mode="after")
    def _has_validation_rows(self) -> Self:
        if self.use_validation and not self.val_files:
            raise ValueError("val_files is not set. Pass --val-file, or set VAL_FILE, or set USE_VALIDATION=False.")
        return self
