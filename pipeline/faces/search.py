"""Shows a detector a frame: rarely all of it, and mostly the window around one face."""

import math

import cv2
import numpy as np

from dfpipe.pipeline.faces.detectors import NO_FACES, TURNS, FaceDetector, overlaps
from dfpipe.pipeline.video.frame import Frame

SURE_FACE_WIDTH = 40  # the search is scaled to find faces of this width, whatever the frame's size
MIN_FACE_WIDTH = 20
_SMALLEST_SEARCH = 256
_COARSE_SEARCH = 128
_HASTY_FACES = 11.5  # a hasty search finds faces of which this many would span the frame
_WINDOW_FACES = 1.5  # a window's side over its face's
_SURE_CONFIDENCE = 0.8  # a face that scores less is tried on its side and upside down
# It is taken to lie so where it then scores this much, and this much more than upright.
_TURNED_CONFIDENCE = 0.68
_TURNED_LEAD = 0.03


def search(detector: FaceDetector, frame: Frame, *, zoom: float = 1, turns: int = 0) -> np.ndarray:
    """Candidates in the whole frame. `turns` is how they are expected to lie, as in `quarter_turns`."""
    longest = max(frame.geometry.width, frame.geometry.height)
    side = zoom * max(longest * detector.smallest_face / SURE_FACE_WIDTH, _SMALLEST_SEARCH)
    # Detectors miss a face that fills a large image, so a large search has a small one beside it.
    sides = [side, _COARSE_SEARCH] if side > 3 * _COARSE_SEARCH else [side]
    return np.vstack([_candidates(detector, frame, side / longest, turns) for side in sides])


def coarse_search(
    detector: FaceDetector, frame: Frame, *, turns: int = 0, is_hasty: bool = False
) -> np.ndarray:
    """Candidates in the whole frame, at a cost that does not grow with it. Small faces may be missed."""
    side = min(_HASTY_FACES * detector.smallest_face, _SMALLEST_SEARCH) if is_hasty else _SMALLEST_SEARCH
    return _candidates(detector, frame, side / max(frame.geometry.width, frame.geometry.height), turns)


def _candidates(detector: FaceDetector, frame: Frame, scale: float, turns: int) -> np.ndarray:
    extent = scale * TURNS[turns] @ [frame.geometry.width, frame.geometry.height]
    width, height = (32 * math.ceil(abs(side) / 32) for side in extent)
    transform = np.column_stack([scale * TURNS[turns], np.maximum(-extent, 0)])
    return _in_frame(detector.candidates(frame.preview(transform, (width, height))), transform)


def detect_near(detector: FaceDetector, frame: Frame, box: np.ndarray, turns: int) -> np.ndarray:
    """The faces on or beside `box` that lie that way, the one most like it first."""
    image, transform = _window(detector, frame, box, turns)
    if not len(faces := _in_frame(detector.confirm(image), transform)):
        return NO_FACES
    overlap = overlaps(box[None], faces)[0]
    usable = (overlap > 0.1) & (faces[:, 2 + turns % 2] - faces[:, turns % 2] >= MIN_FACE_WIDTH)
    return faces[usable][np.argsort(-overlap[usable])]


def confirm_face(
    detector: FaceDetector, frame: Frame, candidate: np.ndarray, turns: int
) -> tuple[np.ndarray, int] | None:
    """The face that a candidate is, and how it lies. A detector also fires on one upside down, but less."""
    if not len(faces := detect_near(detector, frame, candidate, turns)):
        return None
    confidences = {turns: detector.confidence(_window(detector, frame, faces[0], turns)[0])}
    if turns or confidences[0] < _SURE_CONFIDENCE:
        for other in {0, 1, 2, 3} - {turns}:
            confidences[other] = detector.confidence(_window(detector, frame, faces[0], other)[0])
        best = max(confidences, key=confidences.__getitem__)
        is_turned = confidences[best] >= max(_TURNED_CONFIDENCE, confidences[0] + _TURNED_LEAD)
        turns = best if is_turned else 0
    # The second look is centred and scaled on the face, as all later ones will be.
    faces = detect_near(detector, frame, faces[0], turns)
    return (faces[0], turns) if len(faces) else None


def _window(
    detector: FaceDetector, frame: Frame, box: np.ndarray, turns: int
) -> tuple[np.ndarray, np.ndarray]:
    """The picture around a box, and the transform to it."""
    side = _WINDOW_FACES * max(box[2] - box[0], box[3] - box[1], MIN_FACE_WIDTH)
    shift = (side - TURNS[turns] @ (box[:2] + box[2:4])) / 2
    transform = detector.window / side * np.column_stack([TURNS[turns], shift])
    return frame.preview(transform, (detector.window, detector.window)), transform


def _in_frame(faces: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Faces that were found through that transform, where they are in the frame."""
    back = cv2.invertAffineTransform(transform)
    points = faces.reshape(-1, 7, 2) @ back[:, :2].T + back[:, 2]
    points[:, :2].sort(axis=1)
    return points.reshape(-1, 14)
