"""Whether a face in one frame is the face of a nearby frame, whatever the light."""

import cv2
import numpy as np

from dfpipe.pipeline.video.window import Window

# The features of two of the samples' people correlated under 0.67 in 998 pairs of 1,000, and one face's in
# two consecutive frames over 0.78 in 99 of 100.
SAME_FACE = 0.7
_SURELY_SAME_FACE = 0.78  # where many pairs get the chance
MARGIN = 1.5  # a patch's side over its face's
FLASH_FRAMES = 6  # a face that is back within these never left
_SIDE, _INNER = 36, np.s_[8:28, 8:28]


def features(window: Window, box: np.ndarray, index: int) -> np.ndarray:
    """A small picture of the face and its surroundings, less the slow changes that light makes."""
    x, y, side = window.square(box)
    size = max(round(MARGIN * side), 16)
    patch = cv2.getRectSubPix(window.sketches[index].pixels, (size, size), (x, y), patchType=cv2.CV_32F)
    small = cv2.resize(
        patch, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA if size > _SIDE else cv2.INTER_LINEAR
    )
    return small - cv2.GaussianBlur(small, (0, 0), 2.5)


def likeness(first: np.ndarray, second: np.ndarray, *, shifts: bool = True) -> float:
    """The correlation of two faces' `features`, at the best shift. A blank is like nothing."""
    if min(first[_INNER].std(), second[_INNER].std()) < 0.3:
        return 0
    return float(
        cv2.matchTemplate(second if shifts else second[_INNER], first[_INNER], cv2.TM_CCOEFF_NORMED).max()
    )


def is_same_face(window: Window, box: np.ndarray, index: int, earlier: np.ndarray) -> bool:
    """Whether the face in that box has those `features`, though a detector's boxes differ in size."""
    centre = np.tile((box[:2] + box[2:4]) / 2, 2)
    boxes = (centre + zoom * (box[:4] - centre) for zoom in (1, 0.88, 1.14))
    return any(likeness(earlier, features(window, it, index)) >= _SURELY_SAME_FACE for it in boxes)
