"""Follows the faces of one shot with SORT (Bewley et al., 2016), running the detector as seldom as it can."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from dfpipe.errors import VideoError
from dfpipe.pipeline.faces.breaks import CUTS, is_cut_off
from dfpipe.pipeline.faces.detectors import FaceDetector, distinct, overlaps
from dfpipe.pipeline.faces.likeness import match_face
from dfpipe.pipeline.faces.search import coarse_search, confirm_face, detect_near, search
from dfpipe.pipeline.faces.track import BRIDGE_FRAMES, LOSSES, STILL_STRIDE, Stretch, Track
from dfpipe.pipeline.video.frame import Frame
from dfpipe.pipeline.video.window import Window
from dfpipe.pipeline.workers import heartbeat
from dfpipe.records import CLIP_FRAMES

MAX_FACES = 100
MIN_OVERLAP = 0.3
_SURE_OVERLAP = 0.6  # a face that fits its expected box less well took a path that is worth a closer look
_BACK_STRIDE = 4
_EMPTY_ZOOM = 1.6  # with no face to crop, there is time for a closer search
_EMPTY_STRIDE = 8  # and for quick ones in between, which meet a face that stays only briefly
_NEWCOMER_SHARE = 0.005  # of the picture: what the smallest face that a quick search finds would change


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
        """Whether a quick search is due. With faces in view, it takes a change away from them."""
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
        for track, box, neighbours in zip(self.tracks, boxes, near, strict=True):
            if track.due <= index and track.may_be_matched(index) and neighbours.sum() == 1:
                seen, face = track.detected
                if (match := match_face(self._window, face, seen, box, index)) is not None:
                    track.see(index, match, crowded=False, is_match=True)
        if not any(is_due := [track.due <= index for track in self.tracks]):
            return
        # Neighbours are looked for too, so that each face goes to the right track.
        wanted = np.flatnonzero(near[is_due].any(axis=0))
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
