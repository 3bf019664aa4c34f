"""LTTD's Cross-Patch Inconsistency loss: patches should look alike unless just one of them was altered.

B clips, T frames, N = 196 positions, D width.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

MARGIN = 0.1
# A mask that spans fewer gray levels than this may be compression noise, and is not stretched all the way.
_LEAST_SPAN = 4 / 255


def modification_mask(differences: Tensor) -> Tensor:
    """The stored B T 14 14 to the paper's m, B N: averaged over time, and scaled to 0..1 in each clip.

    Unscaled, a NeuralTextures mouth differs by about 0.03, and its target would lie within the margin of 1.
    """
    mask = differences.mean(1).flatten(1)
    low, high = mask.aminmax(dim=1, keepdim=True)
    return (mask - low) / (high - low).clamp(min=_LEAST_SPAN)


def inconsistency_loss(features: Tensor, mask: Tensor) -> Tensor:
    """Each clip's sum over all pairs of positions, (B,), for `features` B N D and `mask` B N."""
    with torch.autocast(features.device.type, enabled=False):  # half precision is too coarse near cosine 1
        unit = normalize(features.float(), dim=2)
        similarity = unit @ unit.mT
    target = 1 - 2 * (mask[:, :, None] - mask[:, None, :]).abs()
    return ((similarity - target).abs() - MARGIN).relu().square().sum((1, 2))
