"""Shows a detector a frame: rarely all of it, and mostly the window around one face."""

import math

import numpy as np

from dfpipe.pipeline.faces.detectors import NO_FACES, FaceDetector, overlaps
from dfpipe.pipeline.video.frame import Frame

SURE_FACE_WIDTH = 40  # the search is scaled to find faces of this width, whatever the frame's size
MIN_FACE_WIDTH = 20
_SMALLEST_SEARCH = 256
_COARSE_SEARCH = 128
_WINDOW_FACES = 1.5  # a window's side over its face's


def search(detector: FaceDetector, frame: Frame, *, zoom: float = 1) -> np.ndarray:
    """Candidates in the whole frame."""
    longest = max(frame.geometry.width, frame.geometry.height)
    side = zoom * max(longest * detector.smallest_face / SURE_FACE_WIDTH, _SMALLEST_SEARCH)
    # Detectors miss a face that fills a large image, so a large search has a small one beside it.
    sides = [side, _COARSE_SEARCH] if side > 3 * _COARSE_SEARCH else [side]
    return np.vstack([_candidates(detector, frame, side / longest) for side in sides])


def coarse_search(detector: FaceDetector, frame: Frame) -> np.ndarray:
    """Candidates in the whole frame, at a cost that does not grow with it. Small faces may be missed."""
    return _candidates(detector, frame, _SMALLEST_SEARCH / max(frame.geometry.width, frame.geometry.height))


def _candidates(detector: FaceDetector, frame: Frame, scale: float) -> np.ndarray:
    width, height = (
        32 * math.ceil(side * scale / 32) for side in (frame.geometry.width, frame.geometry.height)
    )
    return detector.candidates(frame.preview(scale * np.eye(2, 3), (width, height))) / scale


def detect_near(detector: FaceDetector, frame: Frame, box: np.ndarray) -> np.ndarray:
    """The faces on or beside `box`, the one most like it first."""
    side = _WINDOW_FACES * max(box[2] - box[0], box[3] - box[1], MIN_FACE_WIDTH)
    scale, corner = detector.window / side, (box[:2] + box[2:4] - side) / 2
    transform = scale * np.column_stack([np.eye(2), -corner])
    faces = detector.confirm(frame.preview(transform, (detector.window, detector.window)))
    if not len(faces):
        return NO_FACES
    faces = faces / scale + np.tile(corner, 7)
    overlap = overlaps(box[None], faces)[0]
    usable = (overlap > 0.1) & (faces[:, 2] - faces[:, 0] >= MIN_FACE_WIDTH)
    return faces[usable][np.argsort(-overlap[usable])]
