"""Knowing a video again after it has been re-encoded: the same first picture, and the same motion."""

from collections.abc import Sequence

import numpy as np

from detector.runs import Fingerprint
from pipeline.settings import CLIP_FRAMES

# Lowering either finds rougher copies, and risks refusing another take of the same scene.
PICTURE_CORRELATION = 0.995
MOTION_CORRELATION = 0.9

_BLOCK = 2048  # videos a side: a block of correlations takes 16 MB


def find_copies(candidates: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> np.ndarray:
    """For each candidate the index of a known video that it copies, or -1."""
    found = np.full(len(candidates), -1)
    (pictures, motions), (known_pictures, known_motions) = _features(candidates), _features(known)
    for row in range(0, len(candidates), _BLOCK):
        for column in range(0, len(known), _BLOCK):
            rows, columns = slice(row, row + _BLOCK), slice(column, column + _BLOCK)
            alike = motions[rows] @ known_motions[columns].T >= MOTION_CORRELATION
            suspects = np.flatnonzero(alike.any(axis=1))
            same_picture = pictures[row + suspects] @ known_pictures[columns].T >= PICTURE_CORRELATION
            alike = alike[suspects] & same_picture
            copies = alike.any(axis=1)
            found[row + suspects[copies]] = column + alike[copies].argmax(axis=1)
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
