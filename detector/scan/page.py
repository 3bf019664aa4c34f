"""One video's page, and the index of a scan's pages."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from math import ceil
from pathlib import Path
from typing import get_args

from dfpipe.detector.pages.render import data_uri, render
from dfpipe.detector.quality import describe_quality
from dfpipe.detector.runs import Run
from dfpipe.detector.scan.gallery import Gallery
from dfpipe.detector.scan.results import VERDICT_WORDS, FaceResult, ScanResult, Verdict
from dfpipe.detector.scan.scoring import Reading
from dfpipe.detector.scan.summary import joined, spans
from dfpipe.records import Person, VideoFacts

INDEX_PAGE = "index.html"
MAX_PICTURED = 12  # people, the gravest verdicts first
_TICK_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800)


@dataclass(frozen=True)
class _Box:
    face: FaceResult
    style: str  # its place in the frame, in percentages


@dataclass(frozen=True)
class _Frame:
    seconds: float
    picture: str
    boxes: list[_Box]


@dataclass(frozen=True)
class _CloseUp:
    face: FaceResult
    start_seconds: float
    end_seconds: float
    animation: str
    maps: dict[str, str]


def page_name(video: Path) -> str:
    """Safe to type and to link, and different for two videos of one name."""
    stem = re.sub(r"[^\w-]+", "_", video.stem).strip("_-")[:50] or "video"
    return f"{stem}-{hashlib.sha256(os.fsencode(video.absolute())).hexdigest()[:8]}.html"


def write_page(path: Path, result: ScanResult, reading: Reading, runs: Sequence[Run]) -> None:
    """`reading` is the decoding whose people the result lists, and `runs` are those of its detectors."""
    duration = max([result.duration_seconds or 1e-3, *(face.end_seconds for face in result.faces)])
    people = {person.number + 1: person for person in reading.outcome.people}
    pictured = sorted(result.faces, key=lambda it: (get_args(Verdict).index(it.verdict), -(it.score or 0)))[
        :MAX_PICTURED
    ]
    gallery = reading.gallery or Gallery()
    render(
        "scan.html",
        path,
        result=result,
        name=Path(result.path).name,
        size=Path(result.path).stat().st_size if result.sha256 else None,
        findings=list(zip(result.detectors, runs, strict=True)),
        frames=list(_frames(pictured, result, people, gallery, result.facts)) if result.facts else [],
        close_ups=[it for face in pictured if (it := _close_up(face, people[face.person], gallery))],
        judged={
            face.person: joined((it.start_seconds, it.end_seconds) for it in face.clips)
            for face in result.faces
        },
        duration=duration,
        ticks=_ticks(duration),
        words=VERDICT_WORDS,
        spans=spans,
        quality=describe_quality,
        scanned=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        versions={name: version(name) for name in ("dfpipe", "torch", "av")},
    )


def write_index(folder: Path, results: Sequence[ScanResult]) -> None:
    rows = [(result, Path(result.page or "").name) for result in results]
    render("scan_index.html", folder / INDEX_PAGE, rows=rows, words=VERDICT_WORDS)


def _moment(face: FaceResult) -> float:
    """When the person scores highest, within what was flagged if anything was."""
    inside = [
        it
        for it in face.clips
        if any(span.start_seconds <= it.start_seconds < span.end_seconds for span in face.flagged)
    ]
    if not (highest := max(inside or face.clips, key=lambda it: it.score, default=None)):
        return face.start_seconds
    return (highest.start_seconds + highest.end_seconds) / 2


def _frames(
    pictured: list[FaceResult],
    result: ScanResult,
    people: dict[int, Person],
    gallery: Gallery,
    facts: VideoFacts,
) -> Iterator[_Frame]:
    """As few whole frames as show each of the pictured people once."""
    boxed: set[int] = set()
    for face in pictured:
        kept = [frame for track in people[face.person].tracks for frame in gallery.frames[track]]
        if face.person in boxed or not kept:
            continue
        still, picture = min(kept, key=lambda it: abs(it[0].seconds - _moment(face)))
        boxes = []
        for other in result.faces:
            in_view = other is face or any(start <= still.seconds < end for start, end in other.in_view)
            own = (
                [it for track in people[other.person].tracks for it in gallery.stills[track]]
                if in_view
                else []
            )
            if own:
                left, top, right, bottom = min(own, key=lambda it: abs(it.seconds - still.seconds)).box
                sides = {
                    "left": left / facts.width,
                    "top": top / facts.height,
                    "width": (right - left) / facts.width,
                    "height": (bottom - top) / facts.height,
                }
                boxes.append(_Box(other, "; ".join(f"{name}: {share:.2%}" for name, share in sides.items())))
                boxed.add(other.person)
        yield _Frame(still.seconds, data_uri(picture(), "jpeg"), boxes)


def _close_up(face: FaceResult, person: Person, gallery: Gallery) -> _CloseUp | None:
    clips, moment = [clip for track in person.tracks for clip in gallery.clips[track]], _moment(face)
    if not (clips and face.clips):
        return None
    clip = min(clips, key=lambda it: abs((it.start_seconds + it.end_seconds) / 2 - moment))
    maps = {name: data_uri(picture(), "jpeg") for name, picture in clip.maps.items()}
    return _CloseUp(face, clip.start_seconds, clip.end_seconds, data_uri(clip.animation(), "webp"), maps)


def _ticks(duration: float) -> range:
    step = next((step for step in _TICK_SECONDS if 5 * step >= duration), 3600 * ceil(duration / 3600 / 5))
    return range(0, ceil(0.95 * duration), step)
