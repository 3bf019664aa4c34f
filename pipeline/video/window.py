"""A shot's frames one by one, with a rough view of those before and a look at those to come."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dfpipe.pipeline.video.frame import Frame

_HISTORY_FRAMES = 112  # a clip that was given up a while ago, and a long dissolve before it
_BLACK_LEVEL = 20


@dataclass(slots=True)
class Sketch:
    """Every few pixels of a frame's first plane, as it is stored."""

    pixels: np.ndarray
    seconds: float
    is_cut: bool


class Window:
    """Iterate it for the frames of the shot that starts with `first`. The rest come from `frames`."""

    def __init__(self, first: Frame, frames: Iterator[Frame]) -> None:
        self._frames, self._is_over = frames, False
        self._ahead: deque[Frame] = deque()
        longest = max(first.planes[0].shape)
        self._stride = max(min(longest // 256, 4), longest // 640, 1)
        self._to_sketch = first.geometry.to_stored[:2] / self._stride
        self._from_sketch = np.linalg.inv(self._to_sketch[:, :2])
        self.sketches: dict[int, Sketch] = {}  # by frame
        self.following: Frame | None = None  # the next shot's first frame, once it has been met
        self._add(first)

    def __iter__(self) -> Iterator[Frame]:
        while self._ahead or self._read():
            frame = self._ahead.popleft()
            self.sketches.pop(frame.index - _HISTORY_FRAMES, None)
            yield frame

    def reach(self, first: int, last: int) -> range:
        """Those of these frames that have sketches. It reads ahead for them, and holds what it reads."""
        while last > next(reversed(self.sketches)) and self._read():
            pass
        return range(max(first, next(iter(self.sketches))), min(last, next(reversed(self.sketches))) + 1)

    def square(self, box: np.ndarray) -> tuple[float, float, float]:
        """The centre and the longer side in a sketch of a box in the upright frame."""
        left, top, right, bottom = box[:4].tolist()
        corners = self._to_sketch @ [[left, right], [top, bottom], [1, 1]]
        (left, right), (top, bottom) = corners.tolist()
        return (left + right) / 2, (top + bottom) / 2, max(abs(right - left), abs(bottom - top))

    def step_in_frame(self, across: float, down: float) -> np.ndarray:
        """A step in a sketch, as one in the upright frame."""
        return self._from_sketch @ [across, down]

    def changed(
        self, first: int, last: int, *, levels: int = 12, apart_from: Iterable[np.ndarray] = ()
    ) -> float:
        """The share of the picture that differs between two frames, less black bars and those people."""
        before, after = (self.sketches[index].pixels[::4, ::4].astype(np.int16) for index in (first, last))
        is_changed = np.abs(after - before) > levels
        for box in apart_from:
            x, y, side = (round(it / 4) for it in self.square(box))
            is_changed[max(y - side, 0) :, max(x - 3 * side // 2, 0) : max(x + 3 * side // 2 + 1, 0)] = False
        return float(is_changed.sum() / max((np.maximum(before, after) > _BLACK_LEVEL).sum(), 1))

    def _read(self) -> bool:
        frame = None if self._is_over else next(self._frames, None)
        if frame and not frame.shot_cause:
            self._add(frame)
        elif not self._is_over:
            self._is_over, self.following = True, frame
        return not self._is_over

    def _add(self, frame: Frame) -> None:
        pixels = frame.planes[0][:: self._stride, :: self._stride].copy()  # twice as fast as OpenCV's resize
        self.sketches[frame.index] = Sketch(pixels, frame.seconds, frame.is_cut)
        self._ahead.append(frame)
