"""The settings of GRPO."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ocr_train.settings.fields import Env, Limit, Verl
from ocr_train.settings.run import MOST_FILLED_TOKENS, Run

_ACTOR = "actor_rollout_ref.actor"
_ROLLOUT = "actor_rollout_ref.rollout"
_REF = "actor_rollout_ref.ref"


class GrpoRun(Run):
    """The settings of GRPO (reinforcement learning from rewards), which runs VERL's PPO trainer on Ray."""

    method: ClassVar[Literal["grpo"]] = "grpo"
    key_groups = {
        "model": "actor_rollout_ref.model",
        "optim": f"{_ACTOR}.optim",
        "engine": f"{_ACTOR}.fsdp_config",
        "sequence": _ACTOR,
        "seed": "data.seed",
        "workers": "data.dataloader_num_workers",
        "keep": "trainer.max_actor_ckpt_to_keep",
    }
    row_limit_setting = "max_prompt_tokens"

    mini_batch_size: Annotated[Limit, Env("PPO_MINI_BATCH_SIZE"), Verl(f"{_ACTOR}.ppo_mini_batch_size")] = None
    """The number of prompts in one optimizer update. It is at most `batch_size`, which it is when unset."""
    micro_batch_size: Annotated[
        PositiveInt, Env("PPO_MICRO_BATCH_SIZE_PER_GPU"), Verl(f"{_ACTOR}.ppo_micro_batch_size_per_gpu")
    ]
    """The number of responses in one forward pass of one device."""
    log_prob_micro_batch_size: Annotated[
        PositiveInt,
        Env("ROLLOUT_LOG_PROB_MICRO_BATCH_SIZE_PER_GPU"),
        Verl(f"{_ROLLOUT}.log_prob_micro_batch_size_per_gpu"),
    ] = 1
    """The number of responses in one forward pass that computes the policy's log-probabilities."""
    ref_micro_batch_size: Annotated[
        PositiveInt, Env("REF_LOG_PROB_MICRO_BATCH_SIZE_PER_GPU"), Verl(f"{_REF}.log_prob_micro_batch_size_per_gpu")
    ] = 1
    """The number of responses in one forward pass of the reference model."""
    packing: Annotated[bool | None, Env("ACTOR_USE_DYNAMIC_BSZ"), Verl(f"{_ACTOR}.use_dynamic_bsz")] = None
    """Fill each micro-batch up to `max_tokens_per_device`."""
    max_tokens_per_device: Annotated[
        PositiveInt | None, Env("ACTOR_PPO_MAX_TOKEN_LEN_PER_GPU"), Verl(f"{_ACTOR}.ppo_max_token_len_per_gpu")
    ] = None
    """The token limit of a packed micro-batch. By default, it is 16384, or a prompt and response if more."""
    max_prompt_tokens: Annotated[PositiveInt, Env("MAX_PROMPT_LENGTH"), Verl("data.max_prompt_length")]
    """The token limit of a prompt, including its image tokens. A page can take over 1,000."""
    max_answer_tokens: Annotated[PositiveInt, Env("MAX_RESPONSE_LENGTH"), Verl("data.max_response_length")]
    """The token limit of a sampled response. A longer response is cut off."""
    save_every_steps: Annotated[Limit, Env("SAVE_FREQ"), Verl("trainer.save_freq")]
    """The number of steps between checkpoints. The last step is always saved."""
    validate_every_steps: Annotated[Limit, Env("TEST_FREQ"), Verl("trainer.test_freq")]
    """The number of steps between validations. The last step is always validated."""
    logged_answers: Annotated[NonNegativeInt, Env("LOG_VAL_GENERATIONS"), Verl("trainer.log_val_generations")] = 8
    """The number of responses of each validation that are logged as examples."""

    group_size: Annotated[int, Field(ge=2), Env("ROLLOUT_N"), Verl(f"{_ROLLOUT}.n")]
    """The number of responses sampled for each prompt."""
    temperature: Annotated[PositiveFloat, Env("ROLLOUT_TEMPERATURE"), Verl(f"{_ROLLOUT}.temperature")] = 1.0
    """The temperature at which responses are sampled."""
    drop_flat_groups: Annotated[bool, Env("DROP_FLAT_GROUPS")] = False
    """Replace the prompts whose responses all have the same reward, since they give no gradient."""
    kl_coefficient: Annotated[NonNegativeFloat, Env("KL_LOSS_COEF"), Verl(f"{_ACTOR}.kl_loss_coef")]
    """The weight of the KL loss against the reference model. With 0, no reference model is loaded."""
    clip_range: Annotated[PositiveFloat, Env("CLIP_RATIO"), Verl(f"{_ACTOR}.clip_ratio_low")] = 0.2
    """How far below 1 a token's probability ratio may go before PPO clips it."""
    clip_range_high: Annotated[PositiveFloat | None, Env("CLIP_RATIO_HIGH"), Verl(f"{_ACTOR}.clip_ratio_high")] = None
    """How far above 1 a token's probability ratio may go. By default, it equals `clip_range`."""
    loss_aggregation: Annotated[
        Literal["token-mean", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm"],
        Env("LOSS_AGG_MODE"),
        Verl(f"{_ACTOR}.loss_agg_mode"),
    ] = "token-mean"
    """How the losses of single tokens are averaged into the loss of a batch."""
    entropy_checkpointing: Annotated[
        bool, Env("ACTOR_ENTROPY_CHECKPOINTING"), Verl(f"{_ACTOR}.entropy_checkpointing", "fsdp2")
    ] = False
    """Recompute the policy's entropy in the backward pass, to save memory. Only FSDP2 supports it."""
    entropy_chunking: Annotated[
        bool, Env("ACTOR_ENTROPY_FROM_LOGITS_WITH_CHUNKING"), Verl(f"{_ACTOR}.entropy_from_logits_with_chunking")
    ] = False
    """Compute the policy's entropy for a few tokens at a time, to save memory."""
    ref_entropy_checkpointing: Annotated[
        bool, Env("REF_ENTROPY_CHECKPOINTING"), Verl(f"{_REF}.entropy_checkpointing", "fsdp2")
    ] = False
    """Apply `entropy_checkpointing` to the reference model."""
    ref_entropy_chunking: Annotated[
        bool, Env("REF_ENTROPY_FROM_LOGITS_WITH_CHUNKING"), Verl(f"{_REF}.entropy_from_logits_with_chunking")
    ] = False
    """Apply `entropy_chunking` to the reference model."""

    rollout_memory: Annotated[
        float, Field(gt=0, lt=1), Env("ROLLOUT_GPU_MEMORY_UTILIZATION"), Verl(f"{_ROLLOUT}.gpu_memory_utilization")
    ] = 0.5
    """The fraction of a device's memory that vLLM takes."""
    rollout_tensor_parallel_size: Annotated[
        PositiveInt, Env("ROLLOUT_TP_SIZE"), Verl(f"{_ROLLOUT}.tensor_model_parallel_size")
    ] = 1
    """The number of devices that one vLLM engine is split over."""
    rollout_max_sequences: Annotated[PositiveInt, Env("ROLLOUT_MAX_NUM_SEQS"), Verl(f"{_ROLLOUT}.max_num_seqs")] = 128
    """The most responses that one vLLM engine generates at once."""
    rollout_max_batched_tokens: Annotated[
        PositiveInt, Env("ROLLOUT_MAX_NUM_BATCHED_TOKENS"), Verl(f"{_ROLLOUT}.max_num_batched_tokens")
    ] = 8192
    """The most tokens that one vLLM engine processes in one forward pass."""
    rollout_eager: Annotated[bool, Env("ROLLOUT_ENFORCE_EAGER"), Verl(f"{_ROLLOUT}.enforce_eager")] = False
    """Run vLLM in eager mode, without captured graphs. It starts sooner, and generates more slowly."""
    rollout_graph_mode: Annotated[
        Literal["NONE", "PIECEWISE", "FULL", "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE"] | None,
        Env("ROLLOUT_CUDAGRAPH_MODE"),
    ] = None
    """vLLM's `cudagraph_mode`. Only the NPU recipes set it; when it is unset, VERL chooses."""
    ascend_tuning: Annotated[bool, Env("ENABLE_ASCEND_PERF_ENV")] = False
    """On an NPU, use CPU affinity, a deeper task queue, memory reuse between streams and HCCL on vector cores."""
    disable_flashcomm_for_tp1: Annotated[bool, Env("DISABLE_FLASHCOMM_FOR_TP1")] = True
    """On an NPU, turn FlashComm off when `rollout_tensor_parallel_size` is 1, where it fails."""
    node_wait_seconds: Annotated[PositiveFloat, Env("NODE_WAIT_SECONDS")] = 600
    """How many seconds to wait for the nodes of an existing Ray cluster."""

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
        if self.ray_address == "local":  # Ray's word for a new one
            return None
        return self.ray_address or ("auto" if self.nnodes > 1 else None)

    @model_validator(mode="after")
    def _has_cluster_and_validation_rows(self) -> Self:
        spell, address = self.spell, self.spell("ray_address", self.ray_address)
        if (self.ray_address or "").startswith(("http://", "https://")):
            raise ValueError(f"{address} is a Ray dashboard. Give the head's own address, such as 10.0.0.1:6379.")
        if self.ray_address == "local" and self.nnodes > 1:
            raise ValueError(f"{address} is one node, but {spell('nnodes')} is {self.nnodes}. Give a head's address.")
        if self.use_validation and not self.val_files:
            raise ValueError(f"{spell('val_files')} is not set. Set it, or use {spell('use_validation', False)}.")
        return self
