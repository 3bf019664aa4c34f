"""Turns the stretches in which faces were followed into clips and stills."""

from collections.abc import Iterable, Iterator
from itertools import count

import cv2
import numpy as np

from dfpipe.pipeline.faces.crops import (
    clip_transform,
    cut_crops,
    cut_still,
    find_jump,
    measure_motion,
    still_transform,
)
from dfpipe.pipeline.faces.detectors import FaceDetector
from dfpipe.pipeline.faces.people import PeopleFinder
from dfpipe.pipeline.faces.tracker import STILL_STRIDE, Stretch, Tracker
from dfpipe.pipeline.video.frame import Frame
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

    @property
    def thumbnail(self) -> list[int] | None:
        return self._clip_thumbnail or self._still_thumbnail

    def items_by_frame(self, frames: Iterable[Frame]) -> Iterator[Iterator[Clip | Still]]:
        """What each frame completes. Items are cut one by one, so a crowd's crops are never all held."""
        tracker = None
        for frame in frames:
            if tracker is None or frame.starts_shot:
                if tracker:
                    tracker.finish()
                    yield self._items(tracker)
                tracker = Tracker(self._detector, self._numbers)
            tracker.advance(frame)
            yield self._items(tracker)
        if tracker:
            tracker.finish()
            yield self._items(tracker)

    def _items(self, tracker: Tracker) -> Iterator[Clip | Still]:
        for stretch in tracker.stretches():
            track = stretch.track
            frames = [tracker.frames[index] for index in range(stretch.start, stretch.end + 1)]
            if len(frames) < CLIP_FRAMES or stretch.start != track.start:
                yield from self._stills(stretch, frames)
                continue
            clip = self._clip(stretch, frames)
            if jump := find_jump(np.array(clip.motion)):
                yield from self._stills(stretch, frames[:jump])
                track.number = next(self._numbers)
                track.begin_clip(stretch.start + jump)
                continue
            yield from self._stills(stretch, frames)
            self._clip_thumbnail = self._clip_thumbnail or _thumbnail(frames[0])
            track.begin_clip(stretch.end + 1)
            self.people.add(clip)
            yield clip

    def _clip(self, stretch: Stretch, frames: list[Frame]) -> Clip:
        faces = stretch.faces()
        transform = clip_transform(faces, self._crop)
        crops = cut_crops(frames, transform)
        start_seconds, end_seconds = _span(frames)
        return Clip(
            track=stretch.track.number,
            start_frame=stretch.start,
            start_seconds=start_seconds,
            end_seconds=end_seconds,
            transform=transform,
            face_width=_width(faces.mean(axis=0)),
            motion=measure_motion(crops).round(2).tolist(),
            arrays={"frames": crops},
        )

    def _stills(self, stretch: Stretch, frames: list[Frame]) -> Iterator[Still]:
        """Of every 16th frame, or the nearest in which the face was seen. Each track gets at least one."""
        number = stretch.track.number
        self.people.see(number, *_span(frames))
        seen = [frame for frame in frames if frame.index in stretch.detections]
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
            box = tuple(face[:4].round(1).tolist())
            still = Still(number, frame.index, round(frame.seconds, 4), _width(face), transform, box, arrays)
            self._with_still.add(number)
            self._still_thumbnail = self._still_thumbnail or _thumbnail(frame)
            self.people.add(still)
            yield still


def _span(frames: list[Frame]) -> tuple[float, float]:
    """From the first frame until the one after the last is due."""
    first, last = frames[0].seconds, frames[-1].seconds
    period = (last - first) / (len(frames) - 1) if len(frames) > 1 else _USUAL_PERIOD
    return round(first, 4), round(last + period, 4)


def _width(face: np.ndarray) -> float:
    return round(float(face[2] - face[0]), 1)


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
