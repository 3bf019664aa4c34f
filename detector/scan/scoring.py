"""Decodes each video once for all the detectors, and keeps only their scores and a few pictures."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from dfpipe.detector.quality import face_quality
from dfpipe.detector.runs import Run
from dfpipe.detector.scan.gallery import Gallery
from dfpipe.detector.scoring import SampleScore, StillBuffer, VideoScorer
from dfpipe.files import file_sha256
from dfpipe.fingerprint import Fingerprint
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.records import Clip, Device, Outcome, Settings, Still, VideoFacts
from dfpipe.terminal import ProgressBar, progress

if TYPE_CHECKING:
    from dfpipe.detector.inference import Detector


class Stream(Protocol):
    """One video's clips and stills as they are made. Its outcome is known once they have all been taken."""

    outcome: Outcome
    facts: VideoFacts | None

    def items(self) -> Iterator[Clip | Still]: ...


OpenStream = Callable[..., Stream]  # takes a path, the settings, and the options of `ClipStream`


@dataclass
class Reading:
    """One decoding of a video, and the scores of the detectors that take its kind of crops."""

    outcome: Outcome
    facts: VideoFacts | None = None
    samples: dict[int, list[SampleScore]] = field(default_factory=dict)  # by the detector's place in the list
    qualities: dict[int, float | None] = field(default_factory=dict)  # by person
    first_stills: dict[int, Still] = field(default_factory=dict)  # by track, without their pixels
    first_motion: list[float] = field(default_factory=list)
    gallery: Gallery | None = None

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.outcome.thumbnail, self.first_motion, tuple(self.outcome.traces or ()))


@dataclass
class ScoredVideo:
    path: Path
    readings: list[Reading]  # more than one only where the detectors need other crops or face detectors
    sha256: str | None = None
    perturbation: str | None = None

    def reading(self, detector: int) -> Reading:
        return next((it for it in self.readings if detector in it.samples), self.readings[0])


def score_videos(
    runs: Sequence[Run],
    jobs: Sequence[tuple[Path, str | None]],
    open_stream: OpenStream,
    *,
    device: Device,
    pictures: bool = False,
    decoders: int = 1,
) -> Iterator[ScoredVideo]:
    """Scores each file in order, as it is or perturbed. Up to `decoders` files are read at once."""
    sizes = [_size(path) for path, _ in jobs]  # the best guess at a video's work that needs no opening
    with (
        ThreadPoolExecutor(1) as loader,
        ThreadPoolExecutor(decoders) as pool,
        progress("Scanning", 100, "%") as bar,
    ):
        # Loading takes seconds, in which decoding can start.
        reader = _Reader(runs, loader.submit(_load, runs, device), open_stream, pictures)
        total, pending = sum(sizes), deque[Future[ScoredVideo]]()
        try:
            for number, (job, size) in enumerate(zip(jobs, sizes, strict=True), 1):
                advance = partial(_advance, bar, 100 * size / total, f"video {number} of {len(jobs)}")
                pending.append(pool.submit(reader.score, *job, advance))
                while len(pending) > decoders or (pending and number == len(jobs)):
                    yield pending.popleft().result()
        finally:
            reader.stopped.set()


@dataclass
class _Reader:
    runs: Sequence[Run]
    detectors: "Future[list[Detector]]"
    open_stream: OpenStream
    pictures: bool
    stopped: threading.Event = field(default_factory=threading.Event)
    _model_lock: threading.Lock = field(default_factory=threading.Lock)  # a model takes all the cores

    def score(self, path: Path, perturbation: str | None, advance: Callable[[float], None]) -> ScoredVideo:
        video = ScoredVideo(path, [], perturbation=perturbation)
        if path.exists():
            groups = _by_settings(self.runs)
            for settings, members in groups.items():
                video.readings.append(
                    self._read(video, settings, members, lambda it: advance(it / len(groups)))
                )
            with suppress(OSError):
                video.sha256 = file_sha256(path) if path.is_file() else None
        else:
            video.readings.append(Reading(Outcome("failed", "the file does not exist")))
            advance(1)
        self.detectors.result()  # a run that does not load is an error, even where no video has a face
        return video

    def _read(
        self, video: ScoredVideo, settings: Settings, members: list[int], advance: Callable[[float], None]
    ) -> Reading:
        inputs = {name for member in members for name in self.runs[member].inputs}
        stream = self.open_stream(
            video.path,
            settings,
            perturbation=video.perturbation,
            spectra="spectrum" in inputs,
            clip_arrays=self.pictures or inputs != {"stills"},
            previews=self.pictures,
        )
        reading, stills = Reading(Outcome("ok"), gallery=Gallery() if self.pictures else None), StillBuffer()
        scorers = cache(lambda: {it: VideoScorer(self.detectors.result()[it], stills) for it in members})
        done = 0.0
        for item in stream.items():
            if self.stopped.is_set():
                raise CancelledError
            if isinstance(item, Still):
                stills.add(item)
                reading.first_stills.setdefault(item.track, replace(item, arrays={}))
                if reading.gallery:
                    reading.gallery.add_still(item)
                continue
            reading.first_motion = reading.first_motion or item.motion
            predictions = []
            for member, scorer in scorers().items() if inputs != {"stills"} else ():
                with self._model_lock:
                    predictions += scorer.add_clips([_for_run(item, settings, self.runs[member])])
            if reading.gallery:
                reading.gallery.add_clip(item, predictions)
            share = 0.9 * min(
                item.end_seconds / ((stream.facts and stream.facts.duration_seconds) or math.inf), 1
            )
            advance(max(share - done, 0))
            done = max(done, share)
        reading.outcome, reading.facts = stream.outcome, stream.facts
        people = [] if stream.outcome.status == "failed" else stream.outcome.people
        for member, scorer in scorers().items():
            with self._model_lock:
                reading.samples[member] = scorer.finish(people)
        reading.qualities = {person.number: face_quality(stills.choose([person])) for person in people}
        advance(1 - done)
        return reading


def _by_settings(runs: Sequence[Run]) -> dict[Settings, list[int]]:
    """The fewest decodings that serve all the runs. A model of stills takes any crop, and so comes last."""
    groups: dict[Settings, list[int]] = {}
    for place, run in sorted(enumerate(runs), key=lambda it: it[1].inputs == ("stills",)):
        usable = (it for it in groups if run.accepts(replace(it, residual=run.settings.residual)))
        groups.setdefault(next(usable, run.settings), []).append(place)
    return groups


def _for_run(clip: Clip, settings: Settings, run: Run) -> Clip:
    if run.accepts(settings):
        return clip
    return replace(
        clip, arrays={**clip.arrays, "spectrum": spectrum(clip.frames, residual=run.settings.residual)}
    )


def _load(runs: Sequence[Run], device: Device) -> "list[Detector]":
    from dfpipe.detector.inference import load_detector

    return [load_detector(run, device=device) for run in runs]


def _advance(bar: ProgressBar, weight: float, detail: str, share: float) -> None:
    bar.advance(weight * share, detail)


def _size(path: Path) -> int:
    with suppress(OSError):
        return max(path.stat().st_size, 1)
    return 1
