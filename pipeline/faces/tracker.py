"""Follows the faces of one shot with SORT (Bewley et al., 2016), running the detector as seldom as it can."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from filterpy.kalman import KalmanFilter
from scipy.optimize import linear_sum_assignment

from dfpipe.errors import VideoError
from dfpipe.pipeline.faces.breaks import CUTS, is_cut_off
from dfpipe.pipeline.faces.detectors import FaceDetector, distinct, overlaps
from dfpipe.pipeline.faces.search import coarse_search, confirm_face, detect_near, search
from dfpipe.pipeline.video.frame import Frame
from dfpipe.pipeline.video.window import Window
from dfpipe.pipeline.workers import heartbeat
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
MAX_FACES = 100
MIN_OVERLAP = 0.3
_SURE_OVERLAP = 0.6  # a face that fits its expected box less well took a path that is worth a closer look
_BACK_STRIDE = 4
_EMPTY_ZOOM = 1.6  # with no face to crop, there is time for a closer search
_EMPTY_STRIDE = 8  # and for quick ones in between, which meet a face that stays only briefly
_NEWCOMER_SHARE = 0.005  # of the picture: what the smallest face that a quick search finds would change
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

    def see(self, index: int, face: np.ndarray, *, crowded: bool) -> None:
        """`crowded` says that another face is close enough to be mistaken for it."""
        if self._filter.x[2] + (index - self.last_seen) * self._filter.x[6] <= 0:
            self._filter.x[6] = 0
        motion, noise = _motion_model(index - self.last_seen)
        self._filter.predict(F=motion, Q=noise)
        self._filter.update(_measure(face))
        moved = np.abs(_measure(face) - _measure(self.face))[:2].max()
        step = _STEP_WIDTHS * (face[2] - face[0]) * (index - self.last_seen) / max(moved, 1e-3)
        stride = MIN_STRIDE if crowded else int(min(max(step, MIN_STRIDE), MAX_STRIDE))
        if not self.is_unbroken(index):
            self.break_off(LOSSES)
            self.detections, self.start = {}, index
        self.detections[index], self._crowded = face, crowded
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
    left, top, right, bottom = face[:4]
    width, height = right - left, bottom - top
    return np.array([(left + right) / 2, (top + bottom) / 2, width * height, width / height])


class Tracker:
    def __init__(self, detector: FaceDetector, numbers: Iterator[int], window: Window) -> None:
        self._detector, self._numbers, self._window = detector, numbers, window
        self._next_search = 0
        self._turns = 0  # how the last new face lay
        self._has_searched = False
        self._forgotten: list[Track] = []
        self.frames: dict[int, Frame] = {}
        self.tracks: list[Track] = []

    def advance(self, frame: Frame) -> None:
        index = frame.index
        self.frames[index] = frame
        oldest = min([index - CLIP_FRAMES + 1, *(t.start for t in self.tracks if t.is_unbroken(index))])
        while (first := next(iter(self.frames))) < oldest:
            del self.frames[first]
        if frame.is_cut:
            self._forget([track for track in self.tracks if not self._survives_cut(track, index)], CUTS)
        while (due := min((track.due for track in self.tracks), default=index + 1)) <= index:
            self._follow(self.frames[due])
        if frame.shot_cause:
            self._next_search = index + CLIP_FRAMES - 1
            self._glance(frame)
        elif index >= self._next_search:  # a face that stays for a clip meets one, which traces it back
            self._next_search = index + CLIP_FRAMES
            self._search(frame)
        elif any(track.missed_since == index - BRIDGE_FRAMES for track in self.tracks):
            self._look(frame, self._turns)  # the last chance to save its clip
        elif frame.is_cut or self._may_have_newcomer(index):
            self._glance(frame, is_hasty=bool(self._visible()) and not frame.is_cut)
        for track in self.tracks:  # a lost face's frames are about to go
            if track.start <= index - CLIP_FRAMES + 1 and not track.is_unbroken(index + 1):
                track.break_off(LOSSES)

    def finish(self, cause: str | None) -> None:
        """Ends the shot. One too short to have been searched, such as a picture, is searched now."""
        if not self._has_searched:
            self._search(self.frames[max(self.frames)])
        self._forget(self.tracks, cause)

    def stretches(self) -> Iterator[Stretch]:
        """Those that have ended. Take them after each frame, and begin the next clip of each whole one."""
        forgotten, self._forgotten = self._forgotten, []
        for track in (*forgotten, *self.tracks):
            while track.remainders:
                yield track.remainders.pop(0)
            while track.last_seen >= track.end:
                yield Stretch(track, track.start, track.end, track.detections, is_whole=True)

    def _may_have_newcomer(self, index: int) -> bool:
        """Whether a quick search is due. Beside other faces, only where something has changed away from
        them.
        """
        if not (visible := self._visible()):
            return not (self._next_search - index) % _EMPTY_STRIDE
        if self._next_search - index != STILL_STRIDE:
            return False
        earlier = self._window.reach(index - STILL_STRIDE, index)[0]
        changed = self._window.changed(
            earlier, index, levels=30, apart_from=[track.face for track in visible]
        )
        return changed > _NEWCOMER_SHARE

    def _survives_cut(self, track: Track, index: int) -> bool:
        return track.is_unbroken(index) and not is_cut_off(self._window, track.box(index - 1), index)

    def _forget(self, tracks: list[Track], cause: str | None) -> None:
        for track in tracks:
            track.break_off(cause if track.missed_since is None else LOSSES)
        self._forgotten += tracks
        self.tracks = [track for track in self.tracks if track not in tracks]

    def _follow(self, frame: Frame) -> None:
        heartbeat()
        index = frame.index
        boxes = np.array([track.box(index) for track in self.tracks])
        near = overlaps(boxes, boxes) > 0
        # Neighbours are looked for too, so that each face goes to the right track.
        wanted = np.flatnonzero(near[[track.due <= index for track in self.tracks]].any(axis=0))
        tracks, boxes = [self.tracks[row] for row in wanted], boxes[wanted]
        looks = [
            detect_near(self._detector, frame, box, it.turns) for box, it in zip(boxes, tracks, strict=True)
        ]
        # Each face is taken from the window that is centred on it, if there is one.
        faces = distinct(np.vstack([*(found[:1] for found in looks), *(found[1:] for found in looks)]))
        overlap = overlaps(boxes, faces)
        matches = dict(zip(*linear_sum_assignment(overlap, maximize=True), strict=True))
        matches = {row: column for row, column in matches.items() if overlap[row, column] >= MIN_OVERLAP}
        for row, (track, neighbours) in enumerate(zip(tracks, near[wanted], strict=True)):
            fit = overlap[row, matches[row]] if row in matches else 0
            if track.due > index or (fit < _SURE_OVERLAP and track.retrace(index)):
                continue
            if row in matches:
                track.see(index, faces[matches[row]], crowded=neighbours.sum() > 1)
            else:
                track.miss(index, covered=bool((overlap[row, list(matches.values())] > MIN_OVERLAP).any()))
        self._forget([track for track in self.tracks if track.is_forgotten(index)], LOSSES)

    def _search(self, frame: Frame) -> None:
        """With nobody in view it looks closer, and then for faces on their side or upside down."""
        self._has_searched, usual = True, self._turns
        for turns, zoom in [(usual, 1), (usual, _EMPTY_ZOOM), *((it, 1) for it in range(4) if it != usual)]:
            self._look(frame, turns, zoom)
            if self._visible():
                return

    def _look(self, frame: Frame, turns: int, zoom: float = 1) -> None:
        self._adopt(frame, search(self._detector, frame, zoom=zoom, turns=turns), turns)

    def _glance(self, frame: Frame, *, is_hasty: bool = False) -> None:
        self._adopt(
            frame, coarse_search(self._detector, frame, turns=self._turns, is_hasty=is_hasty), self._turns
        )

    def _adopt(self, frame: Frame, candidates: np.ndarray, turns: int) -> None:
        for candidate in candidates:
            heartbeat()
            if self._is_taken(candidate, frame.index):
                continue
            found = confirm_face(self._detector, frame, candidate, turns)
            if found is None or self._is_taken(found[0], frame.index):
                continue
            if len(self._visible()) >= MAX_FACES:
                raise VideoError(f"a frame has more than the limit of {MAX_FACES} faces")
            self._turns = found[1]
            self._begin_track(frame.index, found[0])

    def _begin_track(self, index: int, face: np.ndarray) -> None:
        path = self._trace_back(index, face, self._turns)
        start, face = path[0]
        # A track that was lost there, or on its way there, is this face.
        lost = (t for t in self.tracks if t.missed_since is not None and t.last_seen < start)
        fits = {t: overlaps(np.array([t.face[:4], t.box(start)]), face[None]).max() for t in lost}
        track = max((t for t in fits if fits[t] >= MIN_OVERLAP), key=fits.__getitem__, default=None)
        if track is None:
            track = Track(next(self._numbers), *path.pop(0), self._turns)
            self.tracks.append(track)
        elif track.start not in self.frames:
            track.covered = True  # too late for the clip that it had begun
        track.turns = self._turns
        for seen, face in path:
            track.see(seen, face, crowded=False)

    def _trace_back(self, index: int, face: np.ndarray, turns: int) -> list[tuple[int, np.ndarray]]:
        """Sightings from the earliest frame, still held, in which the face is in view and no track's."""
        path = [(index, face)]
        first = max(next(iter(self.frames)), index - CLIP_FRAMES + 1)
        stride = 1  # until its velocity is known
        while stride and path[-1][0] > first:
            (later, after), (last, face) = path[max(len(path) - 2, 0)], path[-1]
            earlier = max(last - stride, first)
            cuts = (it for it in range(last, earlier, -1) if self.frames[it].is_cut)
            if cut := next((it for it in cuts if is_cut_off(self._window, face, it)), None):
                first = cut
                continue
            expected = face + (face - after) * (last - earlier) / max(later - last, 1)
            faces = detect_near(self._detector, self.frames[earlier], expected, turns)
            found = len(faces) and overlaps(faces[:1], expected[None])[0, 0] >= MIN_OVERLAP
            if found and not self._is_taken(faces[0], earlier):
                path.append((earlier, faces[0]))
                stride = _BACK_STRIDE if len(path) == 2 else stride
            else:
                stride //= 2
        return path[::-1]

    def _is_taken(self, face: np.ndarray, index: int) -> bool:
        """Whether some track was on that face in that frame."""
        boxes = [t.box(index) for t in self.tracks if t.missed_since is None or index <= t.last_seen]
        return bool(boxes) and overlaps(face[None], np.array(boxes)).max() >= MIN_OVERLAP

    def _visible(self) -> list[Track]:
        return [track for track in self.tracks if track.missed_since is None]
