"""The flicker of a face, split into what its motion as a whole explains and what is left.

A head that turns changes its pixels as much as a forgery does. So each step from frame to frame is fitted
with one affine motion (Lucas and Kanade's equation, with no warping, which would add flicker of its own).
A pasted face moves in jerks, and changes in ways that no motion explains.

B clips, T = 31 steps, N pixels of the inner face, K bands of temporal frequency.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from detector.models.fused_spectrum import NUM_BANDS, YCBCR, face_coordinates, log_levels, temporal_bands

_PIXELS = (4, 8)  # a side, in crop pixels, at the two scales of the fit
_SHIFTS, _SHEARS = [0, 3], [1, 2, 4, 5]  # of the six parameters

NUM_MOTION_FEATURES = len(_PIXELS) * 2 * (3 * (NUM_BANDS - 1) + (NUM_BANDS + 1) // 2)


def motion_features(frames: Tensor) -> Tensor:
    """B by NUM_MOTION_FEATURES: slopes of the motion and of what is left, and the share that is left."""
    with torch.autocast(frames.device.type, enabled=False):
        images = frames.float()
        gray, features = images @ images.new_tensor(YCBCR[0]), []
        for pixel in _PIXELS:
            change, motion, left = _fit_motion(avg_pool2d(gray, pixel), pixel)
            levels = _levels(left, 0.03)
            features += [levels.diff(dim=1), (levels - _levels(change, 0.03))[:, ::2]]
            features += [_levels(motion[..., part], 0.005).diff(dim=1) for part in (_SHIFTS, _SHEARS)]
        return torch.cat(features, 1).flatten(1)


def _fit_motion(gray: Tensor, pixel: int) -> tuple[Tensor, Tensor, Tensor]:
    """B 32 H W to the detail's change (B T N), the motion in crop pixels (B T 6), and the change left."""
    detail = gray - avg_pool2d(pad(gray, (2, 2, 2, 2), "replicate"), 5, stride=1)
    down, across = face_coordinates(pixel, gray.device)
    inside = torch.hypot(down, across) < 1
    gradients = torch.gradient((detail[:, 1:] + detail[:, :-1]) / 2, spacing=pixel, dim=(3, 2))
    basis = torch.stack(
        [it[..., inside] * by for it in gradients for by in (1, across[inside], down[inside])], 2
    )
    change, normal = detail.diff(dim=1)[..., inside], basis @ basis.mT
    damping = 0.01 * normal.diagonal(dim1=2, dim2=3).mean(2) + 1e-3  # a blank face has no motion
    motion = torch.linalg.solve(
        normal + damping[..., None, None] * torch.eye(6, device=gray.device), basis @ change[..., None]
    )
    return change, motion[..., 0], change - (basis.mT @ motion)[..., 0]


def _levels(change: Tensor, floor: float) -> Tensor:
    """B T N to B K 2."""
    energies = (band.abs().mean(2, keepdim=True) for band in temporal_bands(change))
    return torch.stack([log_levels(energy, floor, floor) for energy in energies], 1)
