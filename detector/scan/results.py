"""What a scan says of a video. `scan --json` prints these records, and docs/scan.md explains each field."""

from dataclasses import dataclass, field
from typing import Literal

from dfpipe.detector.metrics import Branch
from dfpipe.detector.stretches import Stretch
from dfpipe.records import VideoFacts

# Where faces or detectors disagree, the earliest of these is the video's.
Verdict = Literal["likely_fake", "inconclusive", "no_sign", "uncalibrated", "cannot_assess"]

VERDICT_WORDS = {
    "likely_fake": "Likely fake",
    "inconclusive": "Inconclusive",
    "no_sign": "No sign of forgery",
    "uncalibrated": "Uncalibrated",
    "cannot_assess": "Cannot assess",
}


@dataclass(frozen=True, slots=True)
class SampleResult:
    """One clip's or still's score."""

    start_frame: int
    start_seconds: float
    end_seconds: float
    score: float


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """A verdict with the numbers behind it, which are None where nothing could be judged."""

    verdict: Verdict
    reason: str | None = None  # why it is inconclusive, or cannot be assessed
    score: float | None = None  # the mean of a person's samples; for a video that of its highest person
    peak: float | None = None  # the highest mean over eight seconds
    compared: float | None = None  # whichever of those was held against the threshold
    threshold: float | None = None
    false_alarm_rate: float | None = None  # that holds for such a video, with 95 % confidence
    can_accuse: bool = False  # that rate is low enough for `likely_fake`
    detection_rate: float | None = None  # at that threshold, on `known_fakes` fakes of this kind
    known_fakes: int = 0
    branches: dict[str, Branch] = field(default_factory=dict)  # of the score, where the model has any


@dataclass(frozen=True, kw_only=True)
class FaceResult(Judgement):
    """One person, over all the shots in which they are seen."""

    person: int  # from 1, as the page numbers them
    track: int  # their first
    start_seconds: float
    end_seconds: float
    in_view: list[tuple[float, float]]
    face_width: float  # pixels
    center: tuple[float, float]  # x and y in the upright frame, where they are first seen
    quality: float | None
    flagged: list[Stretch] = field(default_factory=list)  # where they score above the threshold
    clips: list[SampleResult] = field(default_factory=list, repr=False)


@dataclass(frozen=True, kw_only=True)
class Finding(Judgement):
    """What one detector says of a video."""

    name: str
    ran: bool = True  # False where it could not be fetched, which `reason` then explains
    calibration: str | None = None  # a few sentences on where its threshold comes from
    faces: list[FaceResult] = field(default_factory=list, repr=False)


@dataclass(frozen=True, kw_only=True)
class ScanResult(Judgement):
    """The verdict on one file, with the deciding detector's numbers and the false-alarm rate of them all."""

    path: str
    summary: str = ""  # one paragraph to quote
    calibration: str | None = None
    warnings: list[str] = field(default_factory=list)  # what was not judged
    duration_seconds: float | None = None
    frame_rate: float | None = None
    facts: VideoFacts | None = None
    sha256: str | None = None
    page: str | None = None
    faces: list[FaceResult] = field(default_factory=list)
    detectors: list[Finding] = field(default_factory=list)
