"""The 3D branch with its weights fixed: the same bottlenecks, folded, laid out anew and run in tiles.

After s1 a pixel meets another only in a 2 x 2 pool. So the pixels of all clips go into one list, in an order
that puts each pool's four side by side, and any stretch of the list can cross a stage while it is in cache.

B clips, C channels, T frames, H x W pixels, P pixels of the list. The list is T P C.
"""

import copy
from collections.abc import Iterable, Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils import fuse_conv_bn_weights

from dfpipe.detector.models.ftcn.backbone import STEM_FRAMES, Backbone, Bottleneck, Unit, normalise, sampled
from dfpipe.detector.models.ftcn.fixed import FixedConv, max_of_two
from dfpipe.detector.numerics import without_autocast

STRETCH_PIXELS = 784  # that cross all the stages together, so that no tensor is too large to be reused
TILE_PIXELS = (112, 196, 196)  # of each stage's input: the fastest on a core with 512 kB of L2 cache
POOLS = (2, 2, 1, 0)  # the 2 x 2 pools that are still to come after s1 and after each stage


class FoldedUnit(nn.Module):
    def __init__(self, unit: Unit) -> None:
        super().__init__()
        conv, norm = unit.conv, unit.norm
        assert norm.running_mean is not None and norm.running_var is not None
        weight, bias = fuse_conv_bn_weights(
            conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        self.conv = FixedConv(weight.flatten(2).permute(2, 1, 0), bias)
        self.pool = unit.pool

    def forward(self, x: Tensor, *, plus: Tensor | None = None, relu: bool = False) -> Tensor:
        x = self.conv(x, plus=plus, relu=relu)
        return max_of_two(max_of_two(x, 1), 1) if self.pool else x  # no unit both pools and adds


class FoldedBackbone(nn.Module):
    """Equal to `trunk` in evaluation mode. Gradients reach the blends, and no weight."""

    def __init__(self, trunk: Backbone) -> None:
        super().__init__()
        self.side = trunk.side
        self.s1 = FoldedUnit(trunk.s1).conv
        self.stages = nn.ModuleList(nn.Sequential(*map(_folded, s)) for s in (trunk.s2, trunk.s3, trunk.s4))

    def forward(self, frames: Tensor, blends: Sequence[Tensor] = (), *, tiled: bool | None = None) -> Tensor:
        """As `Backbone.forward`. Tiles are for a CPU: a GPU wants few, large operations."""
        tiled = frames.is_cpu if tiled is None else tiled
        # A narrower model fits more pixels in a tile, and each thread has a cache of its own.
        narrowness = max(1, 64 // len(self.s1.bias))
        scale = narrowness * torch.get_num_threads() if tiled else frames.numel()
        with without_autocast(frames.device):  # 16 bits would round single gray levels away
            stem = self._stem(sampled(frames, self.side), 4 * scale)
        lists = [stem, *(blend.permute(0, 2, 3, 1)[None] for blend in blends)]
        stretches = (
            _to_list(it, pools).split(STRETCH_PIXELS * scale // 4 ** (POOLS[0] - pools), dim=1)
            for it, pools in zip(lists, (POOLS[0], *POOLS), strict=False)
        )
        x = _joined(self._cross(x, added, scale) for x, *added in zip(*stretches, strict=True))
        return x.unflatten(1, (len(frames), self.side // 16, -1)).permute(1, 4, 0, 2, 3)

    def _cross(self, x: Tensor, blends: Sequence[Tensor], scale: int) -> Tensor:
        x = x + blends[0] if blends else x
        for number, (stage, pixels) in enumerate(zip(self.stages, TILE_PIXELS, strict=True), start=1):
            tiles: Iterable[Tensor] = (stage(tile.contiguous()) for tile in x.split(pixels * scale, dim=1))
            if number == 1:  # the blend is the same in every frame, so it may follow the temporal pool
                tiles = (max_of_two(tile, 0) for tile in tiles)
            x = _joined(tiles)
            x = x + blends[number] if blends else x
        return x

    @torch.no_grad()
    def _stem(self, frames: Tensor, band_rows: int) -> Tensor:
        """s1, as T B H W C. Its pools come before the bias and the ReLU, which keep the order of values."""
        weight = self.s1.taps.flatten(0, 1).expand(frames.shape[1], -1, -1)  # T, 5 frames x RGB, C

        def convolved(pixels: Tensor) -> Tensor:
            """B T H W 3 to T P C. With the pixels last, each frame's window is a view."""
            planes = pad(
                pixels.permute(1, 4, 0, 2, 3).reshape(3 * len(weight), -1),
                (0, 0, *[STEM_FRAMES // 2 * 3] * 2),
            )
            return torch.bmm(planes.unfold(0, 3 * STEM_FRAMES, 3), weight)

        rows, above = [], None
        for band in map(normalise, frames.split(band_rows, dim=2)):
            corners = (convolved(band[:, :, row::2, column::2]) for row in (0, 1) for column in (0, 1))
            halved = reduce(Tensor.clamp_min_, corners).unflatten(1, (len(frames), -1, self.side // 2))
            rows.append(_max_of_three(_max_of_three(halved, 2, above), 3).add_(self.s1.bias).relu_())
            above = halved[:, :, -1:]
        return torch.cat(rows, dim=2)


def _folded(block: nn.Module) -> Bottleneck:
    assert isinstance(block, Bottleneck)
    units = {id(unit): FoldedUnit(unit) for unit in block.children() if isinstance(unit, Unit)}
    return copy.deepcopy(block, units)  # the copy takes each folded unit for its unit's copy


def _to_list(x: Tensor, pools: int) -> Tensor:
    """T B H W C to T P C, in Z order for that many pools."""
    frames, batch, height, width, channels = x.shape
    twos = [2] * pools
    x = x.reshape(frames, batch, height >> pools, *twos, width >> pools, *twos, channels)
    interleaved = [axis for level in range(pools + 1) for axis in (2 + level, 3 + pools + level)]
    return x.permute(0, 1, *interleaved, -1).reshape(frames, -1, channels).contiguous()


def _joined(tiles: Iterable[Tensor]) -> Tensor:
    first, *rest = tiles
    return torch.cat([first, *rest], dim=1) if rest else first


def _max_of_three(x: Tensor, dim: int, before: Tensor | None = None) -> Tensor:
    """A max-pool of 3 with stride 2 along `dim`. `before` is the slice in front of `x`, if it has one."""
    even, odd = x.unflatten(dim, (-1, 2)).unbind(dim + 1)
    pooled, length = torch.maximum(even, odd), even.shape[dim]
    pooled.narrow(dim, 1, length - 1).clamp_min_(odd.narrow(dim, 0, length - 1))
    if before is not None:
        pooled.narrow(dim, 0, 1).clamp_min_(before)
    return pooled
