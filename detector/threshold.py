"""The threshold for a false-alarm rate, set on genuine videos, and the rate that it really supports.

The threshold is one of the genuine videos' own peaks, so the rate is a tolerance bound that assumes nothing
about the shape of their scores. A face is held against the versions of those videos that are of its own
quality.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import NormalDist, median
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, PrivateAttr, ValidationError
from scipy.special import betaincinv, expit, logit

from dfpipe.detector.pages import formats
from dfpipe.detector.quality import TOLERANCE, is_heavily_compressed
from dfpipe.detector.runs import CALIBRATION_FILE, Run
from dfpipe.detector.scoring import SampleScore, by_person
from dfpipe.detector.stretches import STRETCH_SECONDS, chances, face_width, frame_rate, peak
from dfpipe.errors import DfpipeError
from dfpipe.files import make_folder, replace_file
from dfpipe.fingerprint import Fingerprint
from dfpipe.footage import Footage, independent_units
from dfpipe.records import CROP_SIZE, VideoFacts

VERSION = 2
CONFIDENCE = 0.95
FALSE_ALARMS = 0.05
_RATE_MARGIN, _WIDTH_MARGIN = 1.02, 1.1  # what measuring the same video twice may differ by
_REPORTED_WIDTH = 80  # the narrowest face that others' measurements speak for


class ScoredVersion(BaseModel):
    """The scores of one video, as it is or re-encoded."""

    clips: list[SampleScore]
    quality: float | None = None  # format 1 did not measure it

    def samples(self, *, stills_only: bool) -> list[SampleScore]:
        return [sample.without_clip() for sample in self.clips] if stills_only else self.clips


class GenuineVideo(ScoredVersion):
    """A video that a threshold was set on, with what it takes to know it again under another name."""

    name: str
    sha256: str | None
    group: str
    thumbnail: list[int] | None
    motion: list[float]  # of its first clip
    traces: tuple[str, ...] = ()
    source: str | None = None  # the same for copies of one video; by default its group
    reencoded: list[ScoredVersion] = []

    @classmethod
    def of(cls, name: str, footage: Footage, versions: Sequence[ScoredVersion], *, source: str) -> Self:
        """`versions` are the video as it is, and then its re-encodings."""
        assert footage.fingerprint
        texts = {"name": name, "group": footage.group, "source": source}
        fields: dict[str, Any] = {key: text.encode(errors="replace").decode() for key, text in texts.items()}
        fields |= vars(footage.fingerprint) | dict(versions[0])
        return cls(**fields, sha256=footage.sha256, reencoded=list(versions[1:]))

    @property
    def footage(self) -> Footage:
        return Footage(self.group, self.sha256, Fingerprint(self.thumbnail, self.motion, self.traces))


class ReportedRate(BaseModel):
    """What others measured at one threshold on a person's mean, for a detector that we cannot measure."""

    threshold: float
    genuine: tuple[int, int]  # above the threshold, and in all
    fakes: tuple[int, int]


@dataclass(frozen=True)
class Kind:
    """What a face has to share with the genuine videos that it is held against."""

    seconds: float = STRETCH_SECONDS  # over which its scores are averaged
    quality: float | None = None  # None stands for the genuine videos as they are
    stills_only: bool = False


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float  # a score above it is flagged
    false_alarms: float  # the rate that holds with 95 % confidence; it may exceed the one asked for
    asked: float
    chances: float  # of a false alarm, where a typical calibration video has 1
    num_sources: int  # that it rests on
    detected: tuple[int, int] | None  # of the known fakes of this kind: how many lie above it, of how many


class Calibration(BaseModel):
    """The scores from which a run's thresholds follow. `describe()` says what they support."""

    version: int = VERSION
    data: str  # reads on from "set on 12 genuine videos of ", such as "the validation split of ff++"
    videos: list[GenuineVideo]
    false_alarms: float = FALSE_ALARMS  # the rate to aim for unless another is asked for
    earlier_videos: list[GenuineVideo] = []  # of thresholds since replaced; they stay unfit as tests
    checkpoints: int = 1  # that these same videos helped to choose among
    fakes: list[list[ScoredVersion]] = []  # that the run did not train on, each as it is and re-encoded
    reported: list[ReportedRate] = []  # in place of `videos`, the highest threshold first
    earlier_threshold: float | None = None
    _usual_chances: dict[float, float] = PrivateAttr(default_factory=dict)
    _peaks: dict[tuple[int, float, bool], float] = PrivateAttr(default_factory=dict)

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

    def times(self, samples: Sequence[SampleScore], seconds: float) -> float:
        """The samples' chances of a false alarm, as a multiple of a usual calibration video's."""
        if seconds not in self._usual_chances:
            self._usual_chances[seconds] = median(
                [chances(video.clips, seconds) for video in self.videos] or [1]
            )
        return max(1.0, chances(samples, seconds) / self._usual_chances[seconds])

    def operating_point(
        self, false_alarms: float | None = None, *, times: float = 1, kind: Kind | None = None
    ) -> OperatingPoint:
        """The threshold for a face of that `kind`, with `times` the usual chances of a false alarm."""
        asked, kind = false_alarms or self.false_alarms, kind or Kind()
        if self.reported:
            thresholds, count = np.array([it.threshold for it in self.reported]), self.reported[0].genuine[1]
            above = np.array([it.genuine[0] for it in self.reported])
        else:
            # Where no genuine video is of its kind, `misfit` says so, and the threshold is only a guide.
            thresholds = np.sort(self._source_peaks(kind) or self._source_peaks(Kind(kind.seconds)))[::-1]
            above, count = np.arange(len(thresholds)), len(thresholds)
        usual_rates = betaincinv(above + 1, count - above, 1 - self.risk)
        rates = 1 - (1 - usual_rates) ** times
        chosen = max(0, int(np.searchsorted(rates, asked, side="right")) - 1)
        threshold = float(thresholds[chosen])
        shortfall = rates[0] > asked and times * usual_rates[0] / max(asked, usual_rates[0])
        if shortfall > 1 and count > 1 and not self.reported:
            # No genuine peak is high enough for so many chances, so go on along a normal tail in logits.
            # That is an estimate: it lowers the true rate, and the stated one takes no credit for it.
            logits, quantile = logit(np.clip(thresholds, 1e-300, 1 - 1e-15)), NormalDist().inv_cdf
            rise = logits.std(ddof=1) * (quantile(1 / (count + 1)) - quantile(1 / (count + 1) / shortfall))
            threshold = max(threshold, float(expit(logits[0] + rise)))
        detected = self.reported[chosen].fakes if self.reported else self._detected(threshold, kind)
        return OperatingPoint(threshold, float(rates[chosen]), asked, times, count, detected)

    def misfit(
        self,
        person: Sequence[SampleScore],
        quality: float | None,
        facts: VideoFacts | None = None,
        *,
        is_brief: bool = False,
    ) -> str | None:
        """How a face lies outside what was calibrated, if it does."""
        width = face_width(person)
        if self.reported and is_brief:
            return (
                "a single picture or a brief glimpse strays further than the videos on which the "
                "threshold was measured"
            )
        if self.reported and width < _REPORTED_WIDTH:
            return (
                f"the face is {width:.0f} pixels wide, and the threshold was measured for "
                f"{_REPORTED_WIDTH} or more"
            )
        if quality is not None and not self._covers(quality, facts):
            return "the face is more compressed or blurred than those that the threshold was set on"
        if self.reported:
            return None
        narrowest, widest = self._face_widths
        # Past the crop's own size, a larger face shows the model nothing new.
        if not narrowest / _WIDTH_MARGIN <= width or min(width, CROP_SIZE) > widest * _WIDTH_MARGIN:
            return (
                f"a face size of {width:.0f} pixels is outside the {_range(narrowest, widest)} that the "
                "threshold was set on"
            )
        if not self.covers_rate(rate := frame_rate(person)):
            return (
                f"its frame rate, {rate:.3g} a second, is outside the {_range(*self._frame_rates)} that "
                "the threshold was set on"
            )
        return None

    def covers_rate(self, rate: float | None) -> bool:
        slowest, fastest = self._frame_rates
        return rate is None or slowest / _RATE_MARGIN <= rate <= fastest * _RATE_MARGIN

    def describe(self, false_alarms: float | None = None) -> str:
        """Say where the threshold comes from and what it supports.

        Args:
            false_alarms: The rate to aim for. Default: the one that it was calibrated for.

        Returns:
            A few sentences.
        """
        point = self.operating_point(false_alarms)
        text = f"Threshold {formats.score(point.threshold)}, "
        if self.reported:
            above, total = next(it.genuine for it in self.reported if it.threshold == point.threshold)
            text += (
                f"on a person's mean. It rests on {self.data}, in which {above} of {total} genuine videos "
                "lay above it"
            )
        else:
            sources = f" ({self.num_sources} independent)" if self.num_sources < len(self.videos) else ""
            text += f"set on {formats.count(len(self.videos), 'genuine video')}{sources} of {self.data}"
        text += (
            f": at most {point.false_alarms:.1%} false alarms on videos like those, with {CONFIDENCE:.0%} "
            "confidence."
        )
        if self.checkpoints > 1:
            text += f" The bound allows for their having also chosen among {self.checkpoints} checkpoints."
        if point.false_alarms > point.asked:
            needed = math.ceil(math.log(self.risk) / math.log1p(-point.asked))
            text += f" That is too few videos for the {100 * point.asked:g}% asked for, which takes {needed}."
        if any(video.reencoded for video in self.videos):
            text += " They were also re-encoded, to set thresholds for lower qualities."
        if point.detected:
            text += " It catches {} of {} known fakes".format(*point.detected)
            before = self.earlier_threshold is not None and self._detected(self.earlier_threshold, Kind())
            text += f", where the threshold before it caught {before[0]}." if before else "."
        return text

    def save(self, folder: Path) -> None:
        everything = {"clips": {"__all__": {"branches"}}}
        videos = {"__all__": everything | {"reencoded": {"__all__": everything}}}
        exclude: Any = {
            "videos": videos,
            "earlier_videos": videos,
            "fakes": {"__all__": {"__all__": everything}},
        }
        replace_file(make_folder(folder) / CALIBRATION_FILE, self.model_dump_json(exclude=exclude))

    @cached_property
    def _versions(self) -> list[ScoredVersion]:
        return [version for video in self.videos for version in (video, *video.reencoded)]

    @cached_property
    def _face_widths(self) -> tuple[float, float]:
        widths = [face_width(person) for it in self._versions for person in by_person(it.clips).values()]
        return min(widths), max(widths)

    @cached_property
    def _frame_rates(self) -> tuple[float, float]:
        rates = [rate for video in self.videos if (rate := frame_rate(video.clips))]
        return min(rates, default=0), max(rates, default=0)

    def _covers(self, quality: float, facts: VideoFacts | None) -> bool:
        known = [version.quality for version in self._versions if version.quality is not None]
        return quality >= min(known) - TOLERANCE if known else not is_heavily_compressed(quality, facts)

    def _source_peaks(self, kind: Kind) -> list[float]:
        """Each source's highest peak among its versions of that kind."""
        peaks: dict[str, float] = defaultdict(float)
        for unit, video in zip(self.units, self.videos, strict=True):
            for version in _of_quality([video, *video.reencoded], kind.quality):
                peaks[unit] = max(peaks[unit], self._peak(version, kind))
        return list(peaks.values())

    def _detected(self, threshold: float, kind: Kind) -> tuple[int, int] | None:
        nearest = [version for fake in self.fakes for version in _of_quality(fake, kind.quality)[:1]]
        return (sum(self._peak(it, kind) > threshold for it in nearest), len(nearest)) if nearest else None

    def _peak(self, version: ScoredVersion, kind: Kind) -> float:
        if (key := (id(version), kind.seconds, kind.stills_only)) not in self._peaks:
            self._peaks[key] = peak(version.samples(stills_only=kind.stills_only), kind.seconds)
        return self._peaks[key]


def _of_quality(versions: Sequence[ScoredVersion], quality: float | None) -> list[ScoredVersion]:
    """A video's versions of about that quality, the nearest first, or else its best one that is worse."""
    if quality is None or versions[0].quality is None:
        return [versions[0]]
    gaps = [(it.quality - quality, it) for it in versions if it.quality is not None]
    no_better = sorted((gap for gap in gaps if gap[0] <= TOLERANCE), key=lambda gap: abs(gap[0]))
    return [it for place, (gap, it) in enumerate(no_better) if not place or gap >= -TOLERANCE]


def _range(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys([f"{low:.0f}", f"{high:.0f}"]))


class _Versioned(BaseModel):
    version: int


def load_calibration(run: Run) -> Calibration | None:
    """The run's calibration, if it has one. For a ready detector, the user's own comes first."""
    path = next(
        filter(Path.exists, (folder / CALIBRATION_FILE for folder in (run.own_folder, run.path))), None
    )
    if not path:
        return None
    text = path.read_bytes()
    try:
        if (version := _Versioned.model_validate_json(text).version) > VERSION:
            raise DfpipeError(f"{path} has format {version} and this dfpipe reads {VERSION}: upgrade dfpipe.")
        calibration = Calibration.model_validate_json(text)
    except ValidationError as error:
        raise DfpipeError(f"{path} is damaged: delete it and run `dfpipe calibrate`.") from error
    if version == 1:  # it kept neither the count of checkpoints nor the fakes, but its run did
        if calibration.data.startswith("the validation split"):
            calibration.checkpoints = run.num_checkpoints
        blank: dict[str, Any] = {"track": 0, "start_seconds": 0, "end_seconds": 1, "face_width": 0}
        scores = [video.score for video in run.videos if video.label == "fake" and video.score is not None]
        calibration.fakes = [[ScoredVersion(clips=[SampleScore(**blank, probability=it)])] for it in scores]
    calibration.version = VERSION
    return calibration
