"""Pictures of each face's highest clip, for its page."""

from dataclasses import dataclass

import cv2
import numpy as np

from detector.pages.pictures import picture
from pipeline.records import Clip
from pipeline.settings import CLIP_FRAMES
from pipeline.spectrum import spectrum

MAX_FACES = 100  # every cut starts new faces, so a long video may have thousands
_SHOWN_FRAMES = (0, CLIP_FRAMES // 3, 2 * CLIP_FRAMES // 3, CLIP_FRAMES - 1)
_PART_COLORS = [(230, 159, 0), (86, 180, 233), (0, 200, 140), (240, 228, 66), (224, 121, 187)]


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
