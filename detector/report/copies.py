"""Knowing a video again after it has been re-encoded, by its first picture and its first second of motion.

The picture survives compression far better than the motion, but takes from one fixed camera share it.
So the picture decides alone where few sources look like it, and the motion must agree where many do.
"""

from collections.abc import Sequence

import numpy as np

from detector.runs import Fingerprint
from pipeline.settings import CLIP_FRAMES

# Correlations. Lowering SAME_PICTURE finds rougher copies, and risks refusing another take of the scene.
SAME_PICTURE, SAME_SCENE, SAME_MOTION = 0.997, 0.97, 0.9
FEW_SOURCES = 3  # what fits more of them than this identifies none

_BLOCK = 2**23  # correlations at a time: 32 MB


def find_copies(
    candidates: Sequence[Fingerprint], known: Sequence[Fingerprint], groups: Sequence[str]
) -> np.ndarray:
    """For each candidate the first known video that it copies, or -1. `groups` are the known ones'."""
    found = np.full(len(candidates), -1)
    known_pictures, known_motions = _features(known)
    sources = np.unique(groups, return_inverse=True)[1]
    step = max(1, _BLOCK // max(len(known), 256))
    for start in range(0, len(candidates), step):
        pictures, motions = _features(candidates[start : start + step])
        likeness = pictures @ known_pictures.T
        for row in np.flatnonzero(likeness.max(axis=1, initial=0) >= SAME_PICTURE):
            same = np.flatnonzero(likeness[row] >= SAME_PICTURE)
            if len(np.unique(sources[likeness[row] >= SAME_SCENE])) > FEW_SOURCES:
                same = same[known_motions[same] @ motions[row] >= SAME_MOTION]
            if 0 < len(np.unique(sources[same])) <= FEW_SOURCES:
                found[start + row] = same[0]
    return found


def _features(prints: Sequence[Fingerprint]) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose dot products are correlations. A video with no thumbnail matches nothing."""
    pictures = np.zeros((len(prints), 256), np.float32)
    motions = np.zeros((len(prints), CLIP_FRAMES - 1), np.float32)
    for row, fingerprint in enumerate(prints):
        if fingerprint.thumbnail:
            pictures[row], motions[row] = fingerprint.thumbnail, fingerprint.motion
    for rows in (pictures, motions):
        rows -= rows.mean(axis=1, keepdims=True)
        rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-3)
    return pictures, motions
