"""One video's page."""

import hashlib
import os
import re
from math import ceil
from pathlib import Path

from detector.pages.render import render
from detector.runs import Run
from detector.scan.evidence import Gallery
from detector.scan.results import ScanResult

_TICK_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800)


def page_name(video: Path) -> str:
    """Safe to type and to link, and different for two videos of one name."""
    stem = re.sub(r"[^\w-]+", "_", video.stem).strip("_-")[:50] or "video"
    return f"{stem}-{hashlib.sha256(os.fsencode(video.absolute())).hexdigest()[:8]}.html"


def write_page(path: Path, result: ScanResult, gallery: Gallery, run: Run) -> None:
    duration = max([result.duration_seconds or 1e-3, *(face.end_seconds for face in result.faces)])
    faces = sorted(result.faces, key=lambda face: -1 if face.peak is None else face.peak, reverse=True)
    render(
        "scan.html",
        path,
        result=result,
        name=Path(result.path).name,
        run=run,
        faces=faces,
        gallery=gallery,
        duration=duration,
        ticks=_ticks(duration),
    )


def _ticks(duration: float) -> range:
    step = next((step for step in _TICK_SECONDS if 6 * step >= duration), 3600 * ceil(duration / 3600 / 6))
    return range(0, ceil(0.95 * duration), step)
