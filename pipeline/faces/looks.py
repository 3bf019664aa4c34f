"""What a face looks like, and whether it is alive, from its crops alone."""

from functools import cache

import cv2
import numpy as np

from dfpipe.records import Clip

# Tracks whose looks are more alike than this are one person's. Raising it splits more people into several,
# and lowering it merges two who sit before one backdrop. `benchmarks/people.py` measures both.
SAME_LOOK = 0.85
SAME_GRAY_LOOK = 0.91  # without colour, any two faces are more alike
# What an affine warp leaves unexplained was under 0.06 for shaken, noisy stills of the samples' faces, and
# over 0.085 for those faces in their videos.
FLAT_CHANGE = 0.075
_SIDE, _FACE = 64, np.s_[15:55, 12:52]
_DIRECTIONS = np.exp(2j * np.pi * np.arange(8) / 8)
_COLOUR_SIZE = 1024
_GRAY_SPREAD = 2.5  # of chroma, in levels


def portrait_of(image: np.ndarray) -> np.ndarray:
    """The small picture that a look is made from."""
    return cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)


def look_of(portrait: np.ndarray) -> np.ndarray:
    """A vector of features and colours, whose product with another is their likeness.

    This is no face recognition. It knows a person again in the same setting, and seldom in another.
    """
    colours = cv2.cvtColor(portrait, cv2.COLOR_RGB2YCrCb)
    shares = np.concatenate([_colour_shares(colours[_FACE], 12), _colour_shares(colours, 24)])
    # Adding the many bins, nearly all empty, into a few with random signs keeps their products.
    slots, signs = _folding(len(shares))
    filled = np.flatnonzero(shares)
    folded = np.bincount(slots[filled], signs[filled] * np.sqrt(shares[filled]), _COLOUR_SIZE)
    look = np.concatenate([_unit(_edges(colours[..., 0])), 2**0.5 * _unit(folded)]) / 3**0.5
    is_gray = colours[..., 1:].std(axis=(0, 1)).max() < _GRAY_SPREAD
    return (look * (SAME_LOOK / SAME_GRAY_LOOK) ** (is_gray / 2)).astype(np.float16)


def _edges(gray: np.ndarray) -> np.ndarray:
    """How strong they are in eight directions, in each of 8 x 8 cells of the face."""
    smooth = cv2.GaussianBlur(gray.astype(np.float32), (0, 0), 0.8)
    slopes = (cv2.Sobel(smooth, -1, 1, 0) + 1j * cv2.Sobel(smooth, -1, 0, 1))[_FACE].reshape(-1, 1)
    along = np.maximum(slopes.real * _DIRECTIONS.real + slopes.imag * _DIRECTIONS.imag, 0)
    votes = along * along * along / (np.abs(slopes) ** 2 + 1e-6)
    cells = np.sqrt(votes.reshape(8, 5, 8, 5, -1).sum(axis=1).sum(axis=2)).ravel()
    return cells - cells.mean()


def _colour_shares(colours: np.ndarray, bins: int) -> np.ndarray:
    """A histogram of each quarter of a YCrCb picture."""
    quarters = (quarter for half in np.vsplit(colours, 2) for quarter in np.hsplit(half, 2))
    ranges = [0, 256, 92, 188, 80, 176]
    counts = [cv2.calcHist([quarter], [0, 1, 2], None, [8, bins, bins], ranges) for quarter in quarters]
    return np.ravel(counts) / colours[..., 0].size


@cache
def _folding(size: int) -> tuple[np.ndarray, np.ndarray]:
    bits = np.random.PCG64(0).random_raw(size)  # unlike a Generator's numbers, these never change
    return (bits % _COLOUR_SIZE).astype(int), np.where(bits >> 63, 1.0, -1.0)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-9)


def is_flat(clip: Clip) -> bool:
    """Whether it changes only as a picture on a wall does under a moving camera."""
    crops = (cv2.resize(crop, (56, 56), interpolation=cv2.INTER_AREA) for crop in clip.frames[::4])
    first, *later = (
        cv2.GaussianBlur(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 1)
        for crop in crops
    )
    inner, warp = first[10:46, 10:46], np.array([[1, 0, 10], [0, 1, 10]], np.float32)
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-5
    unexplained = 0.0
    for crop in later:
        try:
            correlation, _ = cv2.findTransformECC(inner, crop, warp, cv2.MOTION_AFFINE, stop, None, 1)  # type: ignore[call-overload]
        except cv2.error:  # no warp fits
            return False
        unexplained += np.sqrt(max(1 - correlation**2, 0)) / len(later)
        if unexplained > FLAT_CHANGE:
            return False
    return True
