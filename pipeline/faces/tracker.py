"""SORT over one shot, looking only where and when it must, with the frames that its next clips need."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from pipeline import heartbeat
from pipeline.errors import VideoError
from pipeline.faces.detectors import NO_FACES, Detector, distinct, overlaps
from pipeline.faces.looks import look, search
from pipeline.faces.track import MEMORY_FRAMES, Track
from pipeline.settings import CLIP_FRAMES
from pipeline.video.frame import Frame

MAX_FACES = 100
MIN_OVERLAP = 0.3
_BACK_STRIDE = 4
_EMPTY_ZOOM = 1.6  # with no face to crop, there is time for a closer search


class Tracker:
    def __init__(self, detector: Detector, numbers: Iterator[int]) -> None:
        self._detector, self._numbers = detector, numbers
        self._next_search: int | None = None
        self.frames: dict[int, Frame] = {}
        self.tracks: list[Track] = []

    def advance(self, frame: Frame) -> None:
        index = frame.index
        self.frames[index] = frame
        oldest = min([index - CLIP_FRAMES + 1, *(t.start for t in self.tracks if t.is_unbroken(index))])
        while (first := next(iter(self.frames))) < oldest:
            del self.frames[first]
        if any(track.due <= index for track in self.tracks):
            self._follow(frame)
        # A face that stays for a clip meets a search, which then traces it back.
        if self._next_search is None or index >= self._next_search:
            self._search(frame)
            self._next_search = index + CLIP_FRAMES - (self._next_search is None)

    def _follow(self, frame: Frame) -> None:
        index = frame.index
        boxes = np.array([track.predict(index) for track in self.tracks])
        near = overlaps(boxes, boxes) > 0
        due = near[[track.due <= index for track in self.tracks]].any(
            axis=0
        )  # neighbours are told apart together
        tracks = [track for track, is_due in zip(self.tracks, due, strict=True) if is_due]
        looks = [look(self._detector, frame, box) for box in boxes[due]]
        # Each face is taken from the window that is centred on it, if there is one.
        faces = distinct(np.vstack([*(found[:1] for found in looks), *(found[1:] for found in looks)]))
        overlap = overlaps(boxes[due], faces)
        matches = dict(zip(*linear_sum_assignment(overlap, maximize=True), strict=True))
        matches = {row: column for row, column in matches.items() if overlap[row, column] >= MIN_OVERLAP}
        for row, (track, neighbours) in enumerate(zip(tracks, near[due], strict=True)):
            if row in matches:
                track.see(index, faces[matches[row]], crowded=neighbours.sum() > 1)
            else:
                track.miss(index, covered=bool((overlap[row, list(matches.values())] > MIN_OVERLAP).any()))
        self.tracks = [track for track in self.tracks if index - track.last_seen <= MEMORY_FRAMES]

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
        """From the earliest frame, still held, that the face can be traced back to."""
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
        # A lost track that had just been there is this face, which its filter failed to predict.
        start, face = path.pop()
        lost = [
            track
            for track in self.tracks
            if track.missed_since is not None
            and overlaps(track.sightings[track.last_seen][None], face[None]) >= MIN_OVERLAP
        ]
        track = Track(lost[0].number if lost else next(self._numbers), start, face)
        for seen, face in reversed(path):
            track.predict(seen)
            track.see(seen, face, crowded=False)
        self.tracks = [*(other for other in self.tracks if other not in lost[:1]), track]

    def _is_taken(self, face: np.ndarray, index: int) -> bool:
        """Whether some track was on that face in that frame."""
        boxes = [
            track.predict(index) if index > track.last_seen else track.faces(np.array([index]))[0, :4]
            for track in self.tracks
            if track.missed_since is None or index <= track.last_seen
        ]
        return bool(boxes) and overlaps(face[None], np.array(boxes)).max() >= MIN_OVERLAP

    def _visible(self) -> list[Track]:
        return [track for track in self.tracks if track.missed_since is None]
