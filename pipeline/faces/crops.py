"""Cuts out faces. A clip has one transform for all its frames, so that the crop adds no motion of its own."""

import cv2
import numpy as np

from dfpipe.pipeline.faces.detectors import TURNS, quarter_turns
from dfpipe.pipeline.video.frame import Frame, Warp
from dfpipe.records import CROP_SIZE, STILL_SIZE, Crop

# FTCN's and PwTF's eyes, nose and mouth corners, as x and y in the crop.
TEMPLATE = np.array(
    [[75.1012, 75.0568], [147.9216, 73.7958], [111.6273, 119.8755], [79.3594, 152.8637], [146.3935, 151.7016]]
)
# The same points in a still, where GenD and DeepfakeBench have them.
STILL_TEMPLATE = STILL_SIZE * np.array(
    [[0.376923, 0.469231], [0.623077, 0.469231], [0.5, 0.607692], [0.4, 0.746154], [0.6, 0.746154]]
)
_BOX_MARGIN = 1.1  # faces are seen on only some frames, and may stray between them


def clip_transform(faces: np.ndarray, crop: Crop) -> np.ndarray:
    """2 x 3, from frame to crop, for a face given in each frame of the clip."""
    if crop == "box":
        low, high = faces[:, :2].min(axis=0), faces[:, 2:4].max(axis=0)
        side = _BOX_MARGIN * (high - low).max()
        turn = TURNS[quarter_turns(faces.mean(axis=0))]
        return CROP_SIZE / side * np.column_stack([turn, (side - turn @ (low + high)) / 2])
    # Least squares from the template to the landmarks, then inverted: the other way is 1.8 % smaller.
    return cv2.invertAffineTransform(_similarity(TEMPLATE, faces[:, 4:].mean(axis=0)))


def still_transform(face: np.ndarray) -> np.ndarray:
    """2 x 3, from frame to still."""
    return _similarity(face[4:], STILL_TEMPLATE)


def _similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The least-squares fit of five points to five. With complex numbers, it is a product and a sum."""
    before, after = (points.reshape(5, 2) @ [1, 1j] for points in (source, target))
    centred = before - before.mean()
    turn = np.vdot(centred, after) / np.vdot(centred, centred)
    shift = after.mean() - turn * before.mean()
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def cut_still(frame: Frame, transform: np.ndarray) -> np.ndarray:
    """A large face is warped near its own scale and then shrunk, since one bilinear warp would alias."""
    side = max(round(STILL_SIZE / np.hypot(*transform[0, :2])), STILL_SIZE)
    if STILL_SIZE < side < 2.4 * STILL_SIZE:  # OpenCV halves a picture ten times as fast as it shrinks one
        side = 2 * STILL_SIZE
    zoom = side / STILL_SIZE
    enlarged = zoom * transform + [0, 0, (zoom - 1) / 2]  # resizing keeps the edges, not the pixels' centres
    image = Warp(frame, enlarged, (side, side))(frame)
    return cv2.resize(image, (STILL_SIZE, STILL_SIZE), interpolation=cv2.INTER_AREA)


def cut_crops(frames: list[Frame], transform: np.ndarray) -> np.ndarray:
    crops = np.empty((len(frames), CROP_SIZE, CROP_SIZE, 3), np.uint8)
    sample = Warp(frames[0], transform, (CROP_SIZE, CROP_SIZE))
    for frame, crop in zip(frames, crops, strict=True):
        sample(frame, crop)
    return crops


def measure_motion(crops: np.ndarray) -> np.ndarray:
    """The mean change in gray level from each crop to the next, at a quarter of their size."""
    small = cv2.resize(crops.reshape(-1, CROP_SIZE, 3), None, fx=0.25, fy=0.25)
    gray = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).reshape(len(crops), -1)
    return cv2.absdiff(gray[1:], gray[:-1]).mean(axis=1)
