"""The 3D branch's layers for weights that no longer change, as matrix products on a list of pixels.

The gradient of a fixed layer needs only which values passed its ReLU or its pool. So these keep one byte a
value for the backward pass, where torch's own layers keep four or more.

T frames, P pixels, C channels in, D channels out, K = 1 or 3 taps in time.
"""

from typing import Any

import torch
from torch import Tensor, nn

from dfpipe.detector.models.layers import onednn


class FixedConv(nn.Module):
    """A convolution along time, T P C to T P D, with the sum and the ReLU that may follow it."""

    def __init__(self, taps: Tensor, bias: Tensor) -> None:
        """`taps` is K C D."""
        super().__init__()
        self.taps, self.bias = nn.Buffer(taps.detach().contiguous()), nn.Buffer(bias.detach())
        self._filters: dict[bool, Tensor] = {}

    def forward(self, x: Tensor, *, plus: Tensor | None = None, relu: bool = False) -> Tensor:
        """The result takes the place of `plus`, which nothing may read afterwards."""
        if torch.is_autocast_enabled(x.device.type):  # it does not reach products that work in place
            x = x.to(torch.get_autocast_dtype(x.device.type))
        return _Convolve.apply(x, plus, self, relu)

    def product(
        self, x: Tensor, plus: Tensor | None = None, *, relu: bool = False, transposed: bool = False
    ) -> Tensor:
        """As `forward`. The transpose, which has no bias, takes a gradient from the output to the input."""
        bias = None if transposed else self.bias
        if onednn.takes(x):
            return onednn.convolve_rows(x, self._filter(transposed), bias, plus, relu)
        rows, taps, pixels = x.flatten(0, 1), list(self.taps.to(x.dtype)), x.shape[1]
        taps = [tap.T for tap in reversed(taps)] if transposed else taps
        y = x.new_empty(len(x), pixels, taps[0].shape[1]) if plus is None else plus
        if bias is not None:
            y = y.copy_(bias) if plus is None else y.add_(bias)
        sums = y.view(len(rows), -1).addmm_(rows, taps[len(taps) // 2], beta=0 if transposed else 1)
        if len(taps) == 3:
            sums[pixels:].addmm_(rows[:-pixels], taps[0])
            sums[:-pixels].addmm_(rows[pixels:], taps[2])
        return y.relu_() if relu else y

    def _filter(self, transposed: bool) -> Tensor:
        """The taps as D C K 1, with the channels last in memory."""
        if transposed not in self._filters:
            taps = self.taps.flip(0).mT if transposed else self.taps
            self._filters[transposed] = taps.permute(2, 0, 1).contiguous()[:, :, None].permute(0, 3, 1, 2)
        return self._filters[transposed]


def max_of_two(x: Tensor, dim: int) -> Tensor:
    """A max-pool of neighbouring frames (0) or pixels (1). Of two equal values it takes the first."""
    return _MaxOfTwo.apply(x, dim)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, plus: Tensor | None, conv: FixedConv, relu: bool) -> Tensor:
        y = conv.product(x, plus, relu=relu)
        if plus is not None:
            context.mark_dirty(plus)
        context.conv = conv
        context.save_for_backward(y.bool() if relu and any(context.needs_input_grad) else None)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        [passed] = context.saved_tensors
        gradient = gradient if passed is None else _masked(gradient, passed)
        to_plus = gradient if context.needs_input_grad[1] else None
        return context.conv.product(gradient, transposed=True), to_plus, None, None


class _MaxOfTwo(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, dim: int) -> Tensor:
        first, second = x.unflatten(dim, (-1, 2)).unbind(dim + 1)
        pooled = torch.maximum(first, second)
        context.dim = dim
        if context.needs_input_grad[0]:
            context.save_for_backward((pooled - first).bool())  # on a CPU, `>` is several times as slow
        return pooled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        to_second, dim = _masked(gradient, *context.saved_tensors), context.dim
        return torch.stack([gradient - to_second, to_second], dim + 1).flatten(dim, dim + 1), None


def _masked(x: Tensor, mask: Tensor) -> Tensor:
    """`x * mask`. On a CPU that takes twenty times as long, since it converts the mask value by value."""
    return mask.view(torch.uint8).to(x.dtype).mul_(x)
