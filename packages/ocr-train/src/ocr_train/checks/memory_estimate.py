"""An estimate of what one device holds in each stage of a run."""

from contextlib import suppress
from typing import Any, NamedTuple

from ocr_train.checks.activations import Architecture
from ocr_train.checks.model import Model
from ocr_train.launch.verl_values import removes_padding
from ocr_train.settings import AnyRun, GrpoRun
from ocr_train.settings.recipes import load_recipe

GIB = 2**30
_RUNTIME = 3 * GIB  # the driver's context, the buffers of collectives, and gaps between allocations
_VLLM_RUNTIME = 1 * GIB
_WEIGHT_BUCKET = 2 * GIB  # in which VERL hands new weights to vLLM
ADAM_BYTES = {"adamw": 8, "adamw_8bit": 2}
_ENTROPY_CHUNK_TOKENS = 2048
_FREES_CACHE = "actor_rollout_ref.rollout.free_cache_engine"


class Stage(NamedTuple):
    name: str
    parts: dict[str, float]
    """Bytes, by what they hold."""
    room: float

    @property
    def needed(self) -> float:
        return sum(self.parts.values())

    @property
    def excess(self) -> float:
        return max(self.needed - self.room, 0)


class Estimator:
    """Holds what stays the same while other settings are tried."""

    def __init__(self, run: AnyRun, model: Model, gib: float, longest_row_tokens: int | None = None) -> None:
        verl = load_recipe(run.method, run.device, run.recipe).verl | run.overridden
        self.architecture = Architecture(model.config)
        self.parameters = model.parameters or 0
        self.vision_parameters = model.vision_parameters
        self.room = gib * GIB
        self.longest_row_tokens = longest_row_tokens
        self.largest_image_tokens = _largest_image_tokens(model.processor)
        self.joins_rows = removes_padding(run)
        self.fuses_logits = bool(verl.get(f"{run.model_key}.use_fused_kernels"))
        self.vllm_sleeps = bool(verl.get(_FREES_CACHE, True))

    def stages(self, run: AnyRun) -> list[Stage]:
        state = self._state(run)
        training = state | self._gathered(run, trains=True) | self._training_pass(run) | {"runtime": _RUNTIME}
        if run.method != "grpo":  # DPO's reference is the model itself, before its first step
            return [Stage("Training", training, self.room)]
        share = run.rollout_memory * self.room
        beside = {"vLLM": _VLLM_RUNTIME if self.vllm_sleeps else share} | self._reference(run)
        # VERL moves these off the device between stages, and brings them back for each that needs them.
        weights = {"weights": state["weights"]}
        optimiser = {} if run.offload_optimizer else {"optimiser": state["optimiser"]}
        scoring = weights | optimiser | self._gathered(run, trains=False) | self._scoring_pass(run)
        sampling = ({} if run.offload_weights else weights) | optimiser | self._reference(run)
        return [
            Stage("Training", training | beside, self.room),
            Stage("Scoring the responses", scoring | beside | {"runtime": _RUNTIME}, self.room),
            Stage("Sampling", sampling | {"vLLM": share, "runtime": _RUNTIME + _WEIGHT_BUCKET}, self.room),
            Stage("vLLM, within its share,", self._vllm(run), share),
        ]

    def _state(self, run: AnyRun) -> dict[str, float]:
        trained = self.parameters - (self.vision_parameters if run.freeze_vision_tower else 0)
        if run.lora_rank:
            trained = self.architecture.text.adapter_parameters(run.lora_rank)
            if self.architecture.vision and not run.freeze_vision_tower:
                trained += self.architecture.vision.adapter_parameters(run.lora_rank)
        if run.engine == "megatron":
            parts = run.tensor_parallel_size * run.pipeline_parallel_size
            sizes = 2 * self.parameters / parts, 4 * trained / parts, 12 * trained / run.world_size
        else:
            shards = min(run.shard_size or run.world_size, run.world_size)
            sizes = 4 * self.parameters / shards, 4 * trained / shards, ADAM_BYTES[run.optimizer] * trained / shards
        return dict(zip(("weights", "gradients", "optimiser"), sizes, strict=True))

    def _gathered(self, run: AnyRun, *, trains: bool) -> dict[str, float]:
        """FSDP2 holds two whole layers at once, and one's whole gradient in 16 and in 32 bits."""
        if run.engine == "megatron":
            return {}
        text = self.architecture.text
        embedding = self.architecture.vocabulary * text.width
        largest = max(embedding, (self.parameters - self.vision_parameters - embedding) / text.layers)
        return {"gathered layers": largest * (10 if trains and not run.lora_rank else 4)}

    def _reference(self, run: GrpoRun) -> dict[str, float]:
        """FSDP2 keeps it on the host, and with LoRA it is the model without its adapters."""
        if run.engine != "megatron" or not run.kl_coefficient or run.lora_rank or run.offload_weights:
            return {}
        return {"reference model": 2 * self.parameters / (run.tensor_parallel_size * run.pipeline_parallel_size)}

    def _tokens(self, run: AnyRun, rows: int) -> tuple[float, float]:
        """Return the tokens of a device's fullest pass, and how many of them may be an image's."""
        seen = min(run.max_row_tokens, self.longest_row_tokens or run.max_row_tokens)
        sequence = seen + run.max_answer_tokens if run.method == "grpo" else seen
        tokens = rows * run.sequences_kept_together * sequence / run.sequence_parallel_size
        whole_share = run.sequences_per_update // run.replicas * run.sequences_kept_together * sequence
        if run.packs:
            tokens = min(run.packed_tokens, whole_share / run.sequence_parallel_size)
        elif rows == 1 and run.fill_passes and run.engine == "fsdp2":
            filled = min(run.filled_tokens, whole_share)
            images = max(min(filled, run.filled_image_tokens), seen * run.sequences_kept_together)
            return max(tokens, filled / run.sequence_parallel_size), images
        # Sequence parallelism splits the text only after the tower has seen every image.
        return tokens, tokens * run.sequence_parallel_size * seen / sequence

    def _training_pass(self, run: AnyRun) -> dict[str, float]:
        tokens, image_tokens = self._tokens(run, run.sequences_per_pass)
        text, vision, checkpointing = self.architecture.text, self.architecture.vision, run.gradient_checkpointing
        parts = {"activations": tokens * text.peak_bytes(checkpointing=checkpointing) / run.tensor_parallel_size}
        if vision:
            kept = vision.peak_bytes(checkpointing=checkpointing)
            patches = image_tokens * self.architecture.patches_per_token
            parts["vision tower"] = patches * (vision.forward_bytes if run.freeze_vision_tower else kept)
        # flash-attn's loss works in place. Any other keeps a softmax in fp32, and makes a gradient.
        logit_bytes = 4 if run.device == "cuda" and self.joins_rows else 8
        return parts | {"logits": self._logits(run, tokens) * logit_bytes}

    def _scoring_pass(self, run: GrpoRun) -> dict[str, float]:
        """VERL takes the entropy of every token's logits here, in fp32."""
        tokens, image_tokens = self._tokens(run, max(run.log_prob_micro_batch_size, run.ref_micro_batch_size))
        at_once = min(tokens, _ENTROPY_CHUNK_TOKENS) if run.entropy_chunking and self.joins_rows else tokens
        logits = 4 * self._logits(run, tokens) + 8 * self._logits(run, at_once)
        return {"activations": self._forward_bytes(tokens, image_tokens), "logits": logits}

    def _logits(self, run: AnyRun, tokens: float) -> float:
        return 0 if self.fuses_logits else tokens * self.architecture.vocabulary / run.tensor_parallel_size

    def _forward_bytes(self, tokens: float, image_tokens: float) -> float:
        text, vision = self.architecture.text, self.architecture.vision
        vision_bytes = image_tokens * self.architecture.patches_per_token * vision.forward_bytes if vision else 0
        return max(tokens * text.forward_bytes, vision_bytes)

    def _vllm(self, run: GrpoRun) -> dict[str, float]:
        """vLLM tries its fullest pass, and starts only if the cache for one longest request fits in what is left."""
        tokens, parts = run.rollout_max_batched_tokens, run.rollout_tensor_parallel_size
        return {
            "weights": 2 * self.parameters / parts,
            "activations": self._forward_bytes(tokens, max(tokens, self.largest_image_tokens)),
            "cache for one request": self.architecture.cache_bytes(run.max_sequence_tokens) / parts,
            "runtime": _VLLM_RUNTIME,
        }


def _largest_image_tokens(processor: Any) -> int:
    """Only a processor that takes a range of areas can make an image of more tokens than vLLM's pass has."""
    with suppress(AttributeError, KeyError, TypeError):
        images = processor.image_processor
        return int(images.size["longest_edge"] // (images.patch_size * images.merge_size) ** 2)
    return 0
