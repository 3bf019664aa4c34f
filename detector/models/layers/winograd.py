"""Convolutions of three taps in fewer products: Winograd's F(4, 3), from Lavin and Gray (CVPR 2016).

Four outputs take six products in place of twelve. The transforms magnify rounding, so this is only for fp32,
and they cost more than they save in a layer of few channels.

B images, T frames, P pixels, H x W pixels of an image, C channels in, D channels out.
"""

from functools import cache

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


def time_filter(taps: Tensor) -> Tensor:
    """3 C D to 6 C D."""
    return torch.tensordot(taps.new_tensor(_FILTER) / 24, taps, 1)


def convolve_time(x: Tensor, weights: Tensor, *, transposed: bool = False) -> Tensor:
    """T P C to T P D with a `time_filter`, or with its transpose T P D to T P C."""
    into, out_of = _time_transforms(len(x))
    if transposed:
        into, weights, out_of = out_of.T, weights.mT, into.T
    products = (into @ x.flatten(1)).view(6, -1, x.shape[2]) @ weights
    return (out_of @ products.view(len(into), -1)).view(*x.shape[:2], -1)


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


@cache
def _time_transforms(frames: int) -> tuple[Tensor, Tensor]:
    """For all the frames at once, with the zeros beyond their ends left out: 6T/4 by T, and T by 6T/4."""
    starts = range(0, frames, 4)
    into = torch.stack([pad(torch.tensor(_INPUT), (at, frames - 4 - at)) for at in starts], 1)
    out_of = torch.stack([pad(torch.tensor(_OUTPUT), (0, 0, at, frames - 4 - at)) for at in starts], 2)
    return into.flatten(0, 1)[:, 1:-1].float(), out_of.flatten(1).float()
