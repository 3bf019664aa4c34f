"""A scan's result in plain words: the paragraph to quote, and what was not judged."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from dfpipe.detector.pages.formats import clock, count
from dfpipe.detector.scan.results import FaceResult, Finding, ScanResult
from dfpipe.records import Outcome

_LEAST_GAP_SECONDS = 0.5
_MOST_NAMED = 6


def summarise(result: ScanResult) -> str:
    """Says what was found, in whom and when, how often genuine videos get that, and what was left out."""
    what = "picture" if result.facts and result.facts.is_picture else "video"
    start = f"An automatic check of the faces in {Path(result.path).name}"
    judged = [face for face in result.faces if face.score is not None]
    named = [face for face in result.faces if face.verdict == result.verdict]
    if result.verdict == "cannot_assess":
        return f"{start} could not judge it, so this says nothing either way. The reason: {result.reason}."
    if result.verdict == "likely_fake":
        sentences = [f"{start} found signs of forgery in {_who_and_when(named, what)}."]
        sentences.append(
            f"At most {_in_100(result)} genuine videos of this kind get the same result. It is evidence, "
            "not proof."
        )
    elif result.verdict == "inconclusive":
        who = _who_and_when([face for face in named if face.reason == result.reason], what)
        sentences = [f"{start} reached no conclusion about {who}: {result.reason}."]
        sentences.append(
            "It is not known how often genuine videos get this result, and it shows neither that the face "
            "is forged nor that it is genuine."
        )
    elif result.verdict == "no_sign":
        sentences = [
            f"{start} found no sign of forgery in the {count(len(judged), 'face').removeprefix('1 ')} that "
            "it judged."
        ]
        sentences.append(f"That does not show that the {what} is genuine: {_detections(result.detectors)}.")
        if result.can_accuse:
            sentences.append(
                f"Of genuine videos of this kind, at most {_in_100(result)} are wrongly called fake."
            )
    else:
        sentences = [
            f"{start} gave it a score, but no verdict: the detector has no threshold, so its scores only "
            "rank videos."
        ]
    return " ".join(
        [*sentences, *result.warnings, "The sound, and everything other than faces, was not checked."]
    )


def not_judged(result: ScanResult, outcome: Outcome, *, spread: bool) -> Iterator[str]:
    """Each detector, person and span of time that the verdict does not cover."""
    for finding in result.detectors:
        if not finding.ran:
            yield f"The detector {finding.name} could not be fetched, and did not run."
    if result.score is None:
        return
    if outcome.status == "partial":
        yield f"Only part of the file could be read ({outcome.reason})."
    unjudged = [face for face in result.faces if face.score is None]
    for face in unjudged[:_MOST_NAMED]:
        yield f"The face of person {face.person} ({spans(face.in_view)}) was not judged: {face.reason}."
    if unjudged[_MOST_NAMED:]:
        yield f"{count(len(unjudged) - _MOST_NAMED, 'more face')} went unjudged too."
    judged = [
        (it.start_seconds, it.end_seconds)
        for finding in result.detectors
        for face in finding.faces
        for it in face.clips
    ]
    edges = [0.0, *(edge for span in joined(judged) for edge in span), result.duration_seconds or 0]
    gaps = [
        (start, end)
        for start, end in zip(edges[::2], edges[1::2], strict=True)
        if end - start >= _LEAST_GAP_SECONDS
    ]
    if gaps:
        seconds = sum(end - start for start, end in gaps)
        cause = ", since --max-clips left that out" if spread else ""
        yield (
            f"No face was judged in {clock(seconds)} of the video's {clock(max(edges))} "
            f"({spans(gaps)}){cause}."
        )


def joined(
    spans: Iterable[tuple[float, float]], gap: float = _LEAST_GAP_SECONDS / 2
) -> list[tuple[float, float]]:
    """The spans in order, with those that overlap or nearly meet made one."""
    merged: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + gap:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def spans(times: Iterable[tuple[float, float]]) -> str:
    texts = [f"{clock(start)} to {clock(end)}" for start, end in times]
    return ", ".join(texts[:_MOST_NAMED]) + (
        f" and {len(texts) - _MOST_NAMED} more" if texts[_MOST_NAMED:] else ""
    )


def _who_and_when(faces: list[FaceResult], what: str) -> str:
    def one(face: FaceResult) -> str:
        times = [(it.start_seconds, it.end_seconds) for it in face.flagged] or face.in_view
        return f"person {face.person}" + (f" ({spans(times)})" if what == "video" else "")

    more = f" and {len(faces) - _MOST_NAMED} more" if faces[_MOST_NAMED:] else ""
    return " and ".join(map(one, faces[:_MOST_NAMED])) + more


def _in_100(result: ScanResult) -> str:
    return f"{math.ceil(100 * (result.false_alarm_rate or 0) - 1e-9)} in 100"


def _detections(findings: list[Finding]) -> str:
    known = [
        f"{it.name} caught {round(it.detection_rate * it.known_fakes)} of {it.known_fakes}"
        for it in findings
        if it.detection_rate is not None
    ]
    return (
        f"of known fakes, {' and '.join(known)}"
        if known
        else "it is not known how many forgeries this check misses"
    )
