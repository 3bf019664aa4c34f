"""A frame as the decoder left it. Only the pixels that are asked for are turned, stretched and made RGB."""

import math
from dataclasses import dataclass

import av
import cv2
import numpy as np

from dfpipe.errors import VideoError
from dfpipe.pipeline.video.colour import Colours

MAX_PIXELS = 8192 * 4352
# Past this many frame pixels for each one asked for, it is cheaper to sample first and convert after.
_SPARSE = 9


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise VideoError("frames are larger than the limit of 8192 x 4352 pixels")


@dataclass(slots=True)
class DecodedFrame:
    frame: av.VideoFrame
    index: int  # among all of the video's frames, the damaged ones too
    seconds: float


@dataclass(frozen=True)
class Geometry:
    """The frame as a player shows it: upright, with square pixels."""

    width: int
    height: int
    to_stored: np.ndarray  # 3 x 3, between pixel centres

    @classmethod
    def of(
        cls, width: int, height: int, *, pixel_aspect: float = 1, turn: np.ndarray | None = None
    ) -> "Geometry":
        """`turn` is the 2 x 2 rotation or mirror that the display applies."""
        stretch = np.diag([pixel_aspect if abs(pixel_aspect - 1) > 0.01 else 1, 1])
        linear = stretch if turn is None else turn @ stretch
        size = np.rint(np.abs(linear) @ [width, height])
        shift = (size - 1) / 2 - linear @ [(width - 1) / 2, (height - 1) / 2]
        return cls(int(size[0]), int(size[1]), np.linalg.inv(_square(np.column_stack([linear, shift]))))

    def through(self, transform: np.ndarray) -> np.ndarray:
        """3 x 3, to the stored frame from a picture that `transform` makes of the upright one."""
        return self.to_stored @ _square(cv2.invertAffineTransform(transform))


@dataclass(slots=True)
class Frame:
    index: int
    seconds: float
    planes: list[np.ndarray]  # uint8; the second and third may be smaller than the first
    colours: Colours
    geometry: Geometry
    shot_cause: str | None = None  # why nothing can continue from the frame before, where that is so
    is_cut: bool = False  # the picture changes at once, though a face in it may carry on

    def preview(self, transform: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Like a Warp's picture to within rounding, at a cost that does not grow with the region."""
        return _sample_then_convert(self, self.geometry.through(transform), size)

    def rgb(self) -> np.ndarray:
        return Warp(self, np.eye(2, 3), (self.geometry.width, self.geometry.height))(self)


class Warp:
    """One bilinear warp with a black border, from the upright frame, for any frame of one shot."""

    def __init__(self, like: Frame, transform: np.ndarray, size: tuple[int, int]) -> None:
        self._size = size
        self._to_stored = like.geometry.through(transform)
        corners = self._to_stored[:2] @ [[0, size[0], 0, size[0]], [0, 0, size[1], size[1]], [1, 1, 1, 1]]
        # The region is of whole chroma samples, and is never empty.
        height, width = like.planes[0].shape
        (left, top), (right, bottom) = corners.min(1).tolist(), corners.max(1).tolist()
        self._left, self._right = _whole_samples(left, right, width)
        self._top, self._bottom = _whole_samples(top, bottom, height)
        self._sparse = abs(cv2.determinant(self._to_stored)) > _SPARSE
        self._to_region = self._to_stored[:2] - [[0, 0, self._left], [0, 0, self._top]]

    def __call__(self, frame: Frame, out: np.ndarray | None = None) -> np.ndarray:
        if self._sparse:
            return cv2.copyTo(_sample_then_convert(frame, self._to_stored, self._size), None, out)  # type: ignore[call-overload]
        region = frame.colours.to_rgb([self._region(plane, frame) for plane in frame.planes])
        return cv2.warpAffine(
            region, self._to_region, self._size, out, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )

    def _region(self, plane: np.ndarray, frame: Frame) -> np.ndarray:
        down, across = _subsampling(plane, frame)
        part = plane[
            self._top // down : math.ceil(self._bottom / down),
            self._left // across : math.ceil(self._right / across),
        ]
        if down * across > 1:  # chroma samples are repeated, as FFmpeg and OpenCV repeat them
            # Merging a plane with itself doubles its width several times as fast as resizing does.
            part = cv2.merge([part.copy()] * across).reshape(len(part), -1).repeat(down, axis=0)
        return part[: self._bottom - self._top, : self._right - self._left]


def _whole_samples(low: float, high: float, limit: int) -> tuple[int, int]:
    start = int(min(max(low - 1, 0), limit - 1)) & -4
    return start, min(max(int(high + 6) & -4, start + 4), limit)


def _sample_then_convert(frame: Frame, to_stored: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    sampled = []
    for plane, black in zip(frame.planes, frame.colours.black, strict=True):
        down, across = _subsampling(plane, frame)
        to_plane = [[1 / across, 0, 0.5 / across - 0.5], [0, 1 / down, 0.5 / down - 0.5]] @ to_stored
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        sampled.append(cv2.warpAffine(plane, to_plane, size, flags=flags, borderValue=(black,)))
    return frame.colours.to_rgb(sampled)


def _subsampling(plane: np.ndarray, frame: Frame) -> tuple[int, int]:
    height, width = frame.planes[0].shape
    return round(height / plane.shape[0]), round(width / plane.shape[1])


def _square(transform: np.ndarray) -> np.ndarray:
    return np.array([*transform.tolist(), [0, 0, 1]])
