"""PwTF's feature blender: one tap of the whole spectrum and of its parts, made into a map for the 3D branch.

B clips, K parts, C channels, H x W the whole spectrum's map, h x w a part's.
"""

from functools import reduce
from operator import add
from typing import Literal

from torch import Tensor, nn
from torch.nn.functional import interpolate

Blend = Literal["paper", "concatenate", "add", "none"]


class FeatureBlender(nn.Module):
    """The ablations leave out the bottleneck ("concatenate"), or every convolution ("add")."""

    def __init__(self, channels: int, *, parts: int, blend: Blend) -> None:
        super().__init__()

        def mix() -> nn.Module:
            return nn.Identity() if blend == "add" else nn.Conv2d(channels, channels, 1)

        self.whole = mix()
        self.parts = nn.ModuleList(mix() for _ in range(parts))
        self.output = bottleneck(channels) if blend == "paper" else nn.Identity()
        # The last layer starts at zero, so that the frozen branch begins as it was trained.
        last = self.output[-1] if isinstance(self.output, nn.Sequential) else self
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, whole: Tensor, parts: Tensor | None) -> Tensor:
        """B C H W and B K C h w to B C H W."""
        mixed = self.whole(whole)
        if parts is not None:
            # The paper resizes each part first. Both steps are linear, and this order is a sixth of the work.
            summed = reduce(add, (conv(part) for conv, part in zip(self.parts, parts.unbind(1), strict=True)))
            mixed = mixed + interpolate(summed, whole.shape[2:], mode="bilinear", align_corners=True)
        return self.output(mixed)


def bottleneck(channels: int) -> nn.Sequential:
    half = channels // 2
    return nn.Sequential(nn.Conv2d(channels, half, 1), nn.ReLU(inplace=True), nn.Conv2d(half, channels, 1))
