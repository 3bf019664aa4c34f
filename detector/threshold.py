"""The threshold for a false-alarm rate, set on genuine videos, and the rate that it really supports.

A video is judged by its peak: the highest mean over eight seconds of one face. The threshold is one of
the genuine videos' own peaks, so the rate is a tolerance bound that assumes nothing about their shape.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import BaseModel, PrivateAttr, ValidationError
from scipy.special import betaincinv, expit, logit, ndtri

from dfpipe.detector.metrics import video_score
from dfpipe.detector.pages import formats
from dfpipe.detector.runs import CALIBRATION_FILE, open_run
from dfpipe.errors import DfpipeError
from dfpipe.files import replace_file
from dfpipe.fingerprint import Fingerprint
from dfpipe.footage import Footage, independent_units
from dfpipe.records import CLIP_FRAMES, Clip

VERSION = 2
CONFIDENCE = 0.95
FALSE_ALARMS = 0.05
STRETCH_SECONDS = 8.0  # ten forged seconds hold a whole stretch, wherever the clips' borders fall


class ScoredClip(BaseModel):
    track: int
    start_seconds: float
    end_seconds: float
    face_width: float
    probability: float

    @classmethod
    def of(cls, clip: Clip, probability: float) -> Self:
        return cls(
            track=clip.track,
            start_seconds=clip.start_seconds,
            end_seconds=clip.end_seconds,
            face_width=clip.face_width,
            probability=probability,
        )


@dataclass(frozen=True)
class Stretch:
    start_seconds: float
    end_seconds: float
    score: float


Scored = TypeVar("Scored", bound=ScoredClip)


def by_face(clips: Sequence[Scored]) -> dict[int, list[Scored]]:
    faces = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: (clip.start_seconds, clip.track)):
        faces[clip.track].append(clip)
    return dict(faces)


def stretches(face: Sequence[ScoredClip], seconds: float) -> Iterator[Stretch]:
    """Each longest run of one face's clips that fits in `seconds`; with 0, each clip."""
    stop = 0
    for start, first in enumerate(face):
        previous_stop, stop = stop, max(stop, start + 1)
        while stop < len(face) and face[stop].end_seconds - first.start_seconds <= seconds + 1e-3:
            stop += 1
        if stop > previous_stop:
            score = float(np.mean([clip.probability for clip in face[start:stop]]))
            yield Stretch(first.start_seconds, face[stop - 1].end_seconds, score)


def peak(clips: Sequence[ScoredClip], seconds: float) -> float:
    """The highest stretch of any face. It is never below the video's score, so one threshold serves both."""
    whole = video_score([clip.track for clip in clips], [clip.probability for clip in clips])
    return max(whole, *(part.score for face in by_face(clips).values() for part in stretches(face, seconds)))


def chances(clips: Sequence[ScoredClip], seconds: float) -> float:
    """How many separate stretches the faces fill. Each is a chance of a false alarm."""
    if not seconds:
        return len(clips)
    shown = (sum(clip.end_seconds - clip.start_seconds for clip in face) for face in by_face(clips).values())
    return sum(max(1, duration / seconds) for duration in shown)


def frame_rate(clips: Sequence[ScoredClip]) -> float:
    duration = float(np.median([clip.end_seconds - clip.start_seconds for clip in clips]))
    return CLIP_FRAMES / max(duration, 1e-3)


def face_width(clips: Sequence[ScoredClip]) -> float:
    return float(np.median([clip.face_width for clip in clips]))


class GenuineVideo(BaseModel):
    """A video that a threshold was set on, with what it takes to know it again under another name."""

    name: str
    sha256: str | None
    group: str
    thumbnail: list[int] | None
    motion: list[float]  # of its first clip
    traces: tuple[str, ...] = ()
    source: str | None = None  # the same for copies of one video; by default its group
    clips: list[ScoredClip]

    @classmethod
    def of(cls, name: str, footage: Footage, clips: Sequence[ScoredClip], *, source: str) -> Self:
        assert footage.fingerprint
        texts: dict[str, Any] = {"name": name, "group": footage.group, "source": source}
        return cls(
            **{key: text.encode(errors="replace").decode() for key, text in texts.items()}
            | vars(footage.fingerprint),
            sha256=footage.sha256,
            clips=list(clips),
        )

    @property
    def footage(self) -> Footage:
        return Footage(self.group, self.sha256, Fingerprint(self.thumbnail, self.motion, self.traces))


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float  # a score above it is flagged
    false_alarms: float  # the rate that holds with 95 % confidence; it may exceed the one asked for
    asked: float
    chances: float  # of a false alarm, where a typical calibration video has 1


class Calibration(BaseModel):
    version: int = VERSION
    data: str  # reads on from "set on 12 genuine videos of ", such as "the validation split of ff++"
    videos: list[GenuineVideo]
    false_alarms: float = FALSE_ALARMS  # the rate to aim for unless another is asked for
    earlier_videos: list[GenuineVideo] = []  # of thresholds since replaced; they stay unfit as tests
    checkpoints: int = 1  # that these same videos helped to choose among
    _summaries: dict[float, tuple[np.ndarray, float]] = PrivateAttr(default_factory=dict)

    @property
    def num_sources(self) -> int:
        return len(set(self.units))

    @cached_property
    def units(self) -> list[str]:
        """Videos of one source or one person are not independent evidence, and count once."""
        sources = [video.source or video.group for video in self.videos]
        return independent_units(sources, [video.group for video in self.videos])

    @property
    def risk(self) -> float:
        """The bound must hold for every checkpoint that might have been kept, so they share the 5 %."""
        return (1 - CONFIDENCE) / self.checkpoints

    @cached_property
    def frame_rates(self) -> tuple[float, float]:
        rates = [frame_rate(video.clips) for video in self.videos]
        return min(rates), max(rates)

    @cached_property
    def face_widths(self) -> tuple[float, float]:
        widths = [face_width(face) for video in self.videos for face in by_face(video.clips).values()]
        return min(widths), max(widths)

    def operating_point(
        self,
        false_alarms: float | None = None,
        *,
        clips: Sequence[ScoredClip] = (),
        seconds: float = STRETCH_SECONDS,
    ) -> OperatingPoint:
        """The threshold for a video like the calibration's own, or for the one that has these `clips`."""
        asked = self.false_alarms if false_alarms is None else false_alarms
        peaks, usual_chances = self._summary(seconds)
        times = max(1.0, chances(clips, seconds) / usual_chances)
        count = len(peaks)
        rank = np.arange(1, count + 1)
        usual_rates = betaincinv(rank, count - rank + 1, 1 - self.risk)
        rates = 1 - (1 - usual_rates) ** times
        chosen = max(0, int(np.searchsorted(rates, asked, side="right")) - 1)
        threshold = float(peaks[chosen])
        shortfall = rates[0] > asked and times * usual_rates[0] / max(asked, usual_rates[0])
        if shortfall > 1 and count > 1:
            # No genuine peak is high enough for so many chances, so go on along a normal tail in logits.
            # That is an estimate: it lowers the true rate, and the stated one takes no credit for it.
            logits = logit(np.clip(peaks, 1e-300, 1 - 1e-15))
            rise = logits.std(ddof=1) * (ndtri(1 / (count + 1)) - ndtri(1 / (count + 1) / shortfall))
            threshold = max(threshold, float(expit(logits[0] + rise)))
        return OperatingPoint(threshold, float(rates[chosen]), asked, times)

    def _summary(self, seconds: float) -> tuple[np.ndarray, float]:
        """Each source's peak, highest first, and the median video's chances."""
        if seconds not in self._summaries:
            peaks: dict[str, float] = defaultdict(float)
            for unit, video in zip(self.units, self.videos, strict=True):
                peaks[unit] = max(peaks[unit], peak(video.clips, seconds))
            usual = float(np.median([chances(video.clips, seconds) for video in self.videos]))
            self._summaries[seconds] = np.sort(list(peaks.values()))[::-1], usual
        return self._summaries[seconds]

    def describe(self, false_alarms: float | None = None) -> str:
        point, count = self.operating_point(false_alarms), len(self.videos)
        sources = f" ({self.num_sources} independent)" if self.num_sources < count else ""
        text = (
            f"Threshold {formats.score(point.threshold)}, set on {formats.count(count, 'genuine video')}"
            f"{sources} of {self.data}: at most {point.false_alarms:.1%} false alarms on videos like those, "
            f"with {CONFIDENCE:.0%} confidence."
        )
        if self.checkpoints > 1:
            text += f" The bound allows for their having also chosen among {self.checkpoints} checkpoints."
        if point.false_alarms > point.asked:
            needed = int(np.ceil(np.log(self.risk) / np.log1p(-point.asked)))
            text += f" That is too few videos for the {100 * point.asked:g}% asked for, which takes {needed}."
        return text

    def save(self, run_folder: Path) -> None:
        replace_file(run_folder / CALIBRATION_FILE, self.model_dump_json())


class _Versioned(BaseModel):
    version: int


def load_calibration(run_folder: Path) -> Calibration | None:
    """None where the run has no threshold, as with imported weights."""
    path = run_folder / CALIBRATION_FILE
    if not path.exists():
        return None
    text = path.read_bytes()
    try:
        if (version := _Versioned.model_validate_json(text).version) > VERSION:
            raise DfpipeError(f"{path} has format {version} and this dfpipe reads {VERSION}: upgrade dfpipe.")
        calibration = Calibration.model_validate_json(text)
    except ValidationError as error:
        raise DfpipeError(f"{path} is damaged: delete it and run `dfpipe calibrate`.") from error
    if version == 1 and calibration.data.startswith("the validation split"):
        calibration.checkpoints = open_run(run_folder).num_checkpoints
    calibration.version = VERSION
    return calibration
