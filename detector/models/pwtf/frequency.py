"""PwTF's frequency branch: one ResNet on the whole spectrum and on its proposed parts.

The feature blenders turn its maps into additions to the 3D branch.


B clips, F = 16 frequency bins, S the spectrum's side, K parts, R a part's side, D = 16 x width,
C channels, H x W the whole spectrum's map, h x w a part's.
"""

from functools import reduce
from operator import add
from typing import Literal, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import interpolate

from dfpipe.detector.models.layers.resnet import Depth, SpectrumResNet
from dfpipe.detector.models.pwtf.proposals import AttentionProposal, PartCutter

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


class Frequency(NamedTuple):
    blends: list[Tensor]  # B C H W, one for each stage of the 3D branch
    global_vector: Tensor  # B D
    centres: Tensor | None  # B K 2; None where there are no parts, like the next two
    patches: Tensor | None  # B K F R R
    part_vectors: Tensor | None  # B K 2D


class FrequencyBranch(nn.Module):
    def __init__(
        self, depth: Depth, width: int, *, side: int, parts: int, blend: Blend, cutter: PartCutter
    ) -> None:
        super().__init__()
        self.parts, self.cutter = parts, cutter
        channels = [width * factor for factor in (1, 4, 8, 16, 32)]
        # With its residual branches at zero, it would give a gradient to only a few pixels of each part.
        self.resnet = SpectrumResNet(depth, width, zero_init_last=False)
        blended = [] if blend == "none" else channels[:4]
        self.blenders = nn.ModuleList(FeatureBlender(count, parts=parts, blend=blend) for count in blended)
        self.to_global = nn.Linear(channels[4], channels[3])
        if parts:
            self.apm = AttentionProposal(channels, side=-(-side // 32), hidden=channels[3], parts=parts)
            self.to_part = bottleneck(channels[4])

    def forward(self, spectrum: Tensor) -> Frequency:
        """From B F S S."""
        taps = self.resnet.taps(spectrum)
        centres = patches = part_vectors = None
        part_taps: list[Tensor | None] = [None] * len(taps)
        if self.parts:
            centres = self.apm(spectrum, taps)
            patches = self.cutter(spectrum, centres)
            flat_taps = self.resnet.taps(patches.flatten(0, 1))
            part_taps = [tap.unflatten(0, (-1, self.parts)) for tap in flat_taps]
            part_vectors = self.to_part(flat_taps[4]).mean(dim=(2, 3)).unflatten(0, (-1, self.parts))
        blends = [blender(*maps) for blender, *maps in zip(self.blenders, taps, part_taps, strict=False)]
        return Frequency(blends, self.to_global(taps[4].mean(dim=(2, 3))), centres, patches, part_vectors)
