"""FTCN's 3D branch: an I3D ResNet whose every kernel is one pixel wide, so that it sees only time.

B clips, C channels, T frames, H x W pixels. At the paper's size, C x T x H x W is
    s1  64 x 32 x 56 x 56      s2  256 x 32 x 56 x 56      s3  512 x 16 x 28 x 28      s4  1024 x 16 x 14 x 14
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from dfpipe.detector.numerics import without_autocast

STEM_FRAMES = 5

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Unit(nn.Module):
    """A convolution along time, BatchNorm, and a 2 x 2 max-pool where I3D has a spatial stride."""

    def __init__(self, channels_in: int, channels: int, *, frames: int = 1, pool: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv3d(channels_in, channels, (frames, 1, 1), padding=(frames // 2, 0, 0), bias=False)
        self.norm = nn.BatchNorm3d(channels)
        self.pool = pool
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor, *, plus: Tensor | None = None, relu: bool = False) -> Tensor:
        x = self.norm(self.conv(x))
        x = _pool_frames(x, 2) if self.pool else x
        x = x if plus is None else x.add_(plus)
        return x.relu_() if relu else x


class Bottleneck(nn.Module):
    def __init__(self, channels_in: int, inner: int, *, frames: int, pool: bool) -> None:
        super().__init__()
        self.a = Unit(channels_in, inner, frames=frames)
        self.b = Unit(inner, inner, pool=pool)
        self.c = Unit(inner, 4 * inner)
        self.shortcut = Unit(channels_in, 4 * inner, pool=pool) if channels_in != 4 * inner else nn.Identity()
        nn.init.zeros_(self.c.norm.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.c(self.b(self.a(x, relu=True), relu=True), plus=self.shortcut(x), relu=True)


class Backbone(nn.Module):
    def __init__(self, width: int, blocks: Sequence[int], side: int) -> None:
        super().__init__()
        self.side = side
        self.s1 = Unit(3, width, frames=STEM_FRAMES, pool=True)
        self.s2 = _stage(width, width, blocks[0], frames=(3, 3), pool=False)
        self.s3 = _stage(4 * width, 2 * width, blocks[1], frames=(3, 1), pool=True)
        self.s4 = _stage(8 * width, 4 * width, blocks[2], frames=(3, 1), pool=True)

    def forward(self, frames: Tensor, blends: Sequence[Tensor] = ()) -> Tensor:
        """uint8 B T H W 3 to B C T H W. `blends`, B C H W, are added after each stage, to every frame."""

        def blended(x: Tensor, stage: int) -> Tensor:
            return x + blends[stage].unsqueeze(2) if blends else x

        x = normalise(sampled(frames, self.side)).permute(0, 4, 1, 2, 3).contiguous()
        with without_autocast(x.device):  # 16 bits would round single gray levels away
            x = self.s1(x, relu=True)
        x = blended(_pool_frames(x, 3, padding=1), 0)
        x = max_pool2d(blended(self.s2(x), 1).flatten(3), (2, 1)).unflatten(3, x.shape[3:])  # along time
        x = blended(self.s3(x), 2)
        return blended(self.s4(x), 3)


def time_steps(features: Tensor) -> Tensor:
    """B C T H W to its mean in each frame, B T C."""
    return features.movedim(1, 4).mean(dim=(2, 3))


def sampled(frames: Tensor, side: int) -> Tensor:
    """`side` of the rows and columns. Averaging would blur the flicker of single pixels away."""
    if side == frames.shape[2]:
        return frames
    kept = (2 * torch.arange(side, device=frames.device) + 1) * frames.shape[2] // (2 * side)
    return frames[:, :, kept[:, None], kept]


def normalise(pixels: Tensor) -> Tensor:
    """uint8 with RGB last, to ImageNet's standard scores."""
    mean, std = (torch.tensor(it, device=pixels.device) for it in (_IMAGENET_MEAN, _IMAGENET_STD))
    return pixels.float().sub_(255 * mean).div_(255 * std)


def _pool_frames(x: Tensor, size: int, padding: int = 0) -> Tensor:
    """A max-pool of stride 2 in each frame. On a GPU, MaxPool3d's gradient has no deterministic form."""
    return max_pool2d(x.flatten(1, 2), size, 2, padding).unflatten(1, x.shape[1:3])


def _stage(
    channels_in: int, inner: int, blocks: int, *, frames: tuple[int, int], pool: bool
) -> nn.Sequential:
    """The blocks' temporal kernels alternate between the two of `frames`."""
    first = Bottleneck(channels_in, inner, frames=frames[0], pool=pool)
    rest = (Bottleneck(4 * inner, inner, frames=frames[index % 2], pool=False) for index in range(1, blocks))
    return nn.Sequential(first, *rest)
