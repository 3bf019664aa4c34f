"""One video's page, with pictures of each face's highest clip."""

import hashlib
import os
import re
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import cv2
import numpy as np

from dfpipe.detector.pages.render import picture, render
from dfpipe.detector.runs import Run
from dfpipe.detector.scan.results import ScanResult
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.records import CLIP_FRAMES, Clip

MAX_FACES = 100  # every cut starts new faces, so a long video may have thousands
_SHOWN_FRAMES = (0, CLIP_FRAMES // 3, 2 * CLIP_FRAMES // 3, CLIP_FRAMES - 1)
_PART_COLORS = [(230, 159, 0), (86, 180, 233), (0, 200, 140), (240, 228, 66), (224, 121, 187)]
_TICK_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800)


@dataclass(frozen=True)
class Evidence:
    score: float
    crops: list[tuple[float, str]]  # seconds, and the picture
    flicker: str
    parts: str | None


class Gallery(dict[int, Evidence]):
    """By track, for the faces with the highest clips."""

    def offer(self, clip: Clip, score: float, part_boxes: np.ndarray | None) -> None:
        if clip.track in self or len(self) == MAX_FACES:
            rival = clip.track if clip.track in self else min(self, key=lambda track: self[track].score)
            if score <= self[rival].score:
                return
            del self[rival]
        frames, step = clip.frames, (clip.end_seconds - clip.start_seconds) / CLIP_FRAMES
        middle = frames[CLIP_FRAMES // 2]
        self[clip.track] = Evidence(
            score,
            [(clip.start_seconds + index * step, picture(frames[index])) for index in _SHOWN_FRAMES],
            picture(flicker_map(frames)),
            None if part_boxes is None else picture(_with_boxes(middle, part_boxes)),
        )


def flicker_map(frames: np.ndarray) -> np.ndarray:
    """All bins but the constant one, scaled from the clip's weakest to its strongest, over the face."""
    # Signed whatever the model reads: wrapped, one level of noise would look like the strongest flicker.
    frame, bins = frames[CLIP_FRAMES // 2], spectrum(frames, residual="signed")
    strength = cv2.GaussianBlur(bins[1:].mean(axis=0, dtype=np.float32), (0, 0), 3)
    low, high = np.percentile(strength, [1, 99.5])
    levels = (255 * np.clip((strength - low) / max(high - low, 1e-6), 0, 1)).astype(np.uint8)
    heat = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    gray = cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(heat, 0.6, gray, 0.4, 0)


def _with_boxes(frame: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    drawn = frame.copy()
    for index, (left, top, right, bottom) in enumerate(boxes.round().astype(int).tolist()):
        cv2.rectangle(drawn, (left, top), (right - 1, bottom - 1), _PART_COLORS[index % len(_PART_COLORS)], 2)
    return drawn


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
