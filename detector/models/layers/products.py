"""A CPU's fastest form of each 2D convolution, which for a few images is often a matrix product.

torch's own convolution lays all its weights out anew at each call. On a small map that takes longer than
the arithmetic.

B images, C channels in, D channels out, H x W pixels, K x K taps.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

from dfpipe.detector.models.layers import winograd
from dfpipe.detector.models.layers.linear import linear

_FEW_PIXELS = 256  # of the output, over all images


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    winograd_filter: Callable[[Tensor], Tensor] = winograd.image_filter,
) -> Tensor:
    """As `conv2d`, for fp32 on a CPU. The result has its channels last in memory."""
    x, (batch, channels, height, width) = x.contiguous(memory_format=torch.channels_last), x.shape
    images, taps = x.permute(0, 2, 3, 1), weight.shape[2:]
    if taps == (1, 1) or batch * height * width <= _FEW_PIXELS * stride[0] * stride[1]:
        images = pad(images, (0, 0, *[padding[1]] * 2, *[padding[0]] * 2)) if any(padding) else images
        if taps == (1, 1):
            windows = images[:, :: stride[0], :: stride[1], :, None, None]
        else:
            windows = images.unfold(1, taps[0], stride[0]).unfold(2, taps[1], stride[1])  # B H W C K K
        if not weight.is_contiguous():  # its channels are last, and the windows are the smaller to copy
            windows, weight = windows.movedim(3, 5), weight.movedim(1, 3)
        return linear(windows.flatten(3).contiguous(), weight, bias).permute(0, 3, 1, 2)
    if (
        (*taps, *stride, *padding) == (3, 3, 1, 1, 1, 1)
        and height % 4 == width % 4 == 0
        and channels >= winograd.LEAST_CHANNELS
        # Weights that are still learning are transformed at each call, which only many pixels repay.
        and (not weight.requires_grad or batch * height * width >= channels)
    ):
        y = winograd.convolve_image(images, winograd_filter(weight))
        return (y if bias is None else y + bias).permute(0, 3, 1, 2)
    return torch.conv2d(x, weight, bias, stride, padding)


class FastConvolutions(TorchFunctionMode):
    """Within it, a network that trains on a CPU in fp32 runs its convolutions in these forms."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and not kwargs and args[5:] == ((1, 1), 1):  # no dilation, one group
            return convolve(*args[:5])
        return function(*args, **(kwargs or {}))
