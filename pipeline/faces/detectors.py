"""The two face detectors, each on one RGB image.

A face is 14 numbers: its box (left, top, right, bottom), then x and y of the eyes, nose and mouth corners.
"""

import math
import os
from functools import cache, lru_cache
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from dfpipe.pipeline.faces.model_file import find_model
from dfpipe.records import Faces

NO_FACES = np.empty((0, 14))
# The rotations that put a face upright, by its `quarter_turns`.
TURNS = np.array([[[1, 0], [0, 1]], [[0, 1], [-1, 0]], [[-1, 0], [0, -1]], [[0, -1], [1, 0]]], float)


class FaceDetector(Protocol):
    smallest_face: float  # the width in pixels down to which `candidates` finds faces
    window: int  # the side of the image that `confirm` takes, half as large again as the face

    def candidates(self, image: np.ndarray) -> np.ndarray:
        """Whatever may be a face, at any size."""

    def confirm(self, image: np.ndarray) -> np.ndarray:
        """The faces in a window around one."""

    def confidence(self, image: np.ndarray) -> float:
        """How much such a window looks like an upright face, from 0 to 1."""


@cache
def load_face_detector(faces: Faces, model: Path | None = None) -> FaceDetector:
    return Cascade() if faces == "cascade" else Scrfd(model or find_model())


class Scrfd:
    """insightface's SCRFD-500M. Its own package would bring an OpenCV that needs libGL."""

    smallest_face = 11.0
    window = 96

    def __init__(self, model: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3  # the file declares output sizes that hold only at 640 x 640
        self._session = onnxruntime.InferenceSession(model.read_bytes(), options, ["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0].name

    def candidates(self, image: np.ndarray) -> np.ndarray:
        return self.detect(image, min_score=0.15)

    def confirm(self, image: np.ndarray) -> np.ndarray:
        return self.detect(image, min_score=0.5)

    def confidence(self, image: np.ndarray) -> float:
        return max(float(scores.max()) for scores in self._run(image)[:3])

    def _run(self, image: np.ndarray) -> list[np.ndarray]:
        """The scores on three grids, then the boxes on each, then the landmarks."""
        pixels = np.array(cv2.split(image), np.float32)[None]
        pixels -= 127.5
        pixels /= 128
        return list(self._session.run(None, {self._input: pixels}))

    def detect(self, image: np.ndarray, *, min_score: float) -> np.ndarray:
        """Both sides of the image are multiples of 32."""
        outputs = self._run(image)
        scores, boxes, landmarks = (np.concatenate(outputs[first : first + 3]) for first in (0, 3, 6))
        hits = (scores[:, 0] >= min_score).nonzero()[0]
        hits = hits[(-scores[hits, 0]).argsort(kind="stable")]
        anchors = _anchors(*image.shape[:2])[hits, None]
        offsets = np.concatenate([boxes[hits], landmarks[hits]], axis=1).reshape(-1, 7, 2)
        offsets[:, 0] *= -1
        return distinct((anchors[..., :2] + anchors[..., 2:] * offsets).reshape(-1, 14))


@lru_cache(maxsize=16)
def _anchors(height: int, width: int) -> np.ndarray:
    """The x, y and stride of each of SCRFD's outputs. It has two for each cell of three grids."""
    grids = (np.mgrid[:height:stride, :width:stride, stride : stride + 1] for stride in (8, 16, 32))
    return np.vstack([grid.reshape(3, -1)[[1, 0, 2]].T for grid in grids]).repeat(2, axis=0).astype(float)


class Cascade:
    """scikit-image's bundled cascade. It finds no landmarks, so they take their usual places in the box."""

    smallest_face = 26.0
    window = 48
    _LANDMARKS = np.array([[0.31, 0.37], [0.69, 0.37], [0.5, 0.59], [0.34, 0.76], [0.66, 0.76]])

    def __init__(self) -> None:
        from skimage import data, feature

        self._cascade = feature.Cascade(data.lbp_frontal_face_cascade_filename())

    def candidates(self, image: np.ndarray) -> np.ndarray:
        return self._detect(image, 24, min(image.shape[:2]), growth=1.2, step=1.5, votes=1)

    def confirm(self, image: np.ndarray) -> np.ndarray:
        return self._detect(image, 24, 44, growth=1.08, step=1, votes=3)

    def confidence(self, image: np.ndarray) -> float:
        """The cascade has no scores, but a true face gets many more votes than a false one."""
        return float(len(self._detect(image, 24, 44, growth=1.08, step=1, votes=10)) > 0)

    def _detect(
        self, image: np.ndarray, smallest: int, largest: int, *, growth: float, step: float, votes: int
    ) -> np.ndarray:
        gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        found = self._cascade.detect_multi_scale(gray, growth, step, (smallest,) * 2, (largest,) * 2, votes)
        points = np.vstack([[0, 0], [1, 1], self._LANDMARKS])
        faces = [(points * box["width"] + [box["c"], box["r"]]).ravel() for box in found]
        return distinct(np.array(faces)) if faces else NO_FACES


def quarter_turns(face: np.ndarray) -> int:
    """How often an upright face would be turned clockwise to lie as this one does, by its landmarks."""
    _, _, _, _, eye_x, eye_y, other_x, other_y, _, _, left_x, left_y, right_x, right_y = face.tolist()
    across, up = eye_x + other_x - left_x - right_x, left_y + right_y - eye_y - other_y
    return round(math.atan2(across, up) / (math.pi / 2)) % 4


def face_width(face: np.ndarray) -> float:
    """From cheek to cheek, however it lies."""
    return float(face[3] - face[1] if quarter_turns(face) % 2 else face[2] - face[0])


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, for each box of `first` with each of `second`."""
    a, b = first[:, None, :4], second[None, :, :4]
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    shared = sides[..., 0] * sides[..., 1]
    areas = [(box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1]) for box in (a, b)]
    return shared / np.maximum(areas[0] + areas[1] - shared, 1e-9)


def distinct(faces: np.ndarray) -> np.ndarray:
    """Drops each face that mostly covers an earlier one."""
    boxes = [(left, top, right - left, bottom - top) for left, top, right, bottom in faces[:, :4].tolist()]
    return faces[list(cv2.dnn.NMSBoxes(boxes, range(len(boxes), 0, -1), 0, 0.4))]
