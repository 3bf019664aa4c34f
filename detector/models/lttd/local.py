"""LTTD's Local Sequence Transformer: the patches at one position, through time, apart from all others.

S sequences, T = 16 frames, P = 16 pixels a side, C channels, D width.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d, pad

from dfpipe.detector.models.layers.transformer import Block
from dfpipe.detector.numerics import without_autocast

FRAMES = 16
PATCH = 16
_MEAN, _STD = 114.0, 58.0  # ImageNet's, over its three channels
_GRAY = (0.299, 0.587, 0.114)
_LEAST_STD = 0.01


def learned(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=0.02))


def _standardised(patches: Tensor) -> Tensor:
    return patches.float().sub_(_MEAN).div_(_STD)


def fine_detail(patches: Tensor) -> Tensor:
    """Not in the paper. In place of the colours: the gray's grain, its change, and the change of its grain.

    Each saturates at a level or two. From raw pixels, a few minutes of training do not find what is so faint.
    """
    with torch.autocast(patches.device.type, enabled=False):  # half precision would round it away
        gray = patches.float() @ torch.tensor(_GRAY, device=patches.device)  # S T P P
    grain = gray - avg_pool2d(pad(gray, (1, 1, 1, 1), "replicate"), 3, stride=1)
    change, flicker = (it.diff(dim=1, prepend=it[:, :1]) for it in (gray, grain))
    return torch.stack([grain, change / 2, 2 * flicker], 4).tanh_()


class Enhancement(nn.Module):
    """One level of the low-level path, y = maxpool(Conv3d(y)), and the linear layer on each of its frames."""

    def __init__(
        self, channels_in: int, channels: int, width: int, *, side: int, stride: int, reads_pixels: bool
    ) -> None:
        super().__init__()
        self.reads_pixels = reads_pixels
        self.conv = nn.Conv3d(channels_in, channels, 3, stride=(1, stride, stride), padding=1)
        self.linear = nn.Linear(side * side * channels, width)

    def forward(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """S T P P C to S T P/2 P/2 C, and the gate, S T D.

        Channels stay last: each frame is then already the linear layer's row, and nothing is ever transposed.
        """
        # 16 bits would round the pixels' single gray levels away.
        with without_autocast(y.device) if self.reads_pixels else nullcontext():
            images = self.conv(y.movedim(4, 1)).transpose(1, 2).flatten(0, 1)  # ST C P P
        y = max_pool2d(images, 2).movedim(1, 3).unflatten(0, y.shape[:2])
        return y, self.linear(y.flatten(2)).sigmoid()

    @torch.no_grad()
    def adapt(self, y: Tensor) -> Tensor:
        """Rescale both layers so that this sample leaves them standardised. Returns its next y."""
        _standardise(self.conv, self(y)[0])
        y = self(y)[0]
        _standardise(self.linear, self.linear(y.flatten(2)))
        return y


def _standardise(layer: nn.Conv3d | nn.Linear, outputs: Tensor) -> None:
    assert layer.bias is not None
    std, mean = torch.std_mean(outputs.flatten(0, -2), dim=0)
    layer.weight.movedim(0, -1).div_(std.clamp_(min=_LEAST_STD))
    layer.bias.sub_(mean).div_(std)


class LocalSequenceTransformer(nn.Module):
    """No layer takes statistics over the batch, since they would carry one patch to the others."""

    def __init__(
        self, width: int, *, heads: int, depths: Sequence[int], channels: int, stride: int, detail: bool
    ) -> None:
        super().__init__()
        self.detail = detail
        self.embed = nn.Linear(PATCH * PATCH * 3, width)
        # z_s starts nearly constant, so that the gates are not at first drowned in the patch's looks.
        nn.init.normal_(self.embed.weight, std=4e-4)
        nn.init.normal_(self.embed.bias)
        self.temporal_token = learned(1, 1, width)
        self.positions = learned(FRAMES + 1, width)
        self.enhancements = nn.ModuleList(
            Enhancement(
                *pair,
                width,
                side=PATCH // stride >> level + 1,
                stride=1 if level else stride,
                reads_pixels=not level,
            )
            for level, pair in enumerate(pairwise([3] + [channels] * (len(depths) + 1)))
        )
        self.stages = nn.ModuleList(
            nn.ModuleList(Block(width, heads=heads, mlp_width=4 * width) for _ in range(depth))
            for depth in depths
        )
        self.tile: int | None = None  # sequences that go down the low-level path together; None is all

    def forward(self, patches: Tensor, *, temporal_only: bool = False) -> Tensor:
        """uint8 S T P P 3 to S 1+T D, the temporal token first; with `temporal_only`, to S 1 D.

        The last gate and most of the last block reach only the frame tokens, which only the loss reads.
        """
        levels = len(self.enhancements) - temporal_only
        tiles = [self._embed(tile, levels) for tile in patches.split(self.tile or len(patches))]
        z_s, z_t, *gates = map(torch.cat, zip(*tiles, strict=True))
        tokens = torch.cat([self.temporal_token.expand(len(z_s), -1, -1), z_s * z_t], 1) + self.positions
        for level, blocks in enumerate(self.stages):
            assert isinstance(blocks, nn.ModuleList)
            gated = level < len(gates)
            for block in blocks:
                tokens = block(tokens, first_only=not gated and block is blocks[-1])
            if gated:
                tokens = torch.cat([tokens[:, :1], tokens[:, 1:] * gates[level]], 1)
        return tokens

    def adapt(self, patches: Tensor) -> None:
        """Start each gate on the sigmoid's slope, and varying from patch to patch."""
        y = fine_detail(patches) if self.detail else _standardised(patches)
        for enhancement in self.enhancements:
            assert isinstance(enhancement, Enhancement)
            y = enhancement.adapt(y)

    def _embed(self, patches: Tensor, levels: int) -> list[Tensor]:
        """z_s, then the gate of each level."""
        x = _standardised(patches)
        y, outputs = fine_detail(patches) if self.detail else x, [self.embed(x.flatten(2))]
        for enhancement in self.enhancements[:levels]:
            y, gate = enhancement(y)
            outputs.append(gate)
        return outputs
