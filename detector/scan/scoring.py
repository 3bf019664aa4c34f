"""Runs the model over each video's clips as they come, keeping only numbers and a few pictures."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import cv2
import numpy as np
from pydantic import Field

from dfpipe.detector.metrics import branch_logits, to_probabilities
from dfpipe.detector.runs import Run
from dfpipe.detector.scan.page import Gallery
from dfpipe.detector.threshold import ScoredClip
from dfpipe.errors import DfpipeError
from dfpipe.files import file_sha256
from dfpipe.fingerprint import Fingerprint
from dfpipe.records import CROP_SIZE, Clip, Device, Outcome
from dfpipe.terminal import progress

if TYPE_CHECKING:
    from dfpipe.detector.inference import Detector

# A frame whose crop differs from the last by fewer gray levels than this nearly repeats it.
# Raising it calls more videos still pictures, first those that are calm and heavily compressed.
REPEAT_LEVELS = 0.1


class Clips(Protocol):
    """One video's clips in time order. Its outcome is known once they have all been taken."""

    outcome: Outcome
    duration_seconds: float | None

    def __iter__(self) -> Iterator[Clip]: ...


class ScannedClip(ScoredClip):
    start_frame: int
    repeats: int  # frames that nearly repeat the one before
    center: tuple[float, float]
    branches: dict[str, float] = Field(default_factory=dict)


@dataclass
class ScoredVideo:
    path: Path
    clips: list[ScannedClip] = field(default_factory=list)
    gallery: Gallery = field(default_factory=Gallery)
    outcome: Outcome = field(default_factory=lambda: Outcome("failed", "the file does not exist"))
    duration_seconds: float | None = None
    sha256: str | None = None
    first_motion: list[float] = field(default_factory=list)

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.outcome.thumbnail, self.first_motion, tuple(self.outcome.traces or ()))


def score_videos(
    run: Run,
    paths: Sequence[Path],
    open_clips: Callable[[Path], Clips],
    *,
    device: Device,
    pictures: bool = False,
) -> Iterator[ScoredVideo]:
    sizes = [_size(path) for path in paths]  # the best guess at a video's work that needs no opening
    total = sum(sizes)
    with ThreadPoolExecutor(1) as loader, progress("Scanning", 100, "%") as meter:
        detector = loader.submit(_load, run, device)  # it takes seconds, in which decoding can start
        for number, (path, size) in enumerate(zip(paths, sizes, strict=True), 1):
            video, done = ScoredVideo(path), 0.0
            for share in _score_video(detector, video, open_clips, pictures):
                meter.advance(max(share - done, 0) * 100 * size / total, f"video {number} of {len(paths)}")
                done = max(done, share)
            detector.result()  # a run that does not load is an error, even where no video has a clip
            yield video


def _load(run: Run, device: Device) -> "Detector":
    from dfpipe.detector.inference import load_detector

    return load_detector(run, device=device)


def _score_video(
    detector: "Future[Detector]", video: ScoredVideo, open_clips: Callable[[Path], Clips], pictures: bool
) -> Iterator[float]:
    """Fills `video`, and yields the share of it that is done."""
    if video.path.exists():
        stream = open_clips(video.path)
        for clip in stream:
            [prediction] = detector.result().predictions([clip])
            if np.isnan(probability := float(to_probabilities(prediction["logit"]))):
                raise DfpipeError("The run gives scores that are not numbers: train it again.")
            video.clips.append(_summary(clip, probability, branch_logits(prediction)))
            video.first_motion = video.first_motion or clip.motion
            if pictures:
                video.gallery.offer(clip, probability, prediction.get("part_boxes"))
            yield min(clip.end_seconds / (stream.duration_seconds or np.inf), 0.99)
        video.outcome, video.duration_seconds = stream.outcome, stream.duration_seconds
        with suppress(OSError):
            video.sha256 = file_sha256(video.path) if video.path.is_file() else None
    yield 1


def _summary(clip: Clip, probability: float, branches: dict[str, float]) -> ScannedClip:
    x, y = cv2.invertAffineTransform(clip.transform) @ [CROP_SIZE / 2, CROP_SIZE / 2, 1]
    return ScannedClip(
        **ScoredClip.of(clip, probability).model_dump(),
        start_frame=clip.start_frame,
        repeats=sum(change < REPEAT_LEVELS for change in clip.motion),
        center=(round(x), round(y)),
        branches=branches,
    )


def _size(path: Path) -> int:
    with suppress(OSError):
        return max(path.stat().st_size, 1)
    return 1
