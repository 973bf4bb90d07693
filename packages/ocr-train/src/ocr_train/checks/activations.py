"""The sizes of a model's layers, and the bytes that a pass through them keeps in 16-bit precision."""

from typing import Any


class Stack:
    """Transformer layers of one size: a language model, or a vision tower."""

    def __init__(self, config: Any) -> None:
        self.layers = _first(config, "num_hidden_layers", "depth")
        self.width = width = _first(config, "embed_dim", "hidden_size", "width")
        heads = _first(config, "num_attention_heads", "num_heads") or 1
        head_width = _first(config, "head_dim") or width // heads
        self.query_width = heads * head_width
        self.key_width = (_first(config, "num_key_value_heads") or heads) * head_width
        experts = _first(config, "moe_intermediate_size") * _first(config, "num_experts_per_tok")
        self.feed_forward_width = experts or _first(config, "intermediate_size") or width * _first(config, "mlp_ratio")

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


class Architecture:
    def __init__(self, config: Any) -> None:
        text, vision = config.get_text_config(), getattr(config, "vision_config", None)
        self.text = Stack(text)
        self.vision = Stack(vision) if vision else None
        self.vocabulary: int = text.vocab_size
        merge = _first(vision, "spatial_merge_size") or _first(config, "spatial_merge_size", "scale_factor") or 1
        self.patches_per_token = merge**2
        # A layer with linear attention has no KV cache.
        self.cached_layers = self.text.layers - (getattr(text, "layer_types", None) or []).count("linear_attention")

    def cache_bytes(self, tokens: int) -> int:
        return tokens * self.cached_layers * 2 * self.text.key_width * 2


def _first(config: Any, *names: str) -> int:
    """Return the first of these sizes that the config has, or 0. Each maker has its own names."""
    sizes = (getattr(config, name, 0) for name in names)
    return next((int(size) for size in sizes if isinstance(size, int | float) and size), 0)
