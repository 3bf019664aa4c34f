"""Scan results in the terminal, each as soon as it is known."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from dfpipe.detector.metrics import describe_branches
from dfpipe.detector.pages.formats import clock, count, percent, score
from dfpipe.detector.scan.results import FaceResult, ScanResult
from dfpipe.terminal import show

MAX_FACES_SHOWN = 12


def show_json(scans: Iterable[ScanResult]) -> None:
    for result in scans:
        show(json.dumps(asdict(result)))


def show_scans(scans: Iterable[ScanResult]) -> None:
    verdicts, ranked, calibration = Counter[str](), [], None
    for result in scans:
        verdicts[result.verdict] += 1
        calibration = result.calibration
        if result.verdict == "uncalibrated":
            ranked.append((result.peak, result.path))
        style = "bold red" if result.verdict == "likely_fake" else "bold"
        show(f"{result.path}: {result.verdict}" + (f" ({result.reason})" if result.reason else ""), style)
        for line in _details(result):
            show(f"  {line}")
    show("")
    if len(ranked) > 1:
        show("Ranked by peak, the most suspect first:")
        for rank, (peak, path) in enumerate(sorted(ranked, reverse=True), 1):
            show(f"{rank:4}. {score(peak)}  {path}")
    show(
        f"{count(verdicts.total(), 'video')}: "
        + ", ".join(f"{n} {name}" for name, n in verdicts.items())
        + "."
    )
    show(
        calibration
        or "This run has no threshold, so scores only rank videos: set one with `dfpipe calibrate`."
    )
    show("A score is evidence, not proof: no_sign clears no video, and the sound is not checked.")


def _details(result: ScanResult) -> Iterator[str]:
    if result.score is not None:
        line = f"score {score(result.score)}, peak {score(result.peak)}"
        if result.threshold is not None:
            rate = percent(result.false_alarm_rate)
            line += f", threshold {score(result.threshold)}; at most {rate} false alarms on such videos"
        yield line
        if result.branches:
            yield f"share of the score: {describe_branches(result.branches)}"
        faces = sorted(result.faces, key=lambda face: face.peak or 0, reverse=True)
        shown = max(MAX_FACES_SHOWN, sum(face.verdict == "likely_fake" for face in faces))
        yield from map(_face, faces[:shown])
        if faces[shown:]:
            yield f"and {count(len(faces) - shown, 'lower face')}; --json lists all"
    yield from result.warnings
    if result.page:
        yield f"Page: {result.page}"


def _face(face: FaceResult) -> str:
    where = "around x {:.0f}, y {:.0f}".format(*face.center)
    when = f"{clock(face.start_seconds)} to {clock(face.end_seconds)}"
    line = f"face {face.track} ({when}, {where}): {face.verdict}"
    if face.reason:
        return f"{line} ({face.reason})"
    spans = ", ".join(f"{clock(span.start_seconds)} to {clock(span.end_seconds)}" for span in face.flagged)
    return f"{line}{' at ' if spans else ''}{spans}, peak {score(face.peak)}"
