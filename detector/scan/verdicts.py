"""From a video's scores to a verdict that claims no more than its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from statistics import median
from typing import Any, TypeVar, get_args

from scipy.special import logit

from dfpipe.detector.metrics import branch_shares
from dfpipe.detector.scan.results import FaceResult, Finding, Judgement, SampleResult, ScanResult, Verdict
from dfpipe.detector.scan.scoring import Reading, ScoredVideo
from dfpipe.detector.scan.summary import not_judged, summarise
from dfpipe.detector.scoring import SampleScore, by_person, mean_score, why_unjudged
from dfpipe.detector.stretches import STRETCH_SECONDS, WHOLE, Stretch, face_width, frame_rate, peak, stretches
from dfpipe.detector.threshold import Calibration, Kind, OperatingPoint
from dfpipe.records import CLIP_FRAMES, Person, VideoFacts

MAX_FALSE_ALARMS = 0.10  # a detector whose bound is higher accuses no one, unless the user asks for that rate
_FEW_SAMPLES = 2  # the mean of no more than these strays as a single sample does
_MOST_RISE = 1.0  # in logits, from the threshold for a person's mean to that for their stretches

Judged = TypeVar("Judged", bound=Judgement)


@dataclass(frozen=True)
class _Test:
    """One way to hold a person's scores against genuine videos."""

    seconds: float
    value: float
    point: OperatingPoint

    @property
    def is_above(self) -> bool:
        return self.value > self.point.threshold


def find(
    name: str,
    reading: Reading,
    samples: Sequence[SampleScore],
    calibration: Calibration | None,
    *,
    false_alarms: float | None = None,
    spread: bool = False,
) -> Finding:
    """One detector's finding. `spread` says that only some places of the video were looked at."""
    people = by_person(samples)
    if calibration:  # the stills alone do not depend on the frame rate
        people = {
            n: own if calibration.covers_rate(frame_rate(own)) else [it.without_clip() for it in own]
            for n, own in people.items()
        }
    everyone = [sample for own in people.values() for sample in own]
    seen = sum(it.end_seconds - it.start_seconds for it in everyone)
    # Lone clips vary more than the means of stretches, so they are held against genuine lone clips.
    seconds = (
        0
        if spread and reading.facts and seen < 0.75 * (reading.facts.duration_seconds or 0)
        else STRETCH_SECONDS
    )
    faces = []
    for person in [] if reading.outcome.status == "failed" else reading.outcome.people:
        own = people.get(person.number, [])
        face = _describe(person, own, reading, seconds)
        faces.append(
            _judge(face, own, everyone, calibration, false_alarms, seconds, reading.facts)
            if own and calibration
            else face
        )
    described = calibration.describe(false_alarms) if calibration else None
    if not everyone:
        return Finding(
            name=name,
            verdict="cannot_assess",
            reason=why_unjudged(reading.outcome),
            calibration=described,
            faces=faces,
        )
    judged = [face for face in faces if face.score is not None]
    highest = max(judged, key=lambda face: face.score or 0)
    whole: dict[str, Any] = {
        "score": highest.score,
        "peak": max(face.peak or 0 for face in judged),
        "branches": highest.branches,
    }
    return Finding(**_judgement(_deciding(faces)) | whole, name=name, calibration=described, faces=faces)


def deciding_reading(video: ScoredVideo, findings: Sequence[Finding]) -> Reading:
    """The decoding whose people the video's result lists."""
    ran = [finding for finding in findings if finding.ran]
    return video.reading(ran.index(_deciding(ran)))


def conclude(video: ScoredVideo, findings: Sequence[Finding], *, spread: bool = False) -> ScanResult:
    """The video's result from its detectors' findings."""
    ran = [finding for finding in findings if finding.ran]
    deciding, reading = _deciding(ran), deciding_reading(video, findings)
    # Detectors that were shown the same decoding agree on who is who.
    alike = [finding.faces for place, finding in enumerate(ran) if video.reading(place) is reading]
    faces = [_deciding(views) for views in zip(*alike, strict=True)]
    rates = [
        max(face.false_alarm_rate or 0 for face in own)
        for it in ran
        if (own := [f for f in it.faces if f.can_accuse])
    ]
    together: dict[str, Any] = {"false_alarm_rate": min(1.0, sum(rates)), "can_accuse": True} if rates else {}
    facts = reading.facts
    result = ScanResult(
        **_judgement(deciding) | together,
        path=str(video.path),
        calibration=deciding.calibration,
        duration_seconds=facts.duration_seconds if facts else None,
        frame_rate=facts.frame_rate if facts else None,
        facts=facts,
        sha256=video.sha256,
        faces=faces,
        detectors=list(findings),
    )
    result = replace(result, warnings=list(not_judged(result, reading.outcome, spread=spread)))
    return replace(result, summary=summarise(result))


def _describe(person: Person, own: list[SampleScore], reading: Reading, seconds: float) -> FaceResult:
    """All but what takes a threshold."""
    first = next(
        (reading.first_stills[track] for track in person.tracks if track in reading.first_stills), None
    )
    left, top, right, bottom = first.box if first else (0, 0, 0, 0)
    face = FaceResult(
        verdict="cannot_assess",
        reason=person.reason
        or f"this detector needs {CLIP_FRAMES} unbroken frames of a large, moving face, and it has none",
        person=person.number + 1,
        track=person.tracks[0],
        start_seconds=person.spans[0][0],
        end_seconds=person.spans[-1][1],
        in_view=person.spans,
        face_width=round(face_width(own) if own else float(right - left), 1),
        center=(round((left + right) / 2), round((top + bottom) / 2)),
        quality=reading.qualities.get(person.number),
    )
    if not own:
        return face
    return replace(
        face,
        verdict="uncalibrated",
        reason=None,
        score=mean_score(own),
        peak=peak(own, seconds),
        branches=branch_shares([sample.branches for sample in own]),
        clips=[SampleResult(it.start_frame, it.start_seconds, it.end_seconds, it.probability) for it in own],
    )


def _judge(
    face: FaceResult,
    own: list[SampleScore],
    everyone: list[SampleScore],
    calibration: Calibration,
    false_alarms: float | None,
    seconds: float,
    facts: VideoFacts | None,
) -> FaceResult:
    """Takes the sharpest test whose false-alarm bound allows an accusation.

    Every stretch and every person is another chance of a false alarm. Where there are too many, the person's
    mean is tested, and failing that the whole video's. A high stretch is then still pointed out.
    """
    is_brief = len(own) <= _FEW_SAMPLES

    def test(span: float, value: float, rivals: Sequence[SampleScore]) -> _Test:
        kind = Kind(0 if is_brief else span, face.quality, stills_only=frame_rate(own) is None)
        return _Test(
            span,
            value,
            calibration.operating_point(false_alarms, times=calibration.times(rivals, span), kind=kind),
        )

    mean = mean_score(own)
    sharpest = test(seconds, peak(own, seconds), everyone)
    tests = [test(WHOLE, mean, everyone), test(WHOLE, min(mean, mean_score(everyone)), ())]
    if calibration.reported:  # others measured only means
        sharpest = replace(sharpest, point=replace(sharpest.point, threshold=tests[0].point.threshold))
    else:
        tests.insert(0, sharpest)
    limit = max(MAX_FALSE_ALARMS, sharpest.point.asked)
    # One stray genuine video can set the stretches' threshold so high that a forgery throughout would pass.
    is_blunt = logit(sharpest.point.threshold) - logit(tests[-2].point.threshold) > _MOST_RISE
    usable = [it for it in tests if not (it is sharpest and is_blunt)]
    supported = next((it for it in usable if it.point.false_alarms <= limit), None)
    misfit = calibration.misfit(own, face.quality, facts, is_brief=is_brief)
    high = next((it for it in (supported, *tests[:-1], sharpest) if it and it.is_above), None)
    shown = high or supported or tests[0]

    verdict: Verdict = "inconclusive"
    reason = misfit
    if not high and not (misfit and not calibration.reported):
        verdict, reason = "no_sign", None
    elif high and high is supported and not misfit:
        verdict = "likely_fake"
    elif not misfit:
        reason = _why_weak(shown, supported)
    # Where a short part lifts the mean, the mean's low threshold would flag ordinary stretches as well.
    is_local = sharpest.is_above and median(it.probability for it in own) <= shown.point.threshold
    caught, known = shown.point.detected or (0, 0)
    return replace(
        face,
        verdict=verdict,
        reason=reason,
        compared=shown.value,
        threshold=shown.point.threshold,
        false_alarm_rate=(supported or shown).point.false_alarms,
        can_accuse=bool(supported and not misfit),
        detection_rate=caught / known if known else None,
        known_fakes=known,
        flagged=_flagged(own, (sharpest if is_local else high).point.threshold, seconds) if high else [],
    )


def _why_weak(high: _Test, supported: _Test | None) -> str:
    if supported:
        return (
            "a part of it scores high, but so long or crowded a video has too many chances of doing that "
            "by accident"
        )
    return (
        f"it scores high, but the threshold rests on only {high.point.num_sources} independent genuine "
        "videos of this "
        f"kind, so up to {high.point.false_alarms:.0%} of genuine ones might score as high"
    )


def _flagged(person: list[SampleScore], threshold: float, seconds: float) -> list[Stretch]:
    """Stretches above the threshold, joined where they meet, less the low samples at their ends."""
    spans: list[list[float]] = []
    for stretch in stretches(person, seconds):
        if stretch.score > threshold:
            if spans and stretch.start_seconds <= spans[-1][1] + 0.1:
                spans[-1][1] = stretch.end_seconds
            else:
                spans.append([stretch.start_seconds, stretch.end_seconds])
    flagged = []
    for start, end in spans or [
        [person[0].start_seconds, person[-1].end_seconds]
    ]:  # or only the mean is above
        inside = [it for it in person if start <= it.start_seconds and it.end_seconds <= end]
        # Beside a strong forgery, a stretch passes a low threshold while most of its samples are ordinary.
        halfway = (threshold + max(it.probability for it in inside)) / 2
        high = [
            index for index, it in enumerate(inside) if it.probability >= min(halfway, max(threshold, 0.5))
        ]
        inside = inside[high[0] : high[-1] + 1] if high else inside
        flagged.append(Stretch(inside[0].start_seconds, inside[-1].end_seconds, mean_score(inside)))
    return flagged


def _deciding(judged: Sequence[Judged]) -> Judged:
    """The one with the gravest verdict. Among equals, the one that lies highest against its threshold."""

    def rank(it: Judged) -> tuple[int, float]:
        margin = (it.compared or it.score or 0) - (it.threshold or 0)
        return get_args(Verdict).index(it.verdict), -margin

    return min(judged, key=rank)


def _judgement(judged: Judgement) -> dict[str, Any]:
    return {it.name: getattr(judged, it.name) for it in fields(Judgement)}
