"""SORT over one shot, looking only where and when it must, with the frames that its next clips need."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from pipeline import heartbeat
from pipeline.errors import VideoError
from pipeline.faces.detectors import NO_FACES, Detector, distinct, overlaps
from pipeline.faces.looks import glance, look, search
from pipeline.faces.track import BRIDGE_FRAMES, Track
from pipeline.settings import CLIP_FRAMES
from pipeline.video.frame import Frame

MAX_FACES = 100
MIN_OVERLAP = 0.3
_SURE_OVERLAP = 0.6  # a face that fits its expected box less well took a path that is worth a closer look
_BACK_STRIDE = 4
_EMPTY_ZOOM = 1.6  # with no face to crop, there is time for a closer search


class Tracker:
    def __init__(self, detector: Detector, numbers: Iterator[int]) -> None:
        self._detector, self._numbers = detector, numbers
        self._next_search = 0
        self.frames: dict[int, Frame] = {}
        self.tracks: list[Track] = []

    def advance(self, frame: Frame) -> None:
        index = frame.index
        self.frames[index] = frame
        oldest = min([index - CLIP_FRAMES + 1, *(t.start for t in self.tracks if t.is_unbroken(index))])
        while (first := next(iter(self.frames))) < oldest:
            del self.frames[first]
        while (due := min((track.due for track in self.tracks), default=index + 1)) <= index:
            self._follow(self.frames[due])
        if frame.starts_shot:
            self._next_search = index + CLIP_FRAMES - 1
            self._adopt(frame, glance(self._detector, frame))
        elif index >= self._next_search:  # a face that stays for a clip meets one, which traces it back
            self._next_search = index + CLIP_FRAMES
            self._search(frame)
        elif any(track.missed_since == index - BRIDGE_FRAMES for track in self.tracks):
            self._adopt(frame, search(self._detector, frame))  # the last chance to save its clip

    def _follow(self, frame: Frame) -> None:
        heartbeat.beat()
        index = frame.index
        boxes = np.array([track.box(index) for track in self.tracks])
        near = overlaps(boxes, boxes) > 0
        # Neighbours are looked for too, so that each face goes to the right track.
        wanted = np.flatnonzero(near[[track.due <= index for track in self.tracks]].any(axis=0))
        tracks, boxes = [self.tracks[row] for row in wanted], boxes[wanted]
        looks = [look(self._detector, frame, box) for box in boxes]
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
        self.tracks = [track for track in self.tracks if not track.is_forgotten(index)]

    def _search(self, frame: Frame) -> None:
        self._adopt(frame, search(self._detector, frame))
        if not self._visible():
            self._adopt(frame, search(self._detector, frame, zoom=_EMPTY_ZOOM))

    def _adopt(self, frame: Frame, candidates: np.ndarray) -> None:
        for candidate in candidates:
            heartbeat.beat()
            if self._is_taken(candidate, frame.index):
                continue
            # The second look is centred and scaled on the face, as all later ones will be.
            faces = look(self._detector, frame, candidate)
            faces = look(self._detector, frame, faces[0]) if len(faces) else NO_FACES
            if not len(faces) or self._is_taken(faces[0], frame.index):
                continue
            if len(self._visible()) >= MAX_FACES:
                raise VideoError(f"a frame has more than the limit of {MAX_FACES} faces")
            self._begin_track(frame.index, faces[0])

    def _begin_track(self, index: int, face: np.ndarray) -> None:
        path = self._trace_back(index, face)
        start, face = path[0]
        # A track that was lost there, or on its way there, is this face.
        lost = (t for t in self.tracks if t.missed_since is not None and t.last_seen < start)
        fits = {t: overlaps(np.array([t.face[:4], t.box(start)]), face[None]).max() for t in lost}
        track = max((t for t in fits if fits[t] >= MIN_OVERLAP), key=fits.__getitem__, default=None)
        if track is None:
            track = Track(next(self._numbers), *path.pop(0))
            self.tracks.append(track)
        elif track.start not in self.frames:
            track.covered = True  # too late for the clip that it had begun
        for seen, face in path:
            track.see(seen, face, crowded=False)

    def _trace_back(self, index: int, face: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Sightings from the earliest frame, still held, in which the face is in view and no track's."""
        path = [(index, face)]
        first = max(next(iter(self.frames)), index - CLIP_FRAMES + 1)
        stride = 1  # until its velocity is known
        while stride and path[-1][0] > first:
            (later, after), (last, face) = path[max(len(path) - 2, 0)], path[-1]
            earlier = max(last - stride, first)
            expected = face + (face - after) * (last - earlier) / max(later - last, 1)
            faces = look(self._detector, self.frames[earlier], expected)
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
