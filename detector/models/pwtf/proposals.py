"""PwTF's attention proposal module: where to look, and the gradient that moves the look.

B clips, F = 16 frequency bins, K parts, S the spectrum's side (224), R a part's side (88).
Centres are (row, column) in 0..1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dfpipe.detector.numerics import without_autocast
from dfpipe.records import SPECTRUM_BINS

# "paper" moves a part towards its stronger gradient. "weighted" takes the gradient times the spectrum, which
# a network trained from nothing needs: its bare gradient is as strong on still pixels as on flicker.
ProposalRule = Literal["paper", "weighted"]


class AttentionProposal(nn.Module):
    def __init__(self, channels: Sequence[int], *, side: int, hidden: int, parts: int) -> None:
        """`channels` are those of the ResNet's five taps, and `side` is that of its last."""
        super().__init__()
        self.stages = nn.ModuleList()
        for index, (channels_in, channels_out) in enumerate(pairwise([SPECTRUM_BINS, *channels])):
            kernel, stride = (7, 2) if index == 0 else (3, 1)
            conv = nn.Conv2d(channels_in, channels_out, kernel, stride, kernel // 2, bias=False)
            pool = nn.Identity() if index == 1 else nn.MaxPool2d(3, stride=2, padding=1)
            self.stages.append(nn.Sequential(conv, nn.BatchNorm2d(channels_out), nn.ReLU(inplace=True), pool))
        self.head = nn.Sequential(
            nn.Linear(channels[-1] * side**2, hidden), nn.Tanh(), nn.Linear(hidden, 2 * parts), nn.Sigmoid()
        )

    def forward(self, spectrum: Tensor, taps: Sequence[Tensor]) -> Tensor:
        """B F S S to centres, B K 2."""
        x = spectrum
        for stage, tap in zip(self.stages, taps, strict=True):
            x = stage(x) + tap.detach()
        with without_autocast(x.device):  # 16 bits cannot tell neighbouring pixels apart
            return self.head(x.flatten(1).float()).unflatten(1, (-1, 2))


@dataclass(frozen=True)
class PartCutter:
    size: int = 88
    rule: ProposalRule = "paper"
    gain: float = 1.0

    def __call__(self, spectrum: Tensor, centres: Tensor) -> Tensor:
        """B F S S to B K F R R. The centres get a gradient by the rule, and the spectrum none."""
        return _CutParts.apply(spectrum, centres, self)

    def corners(self, centres: Tensor, side: int) -> Tensor:
        """The first row and column of each part's window, B K 2."""
        return ((centres * side).long() - self.size // 2).clamp(0, side - self.size)


class _CutParts(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, spectrum: Tensor, centres: Tensor, cutter: PartCutter) -> Tensor:
        side = spectrum.shape[-1]
        corners = cutter.corners(centres, side)
        windows = spectrum.unfold(2, cutter.size, 1).unfold(3, cutter.size, 1)  # a view of all of them
        clips = torch.arange(len(spectrum), device=spectrum.device)[:, None]
        patches = windows[clips, :, corners[..., 0], corners[..., 1]]
        # The paper's mask of logistic edges. At its slope of 10 it halves the first row and column.
        at = torch.arange(cutter.size, device=spectrum.device)
        edge = torch.sigmoid(10.0 * at) - torch.sigmoid(10.0 * (at - cutter.size))
        patches = patches * (edge[:, None] * edge)
        context.save_for_backward(corners, patches)
        context.cutter, context.last_corner = cutter, side - cutter.size
        return patches

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        (corners, patches), cutter = context.saved_tensors, context.cutter
        # Either weight cancels the spectrum's units. The paper's rule has one number for the whole patch.
        weight = patches if cutter.rule == "weighted" else patches.std(dim=(2, 3, 4), keepdim=True)
        energy = (gradient.double() * weight).square().sum(2)  # B K R R
        profiles, half = torch.stack([energy.sum(3), energy.sum(2)], dim=2), cutter.size // 2
        smaller, larger = profiles[..., :half].sum(3), profiles[..., -half:].sum(3)  # B K 2
        # The paper gives no scale. Dividing by the norm makes this linear in the loss, as a gradient is, so
        # that it is the same under accumulation and loss scaling.
        pull = cutter.gain * (smaller - larger) / (smaller + larger).sqrt().clamp(min=1e-300)
        off_the_edge = ((corners == 0) & (pull > 0)) | ((corners == context.last_corner) & (pull < 0))
        return None, pull.masked_fill(off_the_edge, 0).float(), None
