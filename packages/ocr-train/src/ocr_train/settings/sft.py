"""The settings of SFT."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from ocr_train.settings.fields import Env, SftInterval, Text, Verl
from ocr_train.settings.run import Run


class SftRun(Run):
    """The settings of supervised fine-tuning, which runs VERL's SFT trainer under torchrun."""

    method: ClassVar[Literal["sft", "dpo"]] = "sft"
    key_groups = {
        "model": "model",
        "optim": "optim",
        "engine": "engine",
        "sequence": "engine",
        "seed": "trainer.seed",
        "workers": "data.num_workers",
        "keep": "trainer.max_ckpt_to_keep",
    }
    row_limit_setting = "max_tokens"

    micro_batch_size: Annotated[PositiveInt, Env("MICRO_BATCH_SIZE_PER_GPU"), Verl("data.micro_batch_size_per_gpu")]
    """The number of rows in one forward pass of one device. Gradients accumulate over the batch."""
    packing: Annotated[bool | None, Env("USE_DYNAMIC_BSZ"), Verl("data.use_dynamic_bsz")] = None
    """Fill each micro-batch up to `max_tokens_per_device`. By default, it is on when that is set."""
    max_tokens_per_device: Annotated[
        PositiveInt | None, Env("MAX_TOKEN_LEN_PER_GPU"), Verl("data.max_token_len_per_gpu")
    ] = None
    """The token limit of a packed micro-batch. By default, it is 32768, or the longest row or pair if more."""
    max_tokens: Annotated[PositiveInt, Env("MAX_LENGTH"), Verl("data.max_length")]
    """The token limit of a row: its prompt, image and response together. A longer row is never truncated."""
    ignore_template_mismatch: Annotated[
        bool, Env("IGNORE_INPUT_IDS_MISMATCH"), Verl("data.ignore_input_ids_mismatch")
    ] = False
    """Accept rows, such as those with tools, whose tokens differ when VERL renders them turn by turn."""
    save_every_steps: Annotated[SftInterval, Env("SAVE_FREQ"), Verl("trainer.save_freq")]
    """The number of steps between checkpoints, or `after_each_epoch`. The last step is always saved."""
    validate_every_steps: Annotated[SftInterval, Env("TEST_FREQ"), Verl("trainer.test_freq")]
    """The number of steps between validations, or `after_each_epoch`. The last step is always validated."""

    node_rank: Annotated[NonNegativeInt | None, Env("NODE_RANK")] = None
    """The number of this node, counted from 0. It is required when there are several nodes."""
    master_addr: Annotated[Text | None, Env("MASTER_ADDR")] = None
    """The address of node 0. It is required when there are several nodes."""
    master_port: Annotated[int, Field(ge=1, le=65535), Env("MASTER_PORT")] = 29500
    """The port of node 0 at which the nodes meet."""

    @property
    def packs(self) -> bool:
        return self.max_tokens_per_device is not None if self.packing is None else self.packing

    @property
    def rank(self) -> int:
        return self.node_rank or 0

    @property
    def packed_tokens(self) -> int:
        return self.max_tokens_per_device or max(32768, self.max_sequence_tokens * self.sequences_kept_together)

    @model_validator(mode="after")
    def _rank_exists(self) -> Self:
        if self.rank >= self.nnodes:
            rank, nodes = self.spell("node_rank"), self.spell("nnodes")
            raise ValueError(f"{rank} is {self.rank}, but {nodes} is {self.nnodes}. Ranks count from 0.")
        return self
