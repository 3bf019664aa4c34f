"""From a video's scored clips to a verdict on each face and on the video."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from dfpipe.detector.metrics import branch_shares, video_score
from dfpipe.detector.pages.formats import clock, count
from dfpipe.detector.scan.results import ClipResult, FaceResult, ScanResult, Verdict
from dfpipe.detector.scan.scoring import ScannedClip, ScoredVideo
from dfpipe.detector.threshold import (
    STRETCH_SECONDS,
    Calibration,
    OperatingPoint,
    Stretch,
    by_face,
    face_width,
    frame_rate,
    peak,
    stretches,
)
from dfpipe.records import CLIP_FRAMES

MIN_FACE_WIDTH = 32  # pixels: below it a crop is enlarged over fivefold, and holds no single pixels' flicker
STILL = "a still picture: over half the frames nearly repeat"
TOO_SMALL = f"too small a face: under {MIN_FACE_WIDTH} pixels wide"
RATE_MARGIN, WIDTH_MARGIN = 1.02, 1.1  # what measuring the same video twice may differ by


def fit_to_judge(video: ScoredVideo) -> tuple[list[ScannedClip], str | None]:
    """The clips that a verdict may rest on, or else none and the reason."""
    outcome = video.outcome
    if outcome.status == "failed":
        return [], f"unreadable file: {outcome.reason}"
    if not video.clips:
        return [], f"too short: {outcome.reason}" if outcome.status == "too_short" else outcome.reason
    faces = by_face(video.clips).values()
    fit = [clip for face in faces for clip in _fit(face)]
    return fit, None if fit else _why_unfit(max(faces, key=face_width))


def _is_still(clips: Sequence[ScannedClip]) -> bool:
    return sum(clip.repeats for clip in clips) > len(clips) * CLIP_FRAMES / 2


def _fit(face: Sequence[ScannedClip]) -> list[ScannedClip]:
    if _is_still(face):
        return []
    return [clip for clip in face if clip.face_width >= MIN_FACE_WIDTH and not _is_still([clip])]


def _why_unfit(face: Sequence[ScannedClip]) -> str:
    return TOO_SMALL if face_width(face) < MIN_FACE_WIDTH else STILL


def judge(
    video: ScoredVideo,
    calibration: Calibration | None,
    *,
    false_alarms: float | None = None,
    max_clips: int = 0,
) -> ScanResult:
    fit, reason = fit_to_judge(video)
    watched_seconds = sum({clip.start_frame: clip.end_seconds - clip.start_seconds for clip in fit}.values())
    # Lone clips vary more than the means of stretches, so they are held against genuine lone clips.
    sampled = bool(max_clips) and watched_seconds < 0.75 * (video.duration_seconds or 0)
    seconds = 0 if sampled else STRETCH_SECONDS
    point = (
        calibration.operating_point(false_alarms, clips=fit, seconds=seconds) if calibration and fit else None
    )
    faces = [] if video.outcome.status == "failed" else [*by_face(video.clips).values()]
    results = [_judge_face(face, point, seconds) for face in faces]
    highest = peak(fit, seconds) if fit else None
    tracks, probabilities = [clip.track for clip in video.clips], [clip.probability for clip in video.clips]
    return ScanResult(
        path=str(video.path),
        verdict=_verdict(highest, point),
        score=video_score(tracks, probabilities) if fit else None,
        peak=highest,
        reason=reason,
        threshold=point.threshold if point else None,
        false_alarm_rate=point.false_alarms if point else None,
        calibration=calibration.describe(false_alarms) if calibration else None,
        branches=max(results, key=lambda face: face.score).branches if fit else {},
        warnings=[
            *_gaps(video, results, max_clips),
            *(_misfits(fit, calibration, point) if calibration and point else []),
        ]
        if fit
        else [],
        duration_seconds=video.duration_seconds,
        frame_rate=round(frame_rate(video.clips), 2) if video.clips else None,
        sha256=video.sha256,
        faces=results,
    )


def _verdict(highest: float | None, point: OperatingPoint | None) -> Verdict:
    if highest is None:
        return "cannot_assess"
    if point is None:
        return "uncalibrated"
    return "likely_fake" if highest > point.threshold else "no_sign"


def _judge_face(face: list[ScannedClip], point: OperatingPoint | None, seconds: float) -> FaceResult:
    fit = _fit(face)
    highest, judged = peak(fit, seconds) if fit else None, {clip.start_frame for clip in fit}
    return FaceResult(
        track=face[0].track,
        verdict=_verdict(highest, point),
        score=video_score([0] * len(face), [clip.probability for clip in face]),
        peak=highest,
        reason=None if fit else _why_unfit(face),
        start_seconds=face[0].start_seconds,
        end_seconds=face[-1].end_seconds,
        face_width=round(face_width(face), 1),
        center=max(face, key=lambda clip: clip.probability).center,
        flagged=_flagged(fit, point.threshold, seconds) if point and fit else [],
        branches=branch_shares([clip.branches for clip in face]),
        clips=[
            ClipResult(
                it.start_frame, it.start_seconds, it.end_seconds, it.probability, it.start_frame in judged
            )
            for it in face
        ],
    )


def _flagged(face: list[ScannedClip], threshold: float, seconds: float) -> list[Stretch]:
    """Stretches above the threshold, joined where they meet, less the low clips at their ends."""
    spans: list[list[float]] = []
    for stretch in stretches(face, seconds):
        if stretch.score > threshold:
            if spans and stretch.start_seconds <= spans[-1][1] + 0.1:
                spans[-1][1] = stretch.end_seconds
            else:
                spans.append([stretch.start_seconds, stretch.end_seconds])
    if not spans and peak(face, seconds) > threshold:  # only its mean as a whole is
        spans = [[face[0].start_seconds, face[-1].end_seconds]]
    flagged = []
    for start, end in spans:
        inside = [clip for clip in face if start <= clip.start_seconds and clip.end_seconds <= end]
        # Beside a strong forgery, a stretch passes a low threshold while most of its clips are ordinary.
        halfway = (threshold + max(clip.probability for clip in inside)) / 2
        cut = min(halfway, max(threshold, 0.5))
        high = [index for index, clip in enumerate(inside) if clip.probability >= cut]
        inside = inside[high[0] : high[-1] + 1] if high else inside
        score = fmean(clip.probability for clip in inside)
        flagged.append(Stretch(inside[0].start_seconds, inside[-1].end_seconds, score))
    return flagged


def _gaps(video: ScoredVideo, faces: list[FaceResult], max_clips: int) -> Iterator[str]:
    """What of the video the verdict does not cover."""
    if video.outcome.status == "partial":
        yield f"Only part of the file could be read ({video.outcome.reason})."
    covered, until = 0.0, 0.0
    for start, end in sorted(
        (it.start_seconds, it.end_seconds) for face in faces for it in face.clips if it.judged
    ):
        covered, until = covered + max(end - max(start, until), 0), max(end, until)
    if (duration := video.duration_seconds) and covered < 0.75 * duration - 1:
        cause = "--max-clips left out the rest" if max_clips else "the rest has no face fit to judge"
        yield f"Only {clock(covered)} of {clock(duration)} was judged: {cause}."
    if unfit := [face for face in faces if face.reason]:
        sets_score = " One of them gives the video's score." * (max(faces, key=lambda it: it.score) in unfit)
        yield f"The verdict leaves out {count(len(unfit), 'face')}, too small or too still.{sets_score}"


def _misfits(fit: list[ScannedClip], calibration: Calibration, point: OperatingPoint) -> Iterator[str]:
    """Where the video is unlike those that the threshold was set on."""
    (slowest, fastest), rate = calibration.frame_rates, frame_rate(fit)
    if not slowest / RATE_MARGIN <= rate <= fastest * RATE_MARGIN:
        yield (
            f"Its frame rate, {rate:.3g} a second, is outside the {_range(slowest, fastest)} "
            "that the threshold was set on, so the false-alarm rate may not hold."
        )
    narrowest, widest = calibration.face_widths
    widths = map(face_width, by_face(fit).values())
    if odd := [width for width in widths if not narrowest / WIDTH_MARGIN <= width <= widest * WIDTH_MARGIN]:
        yield (
            f"A face size of {odd[0]:.0f} pixels is outside the {_range(narrowest, widest)} "
            "that the threshold was set on, so the false-alarm rate may not hold."
        )
    if point.chances >= 1.5:
        remedy = " For a lower bound, calibrate on more or longer videos." * (
            point.false_alarms > point.asked
        )
        yield (
            f"Being longer or more crowded, it has {point.chances:.1f} times the chances of a false alarm "
            f"of a calibration video. So it has a threshold and a rate of its own.{remedy}"
        )


def _range(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys([f"{low:.0f}", f"{high:.0f}"]))
