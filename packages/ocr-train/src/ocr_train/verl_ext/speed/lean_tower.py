"""The same arithmetic for two layers of a vision tower, with fewer kernels and fewer tensors kept."""

from functools import partial
from typing import Any

import torch
from transformers.activations import QuickGELUActivation

_SLOPE = 1.702


class _QuickGelu(torch.autograd.Function):
    """It is `silu(1.702 x) / 1.702`, so SiLU's one backward kernel does the work of autograd's five."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(values)
        return (_SLOPE * values).sigmoid_().mul_(values)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return torch.ops.aten.silu_backward(*gradients, _SLOPE * context.saved_tensors[0])


def _embed_patches(layer: torch.nn.Conv3d, patches: torch.Tensor) -> torch.Tensor:
    """A convolution whose kernel covers its whole input is a matrix product."""
    if patches.shape[1:] != layer.weight.shape[1:]:
        return torch.nn.Conv3d.forward(layer, patches)
    return torch.nn.functional.linear(patches.flatten(1), layer.weight.flatten(1), layer.bias)[..., None, None, None]


def install(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, QuickGELUActivation):
            vars(layer)["forward"] = _QuickGelu.apply
        elif isinstance(layer, torch.nn.Conv3d) and layer.padding == (0, 0, 0):
            vars(layer)["forward"] = partial(_embed_patches, layer)
