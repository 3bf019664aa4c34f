"""What a face looks like, and whether it is alive, from its crops alone."""

import cv2
import numpy as np

from dfpipe.records import Clip, Still

# Looks that correlate above this are one person's.
SAME_LOOK = 0.85
# What an affine warp leaves unexplained was under 0.06 for shaken, noisy stills of the samples' faces, and
# over 0.085 for those faces in their videos.
FLAT_CHANGE = 0.075


def look_of(item: Clip | Still) -> np.ndarray:
    """A unit vector."""
    image = item.image[60:220, 48:208] if isinstance(item, Still) else item.frames[16]
    look = cv2.resize(image, (12, 12), interpolation=cv2.INTER_AREA).ravel().astype(np.float32)
    look -= look.mean()
    return look / max(float(np.linalg.norm(look)), 1e-9)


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
