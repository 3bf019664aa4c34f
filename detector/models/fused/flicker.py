"""What the fused model's spectrum branch measures: how steeply the face's flicker falls with frequency.

A real face moves smoothly, so its energy falls steeply from slow changes to fast ones. A face that is drawn
anew for each frame trembles, and the fall is flatter. A ratio of two bands drops out the face's texture,
contrast and lighting, from which a network trained on few videos learns who is in them.

A head that turns changes its pixels as much as a forgery does. So each step from frame to frame is also
fitted with one affine motion (Lucas and Kanade's equation, with no warping, which would add flicker of its
own).
A pasted face moves in jerks, and changes in ways that no motion explains.

B clips, T frames or steps, C colour channels, H by W pixels, N pixels of the inner face, K bands of
frequency.
"""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from dfpipe.records import CROP_SIZE

SCALES = 4  # of detail: 2, 4, 8 and 16 pixels
CELL = 2**SCALES  # the side of the squares, in crop pixels, over which energy is summed before its logarithm
_ROWS, _COLUMNS = slice(48, 192), slice(48, 176)  # the whole cells around the inner face
_BIN_EDGES = (0, 1, 2, 4, 8, 16)  # octaves of the stored spectrum
NUM_BANDS = 5
YCBCR = ((0.299, 0.587, 0.114), (-0.169, -0.331, 0.5), (0.5, -0.419, -0.081))

NUM_SLOPES = len(_BIN_EDGES) - 2 + SCALES * (NUM_BANDS - 1) * 2 * 2
_PIXELS = (4, 8)  # a side, in crop pixels, at the two scales of the fit
_SHIFTS, _SHEARS = [0, 3], [1, 2, 4, 5]  # of the six parameters

NUM_MOTION_FEATURES = len(_PIXELS) * 2 * (3 * (NUM_BANDS - 1) + (NUM_BANDS + 1) // 2)


def slopes(frames: Tensor, spectrum: Tensor) -> Tensor:
    """B by NUM_SLOPES log-ratios of neighbouring bands.

    The stored spectrum sees the finest detail, which coding mostly replaces. The frames give the rest.
    """
    with torch.autocast(frames.device.type, enabled=False):  # the changes are fractions of a gray level
        face = _inner_face(frames.device)
        stored = spectrum[:, :, _ROWS, _COLUMNS]
        bands = torch.stack([stored[:, low:high].mean(1) for low, high in pairwise(_BIN_EDGES)], 1)
        maps = [avg_pool2d(avg_pool2d(bands, 4).log1p(), CELL // 4).diff(dim=1)]
        for scale, detail in enumerate(details(frames[:, :, _ROWS, _COLUMNS]), 1):
            maps.append(log_energies(detail, CELL >> scale).diff(dim=1).flatten(1, 2))
        return (torch.cat(maps, 1) * face).sum((2, 3))


def details(frames: Tensor) -> list[Tensor]:
    """A Laplacian pyramid in YCbCr, from half size down: uint8 B T H W C to B T C H W for each scale."""
    images = avg_pool2d(frames.flatten(0, 1).float().movedim(3, 1), 2)
    images = (images.movedim(1, 3) @ images.new_tensor(YCBCR).T).movedim(3, 1).contiguous()
    levels = []
    for _ in range(SCALES - 1):
        coarser = avg_pool2d(images, 2)
        levels.append(images - interpolate(coarser, scale_factor=2.0, mode="bilinear"))
        images = coarser
    return [level.unflatten(0, frames.shape[:2]) for level in (*levels, images)]


def log_energies(detail: Tensor, cell: int) -> Tensor:
    """B T C H W to B K 4 H/cell W/cell: the `log_levels` of luma and chroma."""
    bands = []
    for band in temporal_bands(detail.diff(dim=1)):
        cells = avg_pool2d(band.abs().flatten(0, 1), cell).unflatten(0, band.shape[:2])
        energy = torch.stack([cells[:, :, 0], cells[:, :, 1:].mean(2)], 2)
        # The floors are near what rounding to 8 bits leaves, so that a still patch has no slope.
        bands.append(log_levels(energy, 0.02, 0.05))
    return torch.stack(bands, 1)


def temporal_bands(change: Tensor) -> list[Tensor]:
    """From the changes between frames, B T ..., sums and differences in time, from slow to fast.

    They are short, so that one blink or turn of the head stays in its own frames, where a transform of the
    whole clip would spread it over every frequency.
    """
    over_two, second = change[:, 1:] + change[:, :-1], change.diff(dim=1)
    return [over_two[:, 2:] + over_two[:, :-2], over_two, change, second, second.diff(dim=1)]


def log_levels(energy: Tensor, clip_floor: float, frame_floor: float) -> Tensor:
    """B T C ... to B 2C ...: over the whole clip, and in its usual frame."""
    return torch.cat([(energy.mean(1) + clip_floor).log(), (energy + frame_floor).log().mean(1)], 1)


def face_coordinates(cell: int, device: torch.device) -> tuple[Tensor, ...]:
    """Each cell's place down and across the crop, such that the unit disc holds the eyes, nose and mouth.

    The face's outline moves too much to tell anything.
    """
    centres = torch.arange(cell / 2, CROP_SIZE, cell, device=device)
    return torch.meshgrid((centres - 118) / 60, (centres - 112) / 46, indexing="ij")


def _inner_face(device: torch.device) -> Tensor:
    """Each cell's weight."""
    rows, columns = (slice(span.start // CELL, span.stop // CELL) for span in (_ROWS, _COLUMNS))
    inside = torch.hypot(*face_coordinates(CELL, device))[rows, columns] < 1
    return inside / inside.sum()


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
