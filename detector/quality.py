"""How much fine detail a face has, measured from its pixels. Shrinking and compression both take it away."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import cv2
import numpy as np

from dfpipe.records import Still, VideoFacts

# Two faces whose qualities differ by less than this are of one kind.
TOLERANCE = 0.2
# The perturbations by which genuine videos are calibrated at lower qualities too.
REENCODINGS = ("reencode:1", "reencode:3", "reencode:5")

# About a fifth of the data sets' genuine faces lie below the first, and half above the second.
_LOW, _HIGH = -3.0, -2.7
_FEW_BITS = 0.02  # for a pixel of a frame: between FaceForensics++ at c23 and at c40
_CELL = 8
# In cells of a still. It reaches past the face, so that a forgery moves the measure little.
_HEAD = np.s_[5:30, 6:26]
_STILLS = 5


def face_quality(stills: Sequence[Still]) -> float | None:
    """A sum of base-2 logarithms, from about -4 for a blur to -2 for a crisp face. None without a still."""
    chosen = stills[:: -(-len(stills) // _STILLS) or 1]
    return round(median(_detail(still.image) for still in chosen), 3) if chosen else None


def is_heavily_compressed(quality: float | None, facts: VideoFacts | None) -> bool:
    """A soft face counts as compressed whatever its file says, since it may have been encoded again."""
    is_starved = bool(
        facts
        and facts.bit_rate
        and facts.frame_rate
        and not facts.is_picture
        and facts.bit_rate < _FEW_BITS * facts.width * facts.height * facts.frame_rate
    )
    return quality is not None and quality < (_HIGH if is_starved else _LOW)


def describe_quality(quality: float | None) -> str:
    if quality is None:
        return "not measured"
    return "low" if quality < _LOW else "medium" if quality < _HIGH else "high"


def _detail(image: np.ndarray) -> float:
    """Measures the fine edges, which shrinking removes, and the grain of the skin, which coding removes."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    blurred = [gray, *(cv2.GaussianBlur(gray, (0, 0), sigma) for sigma in (0.7, 1.4, 2.8, 5.6))]
    # The edge of a black border would count as detail.
    inside = (
        cv2.erode((_cells((gray > 0).astype(np.float32)) > 0.9).astype(np.uint8), np.ones((3, 3)))[_HEAD] > 0
    )
    inside |= not inside.any()
    grain, fine, _, coarse = (_cells(np.abs(one - other))[_HEAD][inside] for one, other in pairwise(blurred))
    return float(
        np.log2((fine.mean() + 0.01) / (coarse.mean() + 0.01)) + np.log2(np.percentile(grain, 20) + 0.02) / 2
    )


def _cells(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, None, fx=1 / _CELL, fy=1 / _CELL, interpolation=cv2.INTER_AREA)
