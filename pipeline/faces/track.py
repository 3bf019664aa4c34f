"""One face's path: SORT's Kalman filter (Bewley et al., 2016), and the sightings since its last clip."""

import numpy as np
from filterpy.kalman import KalmanFilter

from pipeline.settings import CLIP_FRAMES

MAX_STRIDE = 8  # frames between two looks at a face that moves slowly
MIN_STRIDE = 2
# A face that is back within this many frames of a miss never left. SORT's own limit of 1 would ruin clips.
BRIDGE_FRAMES = 8
# One that is back within this many keeps its number, though no clip spans its absence.
_MEMORY_FRAMES = 32
_CROWDED_MEMORY_FRAMES = 96  # passing behind another face takes longer
_STEP_WIDTHS = 0.2  # how far a face may move between two looks


class Track:
    def __init__(self, number: int, index: int, face: np.ndarray) -> None:
        self.number = number
        self.sightings = {index: face}  # by frame
        self.start = index  # of its next clip
        self.last_seen = index
        self.missed_since: int | None = None
        self.covered = False  # by another face, since it was last seen
        self._crowded = False
        self.due = index + MIN_STRIDE  # its speed is not known yet
        # The state is centre x and y, area, aspect, and the velocities of the first three.
        self._filter = kalman = KalmanFilter(dim_x=7, dim_z=4)
        kalman.F = np.eye(7) + np.eye(7, k=4)
        kalman.H = np.eye(4, 7)
        kalman.R = np.diag([1.0, 1, 10, 10])
        kalman.P = np.diag([10, 10, 10, 10, 1e4, 1e4, 1e4])
        kalman.Q = np.diag([1, 1, 1, 1, 0.01, 0.01, 1e-4])
        kalman.x = np.concatenate([_measure(face), np.zeros(3)])

    @property
    def end(self) -> int:
        """The last frame of its next clip."""
        return self.start + CLIP_FRAMES - 1

    @property
    def face(self) -> np.ndarray:
        """As it was last seen."""
        return self.sightings[self.last_seen]

    def box(self, index: int) -> np.ndarray:
        """Where it was in that frame, or is expected."""
        if index <= self.last_seen:
            return self.faces(np.array([index]))[0, :4]
        # The filter lags behind a face that turns back, but is not misled by one that is half hidden.
        x, y, area, aspect = (self._filter.x[:4] if self._crowded else _measure(self.face)).tolist()
        across, down, growth = ((index - self.last_seen) * self._filter.x[4:]).tolist()
        x, y, area = x + across, y + down, max(area + growth, area / 2)
        width, height = (area * aspect) ** 0.5, (area / aspect) ** 0.5
        return np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])

    def see(self, index: int, face: np.ndarray, *, crowded: bool) -> None:
        """`crowded` says that another face is close enough to be mistaken for it."""
        for _ in range(index - self.last_seen):
            if self._filter.x[2] + self._filter.x[6] <= 0:
                self._filter.x[6] = 0
            self._filter.predict()
        self._filter.update(_measure(face))
        moved = np.abs(_measure(face) - _measure(self.face))[:2].max()
        step = _STEP_WIDTHS * (face[2] - face[0]) * (index - self.last_seen) / max(moved, 1e-3)
        stride = MIN_STRIDE if crowded else int(min(max(step, MIN_STRIDE), MAX_STRIDE))
        if not self.is_unbroken(index):
            self.sightings, self.start = {}, index
        self.sightings[index], self._crowded = face, crowded
        self.last_seen, self.missed_since, self.covered = index, None, False
        # Looks fall evenly up to the clip's last frame, where the face must be seen.
        self.due = index + 1 + (self.end - index - 1) % CLIP_FRAMES % stride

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

    def faces(self, indices: np.ndarray) -> np.ndarray:
        """Its face in each of those frames, interpolated between sightings."""
        seen = sorted(self.sightings)
        columns = np.array([self.sightings[index] for index in seen]).T
        return np.column_stack([np.interp(indices, seen, column) for column in columns])

    def begin_clip(self, start: int) -> None:
        keep_from = max((index for index in self.sightings if index <= start), default=start)
        self.sightings = {index: face for index, face in self.sightings.items() if index >= keep_from}
        self.start = start
        self.due = min(self.due, max(self.end, self.last_seen + 1))


def _measure(face: np.ndarray) -> np.ndarray:
    left, top, right, bottom = face[:4]
    width, height = right - left, bottom - top
    return np.array([(left + right) / 2, (top + bottom) / 2, width * height, width / height])
