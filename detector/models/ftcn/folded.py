"""The 3D branch with its weights fixed: the same bottlenecks, folded, laid out anew and run in tiles.

After s1 a pixel meets another only in a 2 x 2 pool. So the pixels of all clips go into one list, in an order
that puts each pool's four side by side, and any stretch of the list can cross a stage while it is in cache.

B clips, C channels, T frames, H x W pixels, P pixels of the list. The list is 1 C P T, with C last in memory.
"""

import copy
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, pad
from torch.nn.utils import fuse_conv_bn_weights

from dfpipe.detector.models.ftcn.backbone import STEM_FRAMES, Backbone, Bottleneck, Unit, normalise, sampled
from dfpipe.detector.models.layers.folding import FixedConv2d

TILE_PIXELS = (64, 64, 112, 112)  # of each stage's input: the fastest on a core with 1.25 MB of L2 cache
POOLS = (2, 2, 1, 0)  # the 2 x 2 pools that are still to come after each stage


class FoldedUnit(nn.Module):
    def __init__(self, unit: Unit) -> None:
        super().__init__()
        conv, norm = unit.conv, unit.norm
        assert norm.running_mean is not None and norm.running_var is not None
        weight, bias = fuse_conv_bn_weights(
            conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        self.conv = FixedConv2d(weight.flatten(2).unsqueeze(2), bias, padding=(0, weight.shape[2] // 2))
        self.pool = unit.pool

    def forward(self, x: Tensor, *, plus: Tensor | None = None, relu: bool = False) -> Tensor:
        x = self.conv(x, plus=plus, relu=relu)
        return _max_of(x, 4, dim=2) if self.pool else x  # no unit both pools and adds


class FoldedBackbone(nn.Module):
    """Equal to `trunk` in evaluation mode. Gradients reach the blends, and no weight."""

    def __init__(self, trunk: Backbone) -> None:
        super().__init__()
        self.side = trunk.side
        self.s1 = FoldedUnit(trunk.s1)
        self.stages = nn.ModuleList(nn.Sequential(*map(_folded, s)) for s in (trunk.s2, trunk.s3, trunk.s4))

    def forward(self, frames: Tensor, blends: Sequence[Tensor] = (), *, tiled: bool | None = None) -> Tensor:
        """As `Backbone.forward`. Tiles are for a CPU: a GPU wants few, large operations."""
        tiled = frames.is_cpu if tiled is None else tiled
        listed = [
            _to_list(b.permute(0, 2, 3, 1)[:, :, :, None], n) for b, n in zip(blends, POOLS, strict=False)
        ]
        stem = self._stem(sampled(frames, self.side), tiled)
        x = _to_list(stem, POOLS[0])
        x = x + listed[0] if blends else x
        for number, stage in enumerate(self.stages, start=1):
            tiles: Iterator[Tensor] = map(stage, x.split(self._tile(number) if tiled else x.shape[2], dim=2))
            if number == 1:  # the blend is the same in every frame, so it may follow the temporal pool
                tiles = (_max_of(tile, 2, dim=3) for tile in tiles)
            x = torch.cat(list(tiles), dim=2)
            x = x.add_(listed[number]) if blends else x
        side = self.side // 16
        return x.squeeze(0).unflatten(1, (-1, side, side)).permute(1, 0, 4, 2, 3)

    def _tile(self, stage: int) -> int:
        """In pixels. A narrower model fits more of them, and each thread has a cache of its own."""
        return TILE_PIXELS[stage] * max(1, 64 // len(self.s1.conv.weight)) * torch.get_num_threads()

    @torch.no_grad()
    def _stem(self, frames: Tensor, tiled: bool) -> Tensor:
        """s1, as B H W T C. Its pools come before the bias and the ReLU, which keep the order of values."""
        weight = self.s1.conv.weight.permute(3, 1, 2, 0).flatten(0, 2)  # 5 frames x RGB, C
        bias = self.s1.conv.get_buffer("bias")

        def halved(band: Tensor) -> Tensor:
            """The convolution and its 2 x 2 pool: B T H W 3 to B H/2 W/2 T C."""
            squares = band.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 4, 3, 5, 1, 6)
            series = normalise(squares.contiguous()).flatten(-2).flatten(0, 4)  # P, T x RGB
            windows = pad(series, [STEM_FRAMES // 2 * 3] * 2).unfold(1, STEM_FRAMES * 3, 3)
            tiles = windows.split(self._tile(0) if tiled else len(windows))
            pooled = [(tile.contiguous() @ weight).unflatten(0, (-1, 4)).amax(1) for tile in tiles]
            return torch.cat(pooled).unflatten(0, squares.shape[:3])

        rows, above = [], None
        for band in map(
            halved, frames.split(4 * max(1, 64 // weight.shape[1]) if tiled else frames.shape[2], dim=2)
        ):
            rows.append(_max_of_three(_max_of_three(band, 1, above), 2).add_(bias).relu_())
            above = band[:, -1:]
        return torch.cat(rows, dim=1)


def _folded(block: nn.Module) -> Bottleneck:
    assert isinstance(block, Bottleneck)
    units = {id(unit): FoldedUnit(unit) for unit in block.children() if isinstance(unit, Unit)}
    return copy.deepcopy(block, units)  # the copy takes each folded unit for its unit's copy


def _to_list(x: Tensor, pools: int) -> Tensor:
    """B H W T C to 1 C P T, in Z order for that many pools."""
    batch, height, width, frames, channels = x.shape
    twos = [2] * pools
    x = x.reshape(batch, height >> pools, *twos, width >> pools, *twos, frames, channels)
    interleaved = [axis for level in range(pools + 1) for axis in (1 + level, 2 + pools + level)]
    return x.permute(0, *interleaved, -2, -1).reshape(1, -1, frames, channels).permute(0, 3, 1, 2)


def _max_of(x: Tensor, count: int, *, dim: int) -> Tensor:
    """Pool the list over `count` neighbours along pixels (2) or time (3)."""
    if x.requires_grad:
        return max_pool2d(x, (count, 1) if dim == 2 else (1, count))
    # Three times as fast, since it finds no indices.
    return x.permute(0, 2, 3, 1).unflatten(dim - 1, (-1, count)).amax(dim).permute(0, 3, 1, 2)


def _max_of_three(x: Tensor, dim: int, before: Tensor | None = None) -> Tensor:
    """A max-pool of 3 with stride 2 along `dim`. `before` is the slice in front of `x`, if it has one."""
    even, odd = x.unflatten(dim, (-1, 2)).unbind(dim + 1)
    pooled, length = torch.maximum(even, odd), even.shape[dim]
    pooled.narrow(dim, 1, length - 1).clamp_min_(odd.narrow(dim, 0, length - 1))
    if before is not None:
        pooled.narrow(dim, 0, 1).clamp_min_(before)
    return pooled
