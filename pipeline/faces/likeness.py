"""Whether a face in one frame is the face of a nearby frame, whatever the light, and where it has gone."""

import cv2
import numpy as np

from dfpipe.pipeline.video.window import Window

# The features of two of the samples' people correlated under 0.67 in 998 pairs of 1,000, and one face's in
# two consecutive frames over 0.78 in 99 of 100.
SAME_FACE = 0.7
_SURELY_SAME_FACE = 0.78  # where many pairs get the chance
MARGIN = 1.5  # a patch's side over its face's
FLASH_FRAMES = 6  # a face that is back within these never left
_UNCHANGED_FACE = 0.8  # one this alike has kept its pose, so its landmarks have moved together
_SIDE, _INNER = 36, np.s_[8:28, 8:28]


def features(window: Window, box: np.ndarray, index: int) -> np.ndarray:
    """A small picture of the face and its surroundings, less the slow changes that light makes."""
    x, y, side = window.square(box)
    size = _patch_size(side)
    patch = cv2.getRectSubPix(window.sketches[index].pixels, (size, size), (x, y), patchType=cv2.CV_32F)
    small = cv2.resize(
        patch, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA if size > _SIDE else cv2.INTER_LINEAR
    )
    return small - cv2.GaussianBlur(small, (0, 0), 2.5)


def likeness(first: np.ndarray, second: np.ndarray, *, shifts: bool = True) -> float:
    """The correlation of two faces' `features`, at the best shift. A blank is like nothing."""
    return float(_correlations(first, second, shifts=shifts).max())


def match_face(
    window: Window, face: np.ndarray, seen: int, expected: np.ndarray, index: int
) -> np.ndarray | None:
    """The face of frame `seen`, moved to where its features are near the `expected` box of frame `index`.

    None where only a detector can tell: the face has changed, is not there, or is too small in a sketch.
    """
    size = _patch_size(window.square(face)[2])
    if size < _SIDE * 2 / 3:
        return None
    moved = face.reshape(7, 2) + (expected[:2] + expected[2:4] - face[:2] - face[2:4]) / 2
    scores = _correlations(features(window, face, seen), features(window, moved.ravel(), index))
    _, best, _, (x, y) = cv2.minMaxLoc(scores)
    if best < _UNCHANGED_FACE or min(x, y) == 0 or max(x, y) == len(scores) - 1:
        return None
    across, down = _peak(scores[y], x), _peak(scores[:, x], y)
    return (moved + size / _SIDE * window.step_in_frame(across, down)).ravel()


def is_same_face(window: Window, box: np.ndarray, index: int, earlier: np.ndarray) -> bool:
    """Whether the face in that box has those `features`, though a detector's boxes differ in size."""
    centre = np.tile((box[:2] + box[2:4]) / 2, 2)
    boxes = (centre + zoom * (box[:4] - centre) for zoom in (1, 0.88, 1.14))
    return any(likeness(earlier, features(window, it, index)) >= _SURELY_SAME_FACE for it in boxes)


def _patch_size(side: float) -> int:
    return max(round(MARGIN * side), 16)


def _correlations(first: np.ndarray, second: np.ndarray, *, shifts: bool = True) -> np.ndarray:
    """By shift."""
    if min(cv2.meanStdDev(it[_INNER])[1].item() for it in (first, second)) < 0.3:
        return np.zeros((1, 1))
    return cv2.matchTemplate(second if shifts else second[_INNER], first[_INNER], cv2.TM_CCOEFF_NORMED)


def _peak(scores: np.ndarray, place: int) -> float:
    """The top of the parabola through the best score and its neighbours, counted from the middle."""
    before, best, after = scores[place - 1 : place + 2].tolist()
    return place - len(scores) // 2 + (after - before) / max(4 * best - 2 * before - 2 * after, 1e-9)
