"""Scoring stored videos, and keeping the scores in the run, so that no video is scored twice."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from dfpipe.detector.metrics import Branch, branch_shares
from dfpipe.detector.quality import face_quality
from dfpipe.detector.runs import SCORES_FILE, Run
from dfpipe.detector.scoring import (
    SampleScore,
    StillBuffer,
    by_person,
    highest_person,
    mean_score,
    score_stored,
)
from dfpipe.detector.stretches import frame_rate
from dfpipe.detector.threshold import Kind
from dfpipe.errors import DfpipeError
from dfpipe.pipeline.clip_limit import ClipLimit
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import CLIP_FRAMES, CROP_SIZE, Clip, Device, Video
from dfpipe.terminal import progress, say

if TYPE_CHECKING:
    from dfpipe.detector.inference import Detector

_ROW_VERSION = 4  # rows of another form are passed over, and their videos scored again
# The fields of `SampleScore` that a report needs. As objects, a large data set's would take gigabytes.
SAMPLE = np.dtype(
    [
        ("is_still", "?"),
        ("person", "i4"),
        ("track", "i4"),
        ("start_frame", "i4"),
        ("start_seconds", "f8"),
        ("end_seconds", "f8"),
        ("probability", "f8"),
    ]
)
_NO_SAMPLES = np.empty(0, SAMPLE)


@dataclass(frozen=True, slots=True)
class Scores:
    """What one run makes of one video. A file of scores gives only the first field."""

    score: float  # the highest person
    mean_of_clips: float | None = None  # the papers' rule
    num_faces: int | None = None
    num_clips: int | None = None  # or stills, for a model that scores those
    telling: tuple[int, int] | None = None  # the track and the frame of the highest person's highest sample
    kind: Kind | None = None  # of genuine videos that `scan` would hold the highest person against
    branches: dict[str, Branch] = field(default_factory=dict)  # of that person, where the model has branches
    samples: np.ndarray = field(default_factory=lambda: _NO_SAMPLES)


class _Row(BaseModel):
    """What is kept of one video."""

    samples: list[SampleScore]
    quality: float | None = None  # of its highest person


class Scorer:
    """One run's scores of a store's videos. Its model is loaded only when a score is not there yet."""

    def __init__(self, run: Run, store: Store, device: Device) -> None:
        self._run, self._store, self._device = run, store, device

    def scores(
        self, videos: Sequence[Video], *, title: str, max_clips: int | None, shuffled: bool = False
    ) -> dict[str, Scores]:
        """By path, for the videos in which the model can judge a face."""
        keys = {video.path: self._key(video, max_clips or 0, shuffled) for video in videos}
        with self._database() as database:

            def kept(video: Video) -> tuple[str] | None:
                return database.execute(
                    "SELECT clips FROM logits WHERE key = ?", [keys[video.path]]
                ).fetchone()

            if new := [video for video in videos if not kept(video)]:
                detector = self._detector
                with progress(title, len(new), "videos") as meter:
                    for video in new:
                        row = self._score(detector, video, max_clips, shuffled).model_dump_json()
                        database.execute("REPLACE INTO logits VALUES (?, ?)", [keys[video.path], row])
                        meter.advance()
            rows = ((video.path, _Row.model_validate_json(it[0])) for video in videos if (it := kept(video)))
            return {path: _summarise(row) for path, row in rows if row.samples}

    @cached_property
    def _detector(self) -> "Detector":
        from dfpipe.detector.inference import load_detector  # torch takes seconds to import

        return load_detector(self._run, device=self._device)

    def _key(self, video: Video, max_clips: int, shuffled: bool) -> str:
        """It changes with anything that the video's scores depend on."""
        store = self._store
        content = video.folder, video.num_clips, video.num_stills, store.outcome(video), store.people(video)
        return hashlib.sha256(ascii([self._common_key, content, max_clips, shuffled]).encode()).hexdigest()

    @cached_property
    def _common_key(self) -> str:
        run, store = self._run, self._store
        parts: list[object] = [
            _ROW_VERSION,
            run.weights_sha256,
            run.config,
            store.path.resolve(),
            store.settings,
        ]
        if run.code:
            # The file's hash misses what it imports, and a notebook's class has none, so try the model too.
            noise = np.random.default_rng(0).integers(
                0, 256, (CLIP_FRAMES, CROP_SIZE, CROP_SIZE, 3), np.uint8
            )
            parts += [run.code.sha256, self._detector.logits(noise[None], spectrum(noise)[None]).tolist()]
        return ascii(parts)

    def _score(self, detector: "Detector", video: Video, max_clips: int | None, shuffled: bool) -> _Row:
        every, people = self._store.clips(video), self._store.people(video)
        clips, stills = first_clips(every, max_clips), self._store.stills(video)
        if len(clips) < len(every):
            stills = [still for still in stills if still.frame < clips[-1].start_frame + CLIP_FRAMES]
        if not (
            samples := score_stored(
                detector, map(self._shuffle, clips) if shuffled else clips, stills, people
            )
        ):
            return _Row(samples=[])
        buffer, highest = StillBuffer(), highest_person(samples)[0].person
        for still in stills:
            buffer.add(still, spill=False)
        quality = face_quality(buffer.choose([it for it in people if it.number == highest]))
        return _Row(samples=samples, quality=quality)

    def _shuffle(self, clip: Clip) -> Clip:
        frames = clip.frames[np.random.default_rng(clip.start_frame).permutation(CLIP_FRAMES)]
        arrays = {"frames": frames}
        if "spectrum" in self._run.inputs:
            arrays["spectrum"] = spectrum(frames, residual=self._store.settings.residual).astype(np.float16)
        return replace(clip, arrays=arrays)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        path = self._run.own_folder / SCORES_FILE
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        except OSError:
            say(f"{path.parent} is read-only, so these scores will not be kept.")
            location = ":memory:"
        else:
            location = str(path)
        try:
            # Each video is its own transaction, so an interrupted report loses at most one.
            with closing(sqlite3.connect(location, isolation_level=None, timeout=60)) as database:
                database.execute("PRAGMA synchronous = OFF")
                database.execute("CREATE TABLE IF NOT EXISTS logits (key TEXT PRIMARY KEY, clips TEXT)")
                yield database
        except sqlite3.DatabaseError as error:
            raise DfpipeError(f"{path} cannot be used ({error}): delete it, to score again.") from error


def first_clips(clips: list[Clip], max_clips: int | None) -> list[Clip]:
    """Those that `extract --max-clips` would have made, so that a fuller store gives the same figures."""
    limit = ClipLimit(max_clips or 0)
    for clip in clips:
        if limit.is_reached_by(clip):
            return [other for other in clips if other.start_frame <= clip.start_frame]
    return clips


def _summarise(row: _Row) -> Scores:
    highest = highest_person(row.samples)
    telling = max(highest, key=lambda it: it.probability)
    return Scores(
        score=mean_score(highest),
        mean_of_clips=mean_score(row.samples),
        num_faces=len(by_person(row.samples)),
        num_clips=len(row.samples),
        telling=(telling.track, telling.start_frame),
        kind=Kind(quality=row.quality, stills_only=frame_rate(highest) is None),
        branches=branch_shares([it.branches for it in highest]),
        samples=np.array(
            [tuple(getattr(it, name) for name in SAMPLE.names or ()) for it in row.samples], SAMPLE
        ),
    )
