"""Scoring stored videos, and keeping the scores in the run, so that no video is scored twice."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from pydantic import TypeAdapter

from dfpipe.detector.metrics import Branch, branch_shares
from dfpipe.detector.runs import SCORES_FILE, Run
from dfpipe.detector.scoring import SampleScore, by_person, highest_person, mean_score, score_stored
from dfpipe.errors import DfpipeError
from dfpipe.pipeline.clip_limit import ClipLimit
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import CLIP_FRAMES, Clip, Device, Residual, Video
from dfpipe.terminal import progress, say

if TYPE_CHECKING:
    from dfpipe.detector.inference import Detector

_SAMPLES = TypeAdapter(list[SampleScore])
_ROW_VERSION = 3  # rows of another form are passed over, and their videos scored again


@dataclass(frozen=True, slots=True)
class Scores:
    score: float  # the highest face
    mean_of_clips: float  # the papers' rule
    num_faces: int
    num_clips: int
    telling: SampleScore  # the highest sample of the highest person
    branches: dict[str, Branch]  # of the highest person; empty unless the model has branches
    samples: list[SampleScore]


class Scorer:
    """One run's scores. Its model is loaded only when a score is not there yet."""

    def __init__(self, run: Run, store: Store, device: Device) -> None:
        self._run, self._store, self._device = run, store, device
        self._detector: Detector | None = None

    def scores(
        self, videos: Sequence[Video], *, title: str, max_clips: int | None, shuffled: bool = False
    ) -> dict[str, Scores]:
        """By video id, for the videos in which the model can judge a face."""
        common = [
            _ROW_VERSION,
            self._run.weights_sha256,
            self._run.config,
            self._run.code and self._run.code.sha256,
            str(self._store.path.resolve()),
            str(self._store.settings),
        ]
        keys = {
            video.id: json.dumps(
                [*common, video.folder, video.num_clips, video.num_stills, max_clips or 0, shuffled]
            )
            for video in videos
        }
        with self._database() as database:

            def kept(video: Video) -> tuple[str] | None:
                return database.execute("SELECT clips FROM logits WHERE key = ?", [keys[video.id]]).fetchone()

            if new := [video for video in videos if not kept(video)]:
                detector = self._load()
                with progress(title, len(new), "videos") as meter:
                    for video in new:
                        clips = _SAMPLES.dump_json(self._samples(detector, video, max_clips, shuffled))
                        database.execute("REPLACE INTO logits VALUES (?, ?)", [keys[video.id], clips])
                        meter.advance()
            rows = {video.id: _SAMPLES.validate_json(row[0]) for video in videos if (row := kept(video))}
            return {name: _summarise(samples) for name, samples in rows.items() if samples}

    def _load(self) -> "Detector":
        from dfpipe.detector.inference import load_detector  # torch takes seconds to import

        self._detector = self._detector or load_detector(self._run, device=self._device)
        return self._detector

    def _samples(
        self, detector: "Detector", video: Video, max_clips: int | None, shuffled: bool
    ) -> list[SampleScore]:
        every = self._store.clips(video)
        clips, stills = first_clips(every, max_clips), self._store.stills(video)
        if len(clips) < len(every):
            stills = [still for still in stills if still.frame < clips[-1].start_frame + CLIP_FRAMES]
        fed = (self._shuffle(clip, self._store.settings.residual) for clip in clips) if shuffled else clips
        return score_stored(detector, fed, stills, self._store.people(video))

    def _shuffle(self, clip: Clip, residual: Residual) -> Clip:
        frames = clip.frames[np.random.default_rng(clip.start_frame).permutation(CLIP_FRAMES)]
        arrays = {"frames": frames}
        if "spectrum" in self._run.inputs:
            arrays["spectrum"] = spectrum(frames, residual=residual).astype(np.float16)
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


def _summarise(samples: list[SampleScore]) -> Scores:
    highest = highest_person(samples)
    telling, shares = (
        max(highest, key=lambda it: it.probability),
        branch_shares([it.branches for it in highest]),
    )
    return Scores(
        mean_score(highest),
        mean_score(samples),
        len(by_person(samples)),
        len(samples),
        telling,
        shares,
        samples,
    )
