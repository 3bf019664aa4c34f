"""Convolutions of 3 x 3 taps in fewer products: Winograd's F(4, 3), from Lavin and Gray (CVPR 2016).

Sixteen outputs take 36 products in place of 144. The transforms magnify rounding, so this is only for fp32,
and they cost more than they save in a layer of few channels.

B images, H x W pixels of an image, C channels in, D channels out.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

LEAST_CHANNELS = 128
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_FILTER = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))  # over 24
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


def image_filter(weight: Tensor) -> Tensor:
    """D C 3 3 to 36 C D."""
    taps = weight.transpose(0, 1).reshape(-1, 9).T
    return (_squared(weight, _FILTER) / 24**2 @ taps).view(36, -1, len(weight))


def convolve_image(x: Tensor, weights: Tensor) -> Tensor:
    """B H W C to B H W D with an `image_filter`. H and W are multiples of four."""
    batch, height, width, channels = x.shape
    tiles = pad(x, (0, 0, 1, 1, 1, 1)).unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
    products = (_squared(x, _INPUT) @ tiles.reshape(36, -1)).view(36, -1, channels) @ weights
    y = (_squared(x, _OUTPUT) @ products.view(36, -1)).view(4, 4, batch, height // 4, width // 4, -1)
    return y.permute(2, 3, 0, 4, 1, 5).reshape(batch, height, width, -1)


def _squared(like: Tensor, transform: tuple[tuple[int, ...], ...]) -> Tensor:
    """The transform along both axes of a tile."""
    return torch.kron(*2 * [like.new_tensor(transform)])
