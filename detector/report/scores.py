"""Scoring stored videos, and keeping the scores in the run, so that no video is scored twice."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dfpipe.detector.metrics import Branch, branch_logits, branch_shares, face_scores, to_probabilities
from dfpipe.detector.runs import SCORES_FILE, Run
from dfpipe.errors import DfpipeError
from dfpipe.pipeline.clip_limit import ClipLimit
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import CLIP_FRAMES, Clip, Device, Residual, Video
from dfpipe.terminal import progress, say

if TYPE_CHECKING:
    from dfpipe.detector.inference import Detector

_ROW_VERSION = 2  # rows of another form are passed over, and their videos scored again


@dataclass(frozen=True, slots=True)
class Scores:
    score: float  # the highest face
    mean_of_clips: float  # the papers' rule
    num_faces: int
    num_clips: int
    telling_clip: int  # the highest clip of the highest face, as an index into the store's clips
    branches: dict[str, Branch]  # of the highest face; empty unless the model has branches


class Scorer:
    """One run's scores. Its model is loaded only when a score is not there yet."""

    def __init__(self, run: Run, store: Store, device: Device) -> None:
        self._run, self._store, self._device = run, store, device
        self._detector: Detector | None = None

    def scores(
        self, videos: Sequence[Video], *, title: str, max_clips: int | None, shuffled: bool = False
    ) -> dict[str, Scores]:
        """By video id, for videos that have clips."""
        common = [
            _ROW_VERSION,
            self._run.weights_sha256,
            self._run.config,
            str(self._store.path.resolve()),
            str(self._store.settings),
        ]
        keys = {
            video.id: json.dumps([*common, video.folder, video.num_clips, max_clips or 0, shuffled])
            for video in videos
        }
        with self._database() as database:

            def kept(video: Video) -> tuple[str] | None:
                return database.execute("SELECT clips FROM logits WHERE key = ?", [keys[video.id]]).fetchone()

            if new := [video for video in videos if not kept(video)]:
                detector = self._load()
                with progress(title, len(new), "videos") as meter:
                    for video in new:
                        clips = json.dumps(self._logits(detector, video, max_clips, shuffled))
                        database.execute("REPLACE INTO logits VALUES (?, ?)", [keys[video.id], clips])
                        meter.advance()
            return {video.id: _summarise(*json.loads(row[0])) for video in videos if (row := kept(video))}

    def _load(self) -> "Detector":
        from dfpipe.detector.inference import load_detector  # torch takes seconds to import

        self._detector = self._detector or load_detector(self._run, device=self._device)
        return self._detector

    def _logits(
        self, detector: "Detector", video: Video, max_clips: int | None, shuffled: bool
    ) -> tuple[list[int], list[float], list[dict[str, float]]]:
        clips = first_clips(self._store.clips(video), max_clips)
        fed = (self._shuffle(clip, self._store.settings.residual) for clip in clips) if shuffled else clips
        predictions = list(detector.predictions(fed))
        logits = [float(prediction["logit"]) for prediction in predictions]
        if not np.isfinite(logits).all():
            raise DfpipeError(f"The run {self._run.path} gives {video.id} no finite score: train it again.")
        return [clip.track for clip in clips], logits, [branch_logits(it) for it in predictions]

    def _shuffle(self, clip: Clip, residual: Residual) -> Clip:
        frames = clip.frames[np.random.default_rng(clip.start_frame).permutation(CLIP_FRAMES)]
        arrays = {"frames": frames}
        if "spectrum" in self._run.inputs:
            arrays["spectrum"] = spectrum(frames, residual=residual).astype(np.float16)
        return replace(clip, arrays=arrays)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        path = self._run.path / SCORES_FILE
        try:
            path.touch()
        except OSError:
            say(f"{self._run.path} is read-only, so these scores will not be kept.")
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


def _summarise(tracks: list[int], logits: list[float], branches: list[dict[str, float]]) -> Scores:
    probabilities = to_probabilities(logits)
    faces = face_scores(tracks, probabilities)
    highest = max(faces, key=faces.__getitem__)
    telling = int(np.argmax(np.where(np.equal(tracks, highest), probabilities, -1)))
    shares = branch_shares([it for it, track in zip(branches, tracks, strict=True) if track == highest])
    return Scores(faces[highest], float(probabilities.mean()), len(faces), len(tracks), telling, shares)
