"""How much fine detail a face has, measured from its pixels. Shrinking and compression both take it away."""

from collections.abc import Sequence
from statistics import median

import cv2
import numpy as np

from dfpipe.records import Still

# Two faces whose qualities differ by less than this are of one kind.
TOLERANCE = 0.15
# Below this a video counts as heavily compressed, where no calibration says more.
HEAVILY_COMPRESSED = -2.1
# The perturbations by which genuine videos are calibrated at lower qualities too.
REENCODINGS = ("reencode:1", "reencode:3", "reencode:5")

_FACE = np.s_[100:220, 72:184]  # of a still: from the brows to the chin
_STILLS = 5


def face_quality(stills: Sequence[Still]) -> float | None:
    """The base-2 logarithm of the finest detail over that of two octaves coarser. None without a still."""
    chosen = stills[:: -(-len(stills) // _STILLS) or 1]
    return round(median(_detail(still.image) for still in chosen), 3) if chosen else None


def describe_quality(quality: float | None) -> str:
    if quality is None:
        return "not measured"
    return (
        "low" if quality < HEAVILY_COMPRESSED else "medium" if quality < HEAVILY_COMPRESSED + 0.3 else "high"
    )


def _detail(image: np.ndarray) -> float:
    gray = cv2.cvtColor(image[_FACE], cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, middle, coarse = (cv2.GaussianBlur(gray, (0, 0), sigma) for sigma in (0.7, 1.4, 2.8))
    return float(np.log2((np.abs(gray - fine).mean() + 0.01) / (np.abs(middle - coarse).mean() + 0.01)))
