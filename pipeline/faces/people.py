"""Joins a video's tracks into people, and says which faces, clips and stills count.

Training, validation, reports and scans all go by this. A clip or a still counts where its person has no
`reason` and it `is_fit`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import TypeVar

import numpy as np

from dfpipe.pipeline.faces.looks import SAME_LOOK, is_flat, look_of, portrait_of
from dfpipe.pipeline.workers import heartbeat
from dfpipe.records import CLIP_FRAMES, Clip, Person, Still

Item = TypeVar("Item", Clip, Still)
Span = tuple[float, float]

MIN_FACE_WIDTH = 32  # pixels: below it a crop is enlarged over fivefold, and holds no single pixels' flicker
# A frame whose crop differs from the last by fewer gray levels than this nearly repeats it.
# Raising it calls more videos still pictures, first those that are calm and heavily compressed.
REPEAT_LEVELS = 0.1
# Repeats that never last longer than this are those of a slow source in a fast recording.
SLOWEST_PERIOD_SECONDS = 0.26
STILL_PICTURE = "a still picture: over half the frames nearly repeat"
TOO_SMALL = f"too small a face: under {MIN_FACE_WIDTH} pixels wide"

_MAX_LOOKS = 48  # of one person, which later tracks are compared with
_INSTANT_SECONDS = 0.002  # shorter than any frame, and longer than the rounding of times
_SPAN_GAP_SECONDS = 0.7  # a shorter absence is not worth telling, and stills lie about this far apart


def is_fit(item: Clip | Still) -> bool:
    """Whether a clip or a still is large enough to judge, and the clip no still picture."""
    is_frozen = isinstance(item, Clip) and _frozen_frames(item) > CLIP_FRAMES / 2
    return item.face_width >= MIN_FACE_WIDTH and not is_frozen


def _frozen_frames(clip: Clip) -> int:
    """The frames that nearly repeat the one before, unless new ones keep coming at a slower rate."""
    changes = np.flatnonzero(np.array(clip.motion) >= REPEAT_LEVELS)
    longest = np.diff([-1, *changes, len(clip.motion)]).max()
    is_slow = longest * (clip.end_seconds - clip.start_seconds) / CLIP_FRAMES <= SLOWEST_PERIOD_SECONDS
    return 0 if is_slow and len(changes) > 1 else len(clip.motion) - len(changes)


def of_main_person(items: Iterable[Item], people: Sequence[Person]) -> list[Item]:
    """Those that count, of the person whom a video's label is about: not a poster, nor a passer-by."""
    tracks = people[0].tracks if people and not people[0].reason else ()
    return [item for item in items if item.track in tracks and is_fit(item)]


def find_people(items: Sequence[Clip | Still]) -> list[Person]:
    """The people in stored clips and stills. Pixels are read only where there are tracks to compare."""
    finder = PeopleFinder(compare=len({item.track for item in items}) > 1)
    for item in sorted(items, key=lambda item: isinstance(item, Clip)):
        finder.add(item)
    return finder.people()


@dataclass
class _Track:
    """The little that is kept of a track."""

    spans: list[Span] = field(default_factory=list)
    latest: np.ndarray | None = None  # portrait
    looks: list[np.ndarray] = field(default_factory=list)
    num_portraits: int = 0
    num_clips: int = 0
    num_stills: int = 0
    widths: float = 0  # summed over its clips and stills
    widest: float = 0
    frozen_frames: int = 0
    has_fit_clip: bool = False
    is_alive: bool = False  # it changes as no flat picture can
    liveliest: float = 0  # the most motion in a clip that was tried for that

    def add_portrait(self, portrait: np.ndarray) -> None:
        """It keeps the latest, and the looks of ever fewer before: the first four, then every doubling."""
        if self.latest is not None and (self.num_portraits <= 4 or self.num_portraits.bit_count() == 1):
            self.looks.append(look_of(self.latest))
        self.latest, self.num_portraits = portrait, self.num_portraits + 1

    @property
    def is_picture(self) -> bool:
        return self.frozen_frames > self.num_clips * CLIP_FRAMES / 2

    @property
    def presence(self) -> float:
        """Its width times its time in view."""
        width = self.widths / (self.num_clips + self.num_stills)
        return width * sum(end - start for start, end in self.spans)


class PeopleFinder:
    """Takes a video's clips and stills as they come, and keeps none of them."""

    def __init__(self, *, compare: bool = True) -> None:
        self._compare = compare
        self._tracks: dict[int, _Track] = defaultdict(_Track)

    def see(self, number: int, start_seconds: float, end_seconds: float) -> None:
        """Notes that a track is in view, also where that gives no clip."""
        track = self._tracks[number]
        track.spans = _merge([*track.spans, (start_seconds, end_seconds)])

    def show(self, number: int, image: np.ndarray) -> None:
        """Takes one more picture of a track to know it by, cut out as a still is."""
        self._tracks[number].add_portrait(portrait_of(image))

    def add(self, item: Clip | Still) -> None:
        track = self._tracks[item.track]
        track.widths += item.face_width
        track.widest = max(track.widest, item.face_width)
        if isinstance(item, Still):
            self.see(item.track, item.seconds, round(item.seconds + _INSTANT_SECONDS, 4))
            track.num_stills += 1
        else:
            self.see(item.track, item.start_seconds, item.end_seconds)
            track.num_clips += 1
            track.frozen_frames += _frozen_frames(item)
            track.has_fit_clip |= is_fit(item)
            if self._compare and not track.is_alive and (motion := median(item.motion)) >= track.liveliest:
                track.is_alive, track.liveliest = is_fit(item) and not is_flat(item), 1.1 * motion + 0.01
        if self._compare and (isinstance(item, Still) or not track.num_stills):
            self.show(item.track, item.image if isinstance(item, Still) else item.frames[CLIP_FRAMES // 2])

    def people(self) -> list[Person]:
        """The main person is first. Those who count precede the others, and the living precede the flat."""
        tracks = {number: it for number, it in self._tracks.items() if it.num_clips or it.num_stills}

        def rank(numbers: list[int]) -> tuple[bool, bool, bool, float]:
            own = [tracks[number] for number in numbers]
            has_clip, is_alive = any(it.has_fit_clip for it in own), any(it.is_alive for it in own)
            return not _reason(own), has_clip, is_alive, sum(it.presence for it in own)

        people = []
        for place, numbers in enumerate(sorted(_join(tracks), key=rank, reverse=True)):
            own = [tracks[number] for number in numbers]
            spans = _merge([span for track in own for span in track.spans])
            people.append(Person(place, tuple(sorted(numbers)), spans, _reason(own)))
        return people


def _join(tracks: dict[int, _Track]) -> list[list[int]]:
    """Each track goes to the person whom it looks most like, unless they are ever in view together."""
    if len(tracks) < 2:
        return [[number] for number in tracks]
    groups: list[list[int]] = []
    known: list[np.ndarray] = []  # each group's looks
    for number in sorted(tracks, key=lambda number: -tracks[number].presence):
        heartbeat()
        track = tracks[number]
        assert track.latest is not None
        looks = np.array([*track.looks, look_of(track.latest)], np.float32)
        likeness = [(own @ looks.T).max() for own in known]
        alike = (row for row in np.argsort(likeness)[::-1] if likeness[row] > SAME_LOOK)
        row = next((row for row in alike if not any(_differ(track, tracks[it]) for it in groups[row])), None)
        if row is None:
            groups.append([number])
            known.append(looks)
        else:
            groups[row].append(number)
            known[row] = np.vstack([known[row], looks])[:_MAX_LOOKS]
    return groups


def _differ(first: _Track, second: _Track) -> bool:
    """Whether they cannot be one person, however alike. A portrait of someone is not that person."""
    if first.num_clips and second.num_clips and first.is_picture != second.is_picture:
        return True
    shared = (min(a[1], b[1]) - max(a[0], b[0]) for a in first.spans for b in second.spans)
    return any(seconds > _INSTANT_SECONDS / 2 for seconds in shared)


def _reason(tracks: list[_Track]) -> str | None:
    if max(track.widest for track in tracks) < MIN_FACE_WIDTH:
        return TOO_SMALL
    return STILL_PICTURE if any(track.is_picture for track in tracks) else None


def _merge(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start - merged[-1][1] < _SPAN_GAP_SECONDS:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
