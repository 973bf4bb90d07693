"""The sizes of a model's layers, and the bytes that a pass through them keeps in 16-bit precision."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Stack:
    """Transformer layers of one size: a language model, or a vision tower."""

    layers: int
    width: int
    query_width: int
    key_width: int
    feed_forward_width: int

    @classmethod
    def of(cls, config: Any) -> Self:
        width = _first(config, "embed_dim", "hidden_size", "width")
        heads = _first(config, "num_attention_heads", "num_heads") or 1
        head_width = _first(config, "head_dim") or width // heads
        experts = _first(config, "moe_intermediate_size") * _first(config, "num_experts_per_tok")
        return cls(
            layers=_first(config, "num_hidden_layers", "depth"),
            width=width,
            query_width=heads * head_width,
            key_width=(_first(config, "num_key_value_heads") or heads) * head_width,
            feed_forward_width=experts or _first(config, "intermediate_size") or width * _first(config, "mlp_ratio"),
        )

    @property
    def layer_bytes(self) -> int:
        """What one layer keeps of one token for the backward pass. Fused attention keeps no matrix of scores."""
        norms = 2 * self.width * (4 + 2 + 2)  # each keeps its input in fp32, and its output before and after scaling
        attention = 2 * (3 * self.query_width + 2 * self.key_width)
        feed_forward = 2 * 4 * self.feed_forward_width
        return norms + attention + feed_forward

    def saved_bytes(self, *, checkpointing: bool) -> int:
        """What all layers keep of one token. With checkpointing, that is only each one's input."""
        return self.layers * (2 * self.width if checkpointing else self.layer_bytes)

    def peak_bytes(self, *, checkpointing: bool) -> int:
        """The most that one token holds. A layer that is recomputed adds its own activations to what is saved."""
        return self.saved_bytes(checkpointing=checkpointing) + (self.layer_bytes if checkpointing else 0)

    @property
    def forward_bytes(self) -> int:
        """What one token holds at once in a pass that keeps nothing."""
        return 2 * (4 * self.width + 3 * self.feed_forward_width)

    def adapter_parameters(self, rank: int) -> int:
        attention = 4 * self.width + 2 * self.query_width + 2 * self.key_width
        return self.layers * rank * (attention + 3 * (self.width + self.feed_forward_width))


@dataclass(frozen=True)
class Architecture:
    text: Stack
    vision: Stack | None
    vocabulary: int
    patches_per_token: int
    cached_layers: int
    """The layers that have a KV cache. Those with linear attention have none."""

    @classmethod
    def of(cls, config: Any) -> Self:
        text, vision = config.get_text_config(), getattr(config, "vision_config", None)
        merge = _first(vision, "spatial_merge_size") or _first(config, "spatial_merge_size", "scale_factor") or 1
        stack = Stack.of(text)
        return cls(
            text=stack,
            vision=Stack.of(vision) if vision else None,
            vocabulary=text.vocab_size,
            patches_per_token=merge**2,
            cached_layers=stack.layers - (getattr(text, "layer_types", None) or []).count("linear_attention"),
        )

    def cache_bytes(self, tokens: int) -> int:
        return tokens * self.cached_layers * 2 * self.text.key_width * 2


def _first(config: Any, *names: str) -> int:
    """Return the first of these sizes that the config has, or 0. Each maker has its own names."""
    sizes = (getattr(config, name, 0) for name in names)
    return next((int(size) for size in sizes if isinstance(size, int | float) and size), 0)
