"""One face through time: where it was seen, where it is expected, and when to look for it again."""

from collections import deque
from dataclasses import dataclass
from functools import cache

import numpy as np
from filterpy.kalman import KalmanFilter

from dfpipe.records import CLIP_FRAMES

STILL_STRIDE = CLIP_FRAMES // 2
MAX_STRIDE = 8  # frames between two looks at a face that moves slowly
MIN_STRIDE = 2
# A face that is back within this many frames of a miss never left. SORT's own limit of 1 would ruin clips.
BRIDGE_FRAMES = 8
# One that is back within this many keeps its number, though no clip spans its absence.
_MEMORY_FRAMES = 32
_CROWDED_MEMORY_FRAMES = 96  # passing behind another face takes longer
_STEP_WIDTHS = 0.2  # how far a face may move between two looks
LOSSES = "losses of the face"


@dataclass
class Stretch:
    """Consecutive frames in which a track's face was followed: a clip's worth, or fewer before a break."""

    track: "Track"
    start: int
    end: int  # its last frame
    detections: dict[int, np.ndarray]  # by frame; the nearest ones outside it too
    cause: str | None = None  # what cut it short, unless the video's end did
    is_whole: bool = False  # it is the track's next clip, which is yet to be followed by another

    def faces(self) -> np.ndarray:
        return _interpolate(self.detections, np.arange(self.start, self.end + 1))


class Track:
    def __init__(self, number: int, index: int, face: np.ndarray, turns: int) -> None:
        self.number = number
        self.detections = {index: face}  # by frame
        self.turns = turns  # how it lies, as in `quarter_turns`
        self.start = index  # of its next clip
        self.last_seen = index
        self.detected = index, face  # the last sighting that was the detector's, and no match
        self.missed_since: int | None = None
        self.covered = False  # by another face, since it was last seen
        # The last of its frames that has been cut out, and how it looked in a few.
        self.last_cut: int | None = None
        self.features: deque[np.ndarray] = deque(maxlen=4)
        self.remainders: list[Stretch] = []  # what breaks have left of its clips, until that is taken
        self._crowded = False
        self.due = index + MIN_STRIDE  # its speed is not known yet
        # The state is centre x and y, area, aspect, and the velocities of the first three.
        self._filter = kalman = KalmanFilter(dim_x=7, dim_z=4)
        kalman.H = np.eye(4, 7)
        kalman.R = np.diag([1.0, 1, 10, 10])
        kalman.P = np.diag([10, 10, 10, 10, 1e4, 1e4, 1e4])
        kalman.x = np.concatenate([_measure(face), np.zeros(3)])

    @property
    def end(self) -> int:
        """The last frame of its next clip."""
        return self.start + CLIP_FRAMES - 1

    @property
    def face(self) -> np.ndarray:
        """As it was last seen."""
        return self.detections[self.last_seen]

    def box(self, index: int) -> np.ndarray:
        """Where it was in that frame, or is expected."""
        if index <= self.last_seen:
            return _interpolate(self.detections, np.array([index]))[0, :4]
        # The filter lags behind a face that turns back, but is not misled by one that is half hidden.
        x, y, area, aspect = (self._filter.x[:4] if self._crowded else _measure(self.face)).tolist()
        across, down, growth = ((index - self.last_seen) * self._filter.x[4:]).tolist()
        x, y, area = x + across, y + down, max(area + growth, area / 2)
        width, height = (area * aspect) ** 0.5, (area / aspect) ** 0.5
        return np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])

    def may_be_matched(self, index: int) -> bool:
        """Whether a match of its features may stand in for the detector. A still needs its own landmarks."""
        since = index - self.detected[0]
        return (
            self.missed_since is None
            and not self._crowded
            and since <= (index - self.start + 1) % STILL_STRIDE
        )

    def see(self, index: int, face: np.ndarray, *, crowded: bool, is_match: bool = False) -> None:
        """`crowded` says that another face is close enough to be mistaken for it."""
        if self._filter.x[2] + (index - self.last_seen) * self._filter.x[6] <= 0:
            self._filter.x[6] = 0
        motion, noise = _motion_model(index - self.last_seen)
        self._filter.predict(F=motion, Q=noise)
        self._filter.update(measured := _measure(face))
        moved = np.abs(measured - _measure(self.face))[:2].max()
        step = _STEP_WIDTHS * (face[2] - face[0]) * (index - self.last_seen) / max(moved, 1e-3)
        stride = MIN_STRIDE if crowded else int(min(max(step, MIN_STRIDE), MAX_STRIDE))
        if not self.is_unbroken(index):
            self.break_off(LOSSES)
            self.detections, self.start = {}, index
        self.detections[index], self._crowded = face, crowded
        self.detected = self.detected if is_match else (index, face)
        self.last_seen, self.missed_since, self.covered = index, None, False
        # Looks fall evenly up to the clip's middle and last frames, where its stills are made.
        self.due = index + 1 + (self.end - index - 1) % STILL_STRIDE % stride

    def retrace(self, index: int) -> bool:
        """Asks for a look halfway back, where the face cannot have strayed as far. False if none is left."""
        if self.missed_since is not None or index - self.last_seen == 1:
            return False
        self.due = (self.last_seen + index) // 2
        return True

    def miss(self, index: int, *, covered: bool) -> None:
        if self.missed_since is None:
            self.missed_since = index
        self.covered |= covered
        self._crowded |= covered
        self.due = index + (MIN_STRIDE if self.is_unbroken(index + MIN_STRIDE) else 2 * MIN_STRIDE)

    def is_unbroken(self, index: int) -> bool:
        """Whether a sighting in that frame would continue its next clip."""
        return self.missed_since is None or (index - self.missed_since <= BRIDGE_FRAMES and not self.covered)

    def is_forgotten(self, index: int) -> bool:
        return index - self.last_seen > (_CROWDED_MEMORY_FRAMES if self._crowded else _MEMORY_FRAMES)

    def break_off(self, cause: str | None) -> None:
        """Gives up the clip that it had begun."""
        if self.start <= self.last_seen:
            self.remainders.append(Stretch(self, self.start, self.last_seen, self.detections, cause))
        self.start, self.covered = max(self.start, self.last_seen + 1), True

    def begin_clip(self, start: int) -> None:
        keep_from = max((index for index in self.detections if index <= start), default=start)
        self.detections = {index: face for index, face in self.detections.items() if index >= keep_from}
        self.start = start
        self.due = min(self.due, max(self.end, self.last_seen + 1))


@cache
def _motion_model(num_frames: int) -> tuple[np.ndarray, np.ndarray]:
    """The filter's F and Q for that many frames at once."""
    steps = [np.eye(7) + count * np.eye(7, k=4) for count in range(num_frames + 1)]
    noise = np.diag([1, 1, 1, 1, 0.01, 0.01, 1e-4])
    return steps[-1], sum((step @ noise @ step.T for step in steps[:-1]), np.zeros((7, 7)))


def _interpolate(detections: dict[int, np.ndarray], indices: np.ndarray) -> np.ndarray:
    """The face in each of those frames."""
    seen = sorted(detections)
    faces, places = (
        np.array([detections[index] for index in seen]),
        np.interp(indices, seen, range(len(seen))),
    )
    before = places.astype(int)
    after = np.minimum(before + 1, len(seen) - 1)
    return faces[before] + (places - before)[:, None] * (faces[after] - faces[before])


def _measure(face: np.ndarray) -> np.ndarray:
    left, top, right, bottom = face[:4].tolist()
    width, height = right - left, bottom - top
    return np.array([(left + right) / 2, (top + bottom) / 2, width * height, width / height])
