"""PwTF's attention proposal module: where to look, and the gradient that moves the look.

B clips, F = 16 frequency bins, K parts, S the spectrum's side (224), R a part's side (88).
Centres are (row, column) in 0..1.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.settings import CROP_SIZE, SPECTRUM_BINS

PART_SIZE = 88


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
        with torch.autocast(x.device.type, enabled=False):  # 16 bits cannot tell neighbouring pixels apart
            return self.head(x.flatten(1).float()).unflatten(1, (-1, 2))


def part_corners(centres: Tensor, side: int) -> tuple[Tensor, int]:
    """The first row and column of each part's window, B K 2, and its side."""
    size = 2 * round(PART_SIZE / 2 * side / CROP_SIZE)
    return (centres * side).clamp(size // 2, side - size // 2).long() - size // 2, size


def cut_parts(spectrum: Tensor, centres: Tensor, *, gain: float = 1.0) -> Tensor:
    """B F S S to B K F R R. The centres get the paper's gradient, times `gain`; the spectrum gets none."""
    return _CutParts.apply(spectrum, centres, gain)


class _CutParts(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, spectrum: Tensor, centres: Tensor, gain: float) -> Tensor:
        side = spectrum.shape[-1]
        corners, size = part_corners(centres, side)
        windows = spectrum.unfold(2, size, 1).unfold(3, size, 1)  # a view of all of them
        clips = torch.arange(len(spectrum), device=spectrum.device)[:, None]
        patches = windows[clips, :, corners[..., 0], corners[..., 1]]
        # All that the paper's mask of logistic edges comes to, at its slope of 10.
        patches[..., 0, :] /= 2
        patches[..., 0] /= 2
        if context.needs_input_grad[1]:
            context.save_for_backward(corners, gain * patches.std(dim=(2, 3, 4)))
            context.last_corner = side - size
        return patches

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        corners, scale = context.saved_tensors
        energy = gradient.double().square().sum(2)  # B K R R
        profiles = torch.stack([energy.sum(3), energy.sum(2)], dim=2)  # along rows, along columns
        smaller, larger = profiles.unflatten(3, (2, -1)).sum(4).unbind(3)
        # The paper gives no scale. Dividing by the norm makes this linear in the loss, as a gradient is, so
        # that it is the same under accumulation and loss scaling; the patch's spread cancels its units.
        pull = scale[..., None] * (smaller - larger) / (smaller + larger).sqrt().clamp(min=1e-300)
        off_the_edge = ((corners == 0) & (pull > 0)) | ((corners == context.last_corner) & (pull < 0))
        return None, pull.masked_fill(off_the_edge, 0).float(), None
