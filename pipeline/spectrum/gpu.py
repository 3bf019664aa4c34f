"""The spectrum's torch kernel, for a batch of clips on any device. A test holds it equal to OpenCV's."""

import torch
import torch.nn.functional as F

from dfpipe.pipeline.spectrum.cpu import GRAY_SHIFT, GRAY_WEIGHTS, MEDIAN_SIZE
from dfpipe.records import CLIP_FRAMES, SPECTRUM_BINS, Residual


def spectrum_torch(clips: torch.Tensor, *, residual: Residual) -> torch.Tensor:
    """uint8 (batch, 32, height, width, 3) to float16 (batch, 16, height, width)."""
    # The median copies each pixel 25 times, so it takes one clip at a time.
    gray = torch.stack([_gray_residual(clip, residual) for clip in clips])
    return (torch.fft.rfft(gray, dim=1)[:, :SPECTRUM_BINS].abs() / CLIP_FRAMES).half()


def _gray_residual(clip: torch.Tensor, residual: Residual) -> torch.Tensor:
    planes = clip.permute(0, 3, 1, 2).half()  # exact for 0..255
    padded = F.pad(planes, [MEDIAN_SIZE // 2] * 4, mode="replicate")
    neighbours = padded.unfold(2, MEDIAN_SIZE, 1).unfold(3, MEDIAN_SIZE, 1).flatten(-2)
    difference = (planes - neighbours.median(dim=-1).values).int()
    if residual == "signed":
        return (difference * torch.tensor([0.299, 0.587, 0.114], device=clip.device).view(3, 1, 1)).sum(1)
    weighted = (difference % 256 * torch.tensor(GRAY_WEIGHTS, device=clip.device).view(3, 1, 1)).sum(1)
    return (weighted + (1 << GRAY_SHIFT - 1) >> GRAY_SHIFT).float()
