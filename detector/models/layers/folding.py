"""Convolutions for inference: BatchNorm folded in, and on a CPU the weights laid out once for oneDNN."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.nn.utils import fuse_conv_bn_eval


class FixedConv2d(nn.Module):
    """A convolution whose weights no longer change, with the sum and the ReLU that may follow it."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        *,
        stride: tuple[int, ...] = (1, 1),
        padding: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.weight = nn.Buffer(weight.detach().contiguous(memory_format=torch.channels_last))
        self.bias = None if bias is None else nn.Buffer(bias.detach())
        self.stride, self.padding = stride, padding
        self._packed: dict[torch.Size, Tensor] = {}  # the best layout depends on the input's shape

    def forward(self, x: Tensor, *, plus: Tensor | None = None, relu: bool = False) -> Tensor:
        if x.is_cpu and not torch.is_grad_enabled() and torch.backends.mkldnn.is_available():
            return self._in_one_pass(x.contiguous(memory_format=torch.channels_last), plus, relu)
        y = conv2d(x, self.weight, self.bias, self.stride, self.padding)
        y = y if plus is None else y.add_(plus)
        return y.relu_() if relu else y

    def _in_one_pass(self, x: Tensor, plus: Tensor | None, relu: bool) -> Tensor:
        """The operators that `torch.compile` emits for this, called without its minutes of compiling."""
        onednn, geometry = torch.ops.mkldnn, (self.padding, self.stride, (1, 1), 1)
        if x.shape not in self._packed:
            self._packed[x.shape] = onednn._reorder_convolution_weight(self.weight, *geometry, x.shape)
        weights = self._packed[x.shape], self.bias, *geometry
        if plus is None:
            return onednn._convolution_pointwise(x, *weights, "relu" if relu else "none", [], "")
        return onednn._convolution_pointwise.binary(
            x, plus, *weights, "add", 1.0, "relu" if relu else None, [], ""
        )


def fix_convolutions(model: nn.Module) -> None:
    """In place. A BatchNorm is folded where its module lists it straight after a convolution."""
    for parent in list(model.modules()):
        for (name, conv), (next_name, norm) in pairwise([*parent.named_children(), ("", None)]):
            if isinstance(conv, nn.Conv2d) and conv.groups == 1 and conv.dilation == (1, 1):
                if isinstance(norm, nn.BatchNorm2d):
                    conv = fuse_conv_bn_eval(conv, norm)
                    setattr(parent, next_name, nn.Identity())
                assert not isinstance(conv.padding, str)
                setattr(
                    parent,
                    name,
                    FixedConv2d(conv.weight, conv.bias, stride=conv.stride, padding=conv.padding),
                )
