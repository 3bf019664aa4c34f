"""Convolutions for inference, with BatchNorm folded in."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.nn.utils import fuse_conv_bn_eval

from dfpipe.detector.models.layers import winograd
from dfpipe.detector.models.layers.products import convolve


class FixedConv2d(nn.Module):
    """A convolution whose weights no longer change."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        assert not isinstance(conv.padding, str)
        self.weight = nn.Buffer(conv.weight.detach().contiguous(memory_format=torch.channels_last))
        self.bias = None if conv.bias is None else nn.Buffer(conv.bias.detach())
        self.stride, self.padding = conv.stride, conv.padding
        self._filter: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and not torch.is_autocast_enabled("cpu"):
            return convolve(x, self.weight, self.bias, self.stride, self.padding, self._winograd_filter)
        return conv2d(x, self.weight, self.bias, self.stride, self.padding)

    def _winograd_filter(self, weight: Tensor) -> Tensor:
        if self._filter is None:
            self._filter = winograd.image_filter(weight)
        return self._filter


def fix_convolutions(model: nn.Module) -> None:
    """In place. A BatchNorm is folded where its module lists it straight after a convolution."""
    for parent in list(model.modules()):
        for (name, conv), (next_name, norm) in pairwise([*parent.named_children(), ("", None)]):
            if isinstance(conv, nn.Conv2d) and conv.groups == 1 and conv.dilation == (1, 1):
                if isinstance(norm, nn.BatchNorm2d):
                    conv = fuse_conv_bn_eval(conv, norm)
                    setattr(parent, next_name, nn.Identity())
                setattr(parent, name, FixedConv2d(conv))
