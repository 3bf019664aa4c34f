"""Whether two runs of crops show the same footage, and in step."""

import cv2
import numpy as np

from pipeline.settings import CROP_SIZE
from pipeline.store.arrays import MASK_SIDE

REACH = 4  # frames on either side of the expected ones that are looked at
_BETTER = 0.9  # other frames replace the expected ones where they differ less by this factor
_SMALL = 4 * MASK_SIDE
# The closest quarter of a frame's patches may differ by this many levels. Raising it lets in other scenes.
MAX_BACKGROUND_LEVELS = 12
# How well a quarter of the moving patches must follow the original. Lowering it lets in other moments.
MIN_MOTION_CORRELATION = 0.5
_MOTION_FRAMES = 2
_STILL_LEVELS = 1.5  # noise alone can change a thumbnail by this much
_LEAST_MOVING = 30  # patches; where only eyes and lips move, a forgery may have changed all of them


def patch_means(images: np.ndarray) -> np.ndarray:
    """Square images (T, H, W, ...) to (T, 14, 14)."""
    rows = images.reshape(len(images), MASK_SIDE, images.shape[1] // MASK_SIDE, -1).mean(2, np.float32)
    return rows.reshape(len(images), MASK_SIDE, MASK_SIDE, -1).mean(3)


def thumbnails(crops: np.ndarray) -> np.ndarray:
    """Gray and small, so that they show movement and little of the noise."""
    gray = cv2.cvtColor(crops.reshape(-1, CROP_SIZE, 3), cv2.COLOR_RGB2GRAY)
    small = cv2.resize(gray, (_SMALL, _SMALL * len(crops)), interpolation=cv2.INTER_AREA)
    return small.reshape(-1, _SMALL, _SMALL).astype(np.float32)


def find_lag(fake: np.ndarray, original: np.ndarray, expected: np.ndarray) -> int | None:
    """What to add to `expected`, the rows of `original` behind the fake's thumbnails. None is out of reach.

    It is one lag for all: frame by frame, a forged mouth would find the frame that hides it best.
    """
    costs = {}
    for lag in sorted(range(-REACH, REACH + 1), key=abs):
        there = (expected + lag >= 0) & (expected + lag < len(original))
        if there.any():  # the root lets the many unaltered pixels outvote the few altered ones
            cost = np.sqrt(np.abs(fake[there] - original[expected[there] + lag])).mean()
            costs[lag] = cost if lag else _BETTER * cost
    best = min(costs, key=costs.__getitem__)
    return None if abs(best) == REACH else best


def same_footage(fake: np.ndarray, original: np.ndarray, differences: np.ndarray) -> bool:
    """A forgery leaves some background as it was, and some of it moves as its original does.

    It takes both videos' thumbnails, and the `differences` (T, patches) of the patches that both show.
    """
    forged, change = (it[_MOTION_FRAMES:] - it[:-_MOTION_FRAMES] for it in (fake, original))
    shared, energy, forged_energy = (
        patch_means(product).mean(0) for product in (forged * change, change**2, forged**2)
    )
    moving = energy > _STILL_LEVELS**2
    correlations = shared[moving] / np.sqrt(energy * forged_energy + 1e-6)[moving]
    if not differences.size or np.quantile(differences, 0.25, axis=1).max() > MAX_BACKGROUND_LEVELS:
        return False
    return bool(moving.sum() < _LEAST_MOVING or np.quantile(correlations, 0.75) > MIN_MOTION_CORRELATION)
