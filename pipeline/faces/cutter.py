"""Turns the stretches in which faces were followed into clips and stills."""

from collections import Counter
from collections.abc import Iterator
from itertools import count

import cv2
import numpy as np

from dfpipe.pipeline.faces.breaks import find_break
from dfpipe.pipeline.faces.crops import (
    clip_transform,
    cut_crops,
    cut_still,
    measure_motion,
    still_transform,
)
from dfpipe.pipeline.faces.detectors import FaceDetector, face_width
from dfpipe.pipeline.faces.likeness import features, is_same_face
from dfpipe.pipeline.faces.people import PeopleFinder
from dfpipe.pipeline.faces.track import STILL_STRIDE, Stretch, Track
from dfpipe.pipeline.faces.tracker import Tracker
from dfpipe.pipeline.video.frame import Frame
from dfpipe.pipeline.video.window import Window
from dfpipe.records import CLIP_FRAMES, Clip, Crop, Still

PREVIEW_SIDE = 960
_USUAL_PERIOD = 1 / 30  # for a face that is seen in one frame only


class Cutter:
    """Serves one video, whose frames may come in several runs."""

    def __init__(self, detector: FaceDetector, crop: Crop, *, previews: bool = False) -> None:
        self._detector, self._crop, self._previews = detector, crop, previews
        self._numbers = count()
        self._with_still: set[int] = set()  # tracks
        self._clip_thumbnail: list[int] | None = None
        self._still_thumbnail: list[int] | None = None
        self.people = PeopleFinder()
        self.dropped_clips: Counter[str] = Counter()  # by cause
        self.num_face_frames = 0  # once for each face in them

    @property
    def thumbnail(self) -> list[int] | None:
        return self._clip_thumbnail or self._still_thumbnail

    def items_by_frame(self, frames: Iterator[Frame]) -> Iterator[Iterator[Clip | Still]]:
        """What each frame completes. Items are cut one by one, so a crowd's crops are never all held."""
        frame = next(frames, None)
        while frame:
            window = Window(frame, frames)
            tracker = Tracker(self._detector, self._numbers, window)
            for frame in window:
                tracker.advance(frame)
                yield self._items(tracker, window)
            frame = window.following
            tracker.finish(frame.shot_cause if frame else None)
            yield self._items(tracker, window)

    def _items(self, tracker: Tracker, window: Window) -> Iterator[Clip | Still]:
        for stretch in tracker.stretches():
            track, frames = (
                stretch.track,
                [tracker.frames[it] for it in range(stretch.start, stretch.end + 1)],
            )
            faces = stretch.faces()
            while frames:
                start = frames[0].index
                is_continued = self._resume(track, window, start, faces)
                found = find_break(window, start, faces[:CLIP_FRAMES], is_continued=is_continued)
                length = found.first - start if found else min(len(frames), CLIP_FRAMES)
                if length:
                    yield from self._cut(stretch, window, frames[:length], faces[:length])
                if 0 < length < CLIP_FRAMES and (cause := found.cause if found else stretch.cause):
                    self.dropped_clips[cause] += 1
                # Where the face is lost on one side of the break, it may be the same one when it is back.
                if found and (length or is_continued) and (stretch.is_whole or found.resume <= stretch.end):
                    self._renumber(track)
                resume = found.resume if found else start + length
                if stretch.is_whole:
                    track.begin_clip(resume)
                    break
                frames, faces = frames[resume - start :], faces[resume - start :]

    def _resume(self, track: Track, window: Window, start: int, faces: np.ndarray) -> bool:
        """Whether the track was in the frame before. After an absence, only a like face keeps its number."""
        if track.last_cut is None or track.last_cut == start - 1:
            return track.last_cut is not None
        # A face is often half hidden as it leaves and as it comes back, so other frames get their say.
        rows = {0, len(faces) // 2, len(faces) - 1}
        if not any(
            is_same_face(window, faces[row], start + row, it) for row in rows for it in track.features
        ):
            self._renumber(track)
        return False

    def _renumber(self, track: Track) -> None:
        track.number, track.last_cut = next(self._numbers), None
        track.features.clear()

    def _cut(
        self, stretch: Stretch, window: Window, frames: list[Frame], faces: np.ndarray
    ) -> Iterator[Clip | Still]:
        """From frames in which one face is unbroken."""
        track, span = stretch.track, _span(window, frames)
        # A face is most like itself on the two sides of a break, where it seldom has a still.
        seen = [frame for frame in frames if frame.index in stretch.detections]
        self._show(stretch, [] if track.last_cut == frames[0].index - 1 else seen[:1])
        track.last_cut = frames[-1].index
        track.features += (features(window, faces[row], frames[row].index) for row in (len(frames) // 2, -1))
        self.num_face_frames += len(frames)
        self.people.see(track.number, *span)
        yield from self._stills(stretch, frames, seen)
        self._show(stretch, seen[-1:] if len(frames) < CLIP_FRAMES else [])
        if len(frames) == CLIP_FRAMES:
            transform = clip_transform(faces, self._crop)
            crops = cut_crops(frames, transform)
            width, motion = round(face_width(faces.mean(axis=0)), 1), measure_motion(crops).round(2).tolist()
            clip = Clip(track.number, frames[0].index, *span, transform, width, motion, {"frames": crops})
            self._clip_thumbnail = self._clip_thumbnail or _thumbnail(frames[0])
            self.people.add(clip)
            yield clip

    def _show(self, stretch: Stretch, frames: list[Frame]) -> None:
        for frame in frames:
            image = cut_still(frame, still_transform(stretch.detections[frame.index]))
            self.people.show(stretch.track.number, image)

    def _stills(self, stretch: Stretch, frames: list[Frame], seen: list[Frame]) -> Iterator[Still]:
        """Of every 16th frame, or the nearest in which the face was seen. Each track gets at least one."""
        number = stretch.track.number
        wanted = frames[STILL_STRIDE - 1 :: STILL_STRIDE]
        if not wanted and number not in self._with_still:
            wanted = [frames[len(frames) // 2]]
        nearest = (min(seen, key=lambda frame: abs(frame.index - it.index)) for it in wanted if seen)
        for frame in {frame.index: frame for frame in nearest}.values():
            face = stretch.detections[frame.index]
            transform = still_transform(face)
            arrays = {"stills": cut_still(frame, transform)}
            if self._previews:
                arrays["preview"] = _preview(frame)
            width, box = round(face_width(face), 1), tuple(face[:4].round(1).tolist())
            still = Still(number, frame.index, round(frame.seconds, 4), width, transform, box, arrays)
            self._with_still.add(number)
            self._still_thumbnail = self._still_thumbnail or _thumbnail(frame)
            self.people.add(still)
            yield still


def _span(window: Window, frames: list[Frame]) -> tuple[float, float]:
    """From the first frame until the one after the last is due, or comes."""
    first, last = frames[0].seconds, frames[-1].seconds
    due = last + ((last - first) / (len(frames) - 1) if len(frames) > 1 else _USUAL_PERIOD)
    following = window.sketches.get(frames[-1].index + 1)
    return round(first, 4), round(
        following.seconds if following and last < following.seconds < due else due, 4
    )


def _thumbnail(frame: Frame) -> list[int]:
    shrink = np.diag([128 / frame.geometry.width, 128 / frame.geometry.height]) @ np.eye(2, 3)
    gray = cv2.cvtColor(frame.preview(shrink, (128, 128)), cv2.COLOR_RGB2GRAY)
    return list(cv2.resize(gray, (16, 16), interpolation=cv2.INTER_AREA).tobytes())


def _preview(frame: Frame) -> np.ndarray:
    """The bytes of a JPEG of the whole frame."""
    sides = frame.geometry.width, frame.geometry.height
    size = [max(round(side * min(PREVIEW_SIDE / max(sides), 1)), 1) for side in sides]
    image = cv2.cvtColor(cv2.resize(frame.rgb(), size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].ravel()
