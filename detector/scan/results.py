"""What a scan says of a video. `scan --json` prints these records."""

from dataclasses import dataclass, field
from typing import Literal

from dfpipe.detector.metrics import Branch
from dfpipe.detector.threshold import Stretch

Verdict = Literal["likely_fake", "no_sign", "uncalibrated", "cannot_assess"]


@dataclass(frozen=True, slots=True)
class ClipResult:
    start_frame: int
    start_seconds: float
    end_seconds: float
    score: float
    judged: bool  # False where the face is too small or still, so that the score means nothing


@dataclass(frozen=True)
class FaceResult:
    track: int
    verdict: Verdict
    score: float  # the mean of its clips
    peak: float | None  # its highest stretch, which the verdict rests on
    reason: str | None  # why it cannot be assessed
    start_seconds: float
    end_seconds: float
    face_width: float  # pixels
    center: tuple[float, float]  # x and y in the upright frame, in its highest clip
    flagged: list[Stretch]  # where it is above the threshold
    branches: dict[str, Branch]  # of its score; empty unless the model has branches
    clips: list[ClipResult] = field(repr=False)


@dataclass(frozen=True)
class ScanResult:
    path: str
    verdict: Verdict
    score: float | None = None  # its highest face, as in `report`
    peak: float | None = None
    reason: str | None = None
    threshold: float | None = None  # for a video this long and this crowded
    false_alarm_rate: float | None = None  # that holds for such a video, with 95 % confidence
    calibration: str | None = None  # a sentence on where the threshold comes from
    branches: dict[str, Branch] = field(default_factory=dict)  # of the face that gives the score
    warnings: list[str] = field(default_factory=list)
    duration_seconds: float | None = None
    frame_rate: float | None = None
    sha256: str | None = None
    page: str | None = None
    faces: list[FaceResult] = field(default_factory=list)
