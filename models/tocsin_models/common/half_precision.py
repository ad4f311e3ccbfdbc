"""In-place conversion of frozen networks for half-precision inference."""

from typing import Any

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from tocsin_models.common.weights import get_half_dtype, select_device


class _Bfloat16Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._layer = layer.bfloat16()

    def forward(self, inputs: torch.Tensor) -> Any:
        return self._layer(inputs.bfloat16()).float()


def convert_transformer(network: nn.Module) -> None:
    """On a CPU only the linear layers use bfloat16: converting a whole ViT is no faster, and doubles the error."""
    if select_device().type == "cuda":
        network.half()
        return
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, _Bfloat16Linear(layer))


def convert_resnet(network: nn.Module) -> None:
    """Convert a network that contains a transformers ResNetModel. Batch normalization is folded in float32 first."""
    for module in list(network.modules()):
        if isinstance(convolution := getattr(module, "convolution", None), nn.Conv2d):
            assert isinstance(module.normalization, nn.BatchNorm2d)
            module.convolution = fuse_conv_bn_eval(convolution, module.normalization)
            module.normalization = nn.Identity()
        elif isinstance(module, nn.ReLU):
            module.inplace = True
    network.to(get_half_dtype())
