"""How a face's parts differ in detail and in flicker: the mouth, eyes, cheeks, rim and surroundings.

A tool draws only a part of the picture, and at its own resolution. That part is then softer, steadier or
shakier than its neighbours, which came through the same camera and the same codec.

B clips, S scales of detail, K bands of frequency, R regions.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from dfpipe.detector.models.fused.flicker import CELL, SCALES, details, face_coordinates, log_energies

_REGIONS, _CONTRASTS = 5, 3
NUM_REGION_FEATURES = 2 * (
    (SCALES - 1) * (_REGIONS + _CONTRASTS)
    + (SCALES - 2) * _REGIONS
    + 2 * SCALES * _CONTRASTS
    + (SCALES - 1) * _REGIONS
)


def region_features(frames: Tensor) -> Tensor:
    """uint8 B 32 224 224 3 to B by NUM_REGION_FEATURES, each a logarithm, for luma and for chroma."""
    with torch.autocast(frames.device.type, enabled=False):
        weights, sharpness, flicker = _region_weights(frames.device), [], []
        for scale, detail in enumerate(details(frames), 1):
            flicker.append(log_energies(detail, CELL >> scale)[:, :, :2].flatten(3) @ weights)
            if scale < SCALES:  # the last is no detail, but the picture itself
                cells = avg_pool2d(detail[:, ::4].abs().mean(1), CELL >> scale)
                sharpness.append(
                    (torch.stack([cells[:, 0], cells[:, 1:].mean(1)], 1) + 0.05).log().flatten(2) @ weights
                )
        still, moving = torch.stack(sharpness, 1), torch.stack(flicker, 1)  # B S 2 R, and B S K 2 R
        parts = [
            still,
            _contrasts(still),
            still.diff(dim=1),
            _contrasts(moving[:, :, ::4]),
            moving[:, :, 2].diff(dim=1),
        ]
        return torch.cat([part.flatten(1) for part in parts], 1)


def _contrasts(levels: Tensor) -> Tensor:
    """The cheeks against the mouth, the eyes and the rim."""
    return levels[..., [0, 1, 3]] - levels[..., 2:3]


def _region_weights(device: torch.device) -> Tensor:
    """Cells by R: what takes the mean over each region."""
    down, across = face_coordinates(CELL, device)
    radius = torch.hypot(down, across)
    mouth = (across.abs() < 0.8) & (down > 0.2) & (down < 1.03)
    eyes = (across.abs() < 1.1) & (down > -0.9) & (down < -0.33)
    cheeks, rim = (radius < 1.15) & ~mouth & ~eyes, (radius >= 1.15) & (radius < 1.75) & ~mouth
    inside = torch.stack([mouth, eyes, cheeks, rim, radius >= 2.1], 2).flatten(0, 1)
    return inside / inside.sum(0)
