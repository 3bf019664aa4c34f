"""The pixel-wise temporal spectrum (PwTF, section 3.1), and its OpenCV kernel."""

from typing import get_args

import cv2
import numpy as np

from dfpipe.errors import DfpipeError
from dfpipe.records import CLIP_FRAMES, SPECTRUM_BINS, Residual

MEDIAN_SIZE = 5
# 0.299, 0.587 and 0.114 in fifteen bits, as OpenCV rounds them for uint8.
GRAY_WEIGHTS = (9798, 19235, 3735)
GRAY_SHIFT = 15

_ANGLES = 2 * np.pi * np.outer(np.arange(SPECTRUM_BINS), np.arange(CLIP_FRAMES)) / CLIP_FRAMES
# At this length, one matrix product beats an FFT for each pixel.
_DFT = (np.concatenate([np.cos(_ANGLES), np.sin(_ANGLES)]) / CLIP_FRAMES).astype(np.float32)
_MEDIAN_FRAMES = 8
_DFT_PIXELS = 3584  # this many stay in the processor's cache


def spectrum(frames: np.ndarray, *, residual: Residual = "wrapped") -> np.ndarray:
    """Measure how strongly each pixel of a clip flickers, at each temporal frequency.

    Each frame loses its 5 x 5 median and turns gray. Bin k is then the magnitude at k cycles a clip, over 32.

    Args:
        frames: uint8 RGB of shape (32, height, width, 3).
        residual: "wrapped" subtracts in uint8, so that -1 is 255, as the authors' code does. "signed" follows
            their equation.

    Returns:
        float16 of shape (16, height, width).

    Raises:
        DfpipeError: The frames have another type or shape, or there is no such residual.
    """
    frames = np.asarray(frames)
    if (
        frames.dtype != np.uint8
        or frames.ndim != 4
        or frames.shape[::3] != (CLIP_FRAMES, 3)
        or not frames.size
    ):
        raise DfpipeError(f"frames must be uint8 (32, height, width, 3), not {frames.dtype} {frames.shape}.")
    if residual not in get_args(Residual):
        raise DfpipeError(f"residual must be 'wrapped' or 'signed', not {residual!r}.")
    gray = _gray_residual(frames, residual).reshape(CLIP_FRAMES, -1)
    magnitude = np.empty((SPECTRUM_BINS, gray.shape[1]), np.float32)
    for start in range(0, gray.shape[1], _DFT_PIXELS):
        pixels = np.s_[:, start : start + _DFT_PIXELS]
        waves = _DFT @ gray[pixels].astype(np.float32, copy=False)
        waves *= waves  # not cv2.magnitude, whose last bit depends on where the array lies in memory
        np.sqrt(waves[:SPECTRUM_BINS] + waves[SPECTRUM_BINS:], out=magnitude[pixels])
    # OpenCV's conversion to float16 is ten times as fast as NumPy's.
    return cv2.add(magnitude, np.zeros(4), dtype=cv2.CV_16F).reshape(SPECTRUM_BINS, *frames.shape[1:3])


def _gray_residual(frames: np.ndarray, residual: Residual) -> np.ndarray:
    _, height, width, _ = frames.shape
    gray = np.empty(frames.shape[:3], np.uint8 if residual == "wrapped" else np.float32)
    edge = MEDIAN_SIZE // 2
    # OpenCV's median is slow at the ends of each row, so frames go side by side, each with its own border.
    strip = np.empty((height, _MEDIAN_FRAMES, width + 2 * edge, 3), np.uint8)
    image = strip.reshape(height, -1, 3)
    for start in range(0, CLIP_FRAMES, _MEDIAN_FRAMES):
        for place, frame in enumerate(frames[start : start + _MEDIAN_FRAMES]):
            cv2.copyMakeBorder(frame, 0, 0, edge, edge, cv2.BORDER_REPLICATE, dst=strip[:, place])
        median = cv2.medianBlur(image, MEDIAN_SIZE)
        difference = np.subtract(image, median, dtype=gray.dtype)
        row = cv2.cvtColor(difference, cv2.COLOR_RGB2GRAY).reshape(strip.shape[:3])
        gray[start : start + _MEDIAN_FRAMES] = row[:, :, edge:-edge].swapaxes(0, 1)
    return gray
