"""Scan results in the terminal, each as soon as it is known."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from dfpipe.detector.metrics import describe_branches
from dfpipe.detector.models import READY_DETECTORS
from dfpipe.detector.pages.formats import count, percent, score
from dfpipe.detector.scan.results import FaceResult, Finding, ScanResult
from dfpipe.detector.scan.summary import spans
from dfpipe.terminal import say, show, show_table

MAX_FACES_SHOWN = 12


def show_json(scans: Iterable[ScanResult]) -> None:
    for number, result in enumerate(scans):
        for line in _absent(result) if not number else ():
            say(line)
        show(json.dumps(asdict(result)))


def show_scans(scans: Iterable[ScanResult]) -> None:
    results: list[ScanResult] = []
    could_accuse, judged = set(), set()
    for result in scans:
        for line in _absent(result) if not results else ():
            show(line, "bold yellow")
        show(
            f"{result.path}: {result.verdict}" + (f" ({result.reason})" if result.reason else ""),
            "bold red" if result.verdict == "likely_fake" else "bold",
        )
        for line in _details(result):
            show(f"  {line}")
        judged |= {it.name for it in result.detectors if it.threshold is not None}
        could_accuse |= {it.name for it in result.detectors if it.can_accuse}
        results.append(
            replace(result, faces=[], detectors=[replace(it, faces=[]) for it in result.detectors])
        )
    show("")
    for finding in (it for it in results[0].detectors if it.ran):
        none = "It has no threshold, so its scores only rank videos: set one with `dfpipe calibrate`."
        show(f"{finding.name}: {finding.calibration or none}")
    if weak := sorted(judged - could_accuse - set(READY_DETECTORS)):
        show(
            f"The calibration of {' and '.join(weak)} is too weak to call any of this fake. Calibrate on "
            "more genuine videos "
            "like these, or use the ready detectors: --run gend --run builtin."
        )
    show("A score is evidence, not proof: no_sign clears no video, and the sound is not checked.")
    if results[0].page:
        show(f"Index of the pages: {Path(results[0].page).with_name('index.html')}")
    if len(results) > 1:
        _table(results)


def _absent(result: ScanResult) -> list[str]:
    return [f"The detector {it.name} did not run. {it.reason}" for it in result.detectors if not it.ran]


def _table(results: list[ScanResult]) -> None:
    verdicts = Counter(result.verdict for result in results)
    is_ranked = "uncalibrated" in verdicts
    if is_ranked:
        results = sorted(results, key=lambda result: -(result.peak or 0))
    tally = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
    show(f"{count(len(results), 'file')}: {tally}." + " Ranked by peak, the most suspect first:" * is_ranked)
    names = [finding.name for finding in results[0].detectors if finding.ran]
    rows = (
        [
            it.path,
            it.verdict,
            *(score(found.peak if is_ranked else found.score) for found in it.detectors if found.ran),
        ]
        for it in results
    )
    show_table(["file", "verdict", *names], rows)


def _details(result: ScanResult) -> Iterator[str]:
    if result.score is not None:
        yield from (_finding(finding) for finding in result.detectors if finding.ran)
        if result.can_accuse and sum(finding.can_accuse for finding in result.detectors) > 1:
            yield f"together: at most {percent(result.false_alarm_rate)} false alarms on such videos"
        faces = sorted(
            (face for face in result.faces if face.score is not None), key=lambda face: not face.flagged
        )
        shown = max(MAX_FACES_SHOWN, sum(bool(face.flagged) for face in faces))
        yield from map(_face, faces[:shown])
        if faces[shown:]:
            yield f"and {count(len(faces) - shown, 'more face')}; --json lists all"
    yield from result.warnings
    if result.page:
        yield f"Page: {result.page}"


def _finding(finding: Finding) -> str:
    line = f"{finding.name}: {finding.verdict}"
    if finding.score is None:
        return f"{line} ({finding.reason})"
    if finding.threshold is None:
        line += f", score {score(finding.score)}, peak {score(finding.peak)}"
    else:
        line += f", {score(finding.compared)} against a threshold of {score(finding.threshold)}"
        if finding.can_accuse:
            line += f"; at most {percent(finding.false_alarm_rate)} false alarms on such videos"
        if finding.detection_rate is not None:
            line += f"; it caught {finding.detection_rate:.0%} of {count(finding.known_fakes, 'known fake')}"
    return line + (f"; share of the score: {describe_branches(finding.branches)}" if finding.branches else "")


def _face(face: FaceResult) -> str:
    flagged = spans((it.start_seconds, it.end_seconds) for it in face.flagged)
    return f"person {face.person} (in view {spans(face.in_view)}): {face.verdict}" + (
        f", high at {flagged}" if flagged else ""
    )
