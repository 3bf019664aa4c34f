"""Gathers pictures while a video is decoded, since only afterwards is it known which the page needs."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from dfpipe.detector.images import decode_jpeg, encode_animation, encode_jpeg
from dfpipe.files import SpillFile
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.records import CLIP_FRAMES, CROP_SIZE, Clip, Still

_FRAME_SECONDS = 2.0  # between the whole frames that are kept of one track
_PART_COLORS = [(230, 159, 0), (86, 180, 233), (0, 200, 140), (240, 228, 66), (224, 121, 187)]


@dataclass(frozen=True)
class KeptClip:
    start_seconds: float
    end_seconds: float
    strip: Callable[[], bytes]  # a JPEG of its frames, one above the other
    maps: dict[str, Callable[[], bytes]]  # "flicker" and "parts", where it was its track's highest so far

    def animation(self) -> bytes:
        """The clip as a WebP that plays in a loop at its own speed."""
        frames = decode_jpeg(self.strip()).reshape(CLIP_FRAMES, CROP_SIZE, CROP_SIZE, 3)
        return encode_animation(frames, self.end_seconds - self.start_seconds)


class Gallery:
    """By track. The pictures wait on disk, so that memory does not grow with the video."""

    def __init__(self) -> None:
        self._file = SpillFile()
        self._highest: dict[int, float] = {}
        self.clips: dict[int, list[KeptClip]] = defaultdict(list)
        self.stills: dict[int, list[Still]] = defaultdict(list)  # without their pixels
        self.frames: dict[int, list[tuple[Still, Callable[[], bytes]]]] = defaultdict(list)

    def add_still(self, still: Still) -> None:
        bare, kept = replace(still, arrays={}), self.frames[still.track]
        self.stills[still.track].append(bare)
        if not kept or still.seconds - kept[-1][0].seconds >= _FRAME_SECONDS:
            kept.append((bare, self._file.put(still.arrays["preview"].tobytes())))

    def add_clip(self, clip: Clip, predictions: Sequence[Mapping[str, np.ndarray]]) -> None:
        """`predictions` are those of the detectors that read clips."""
        frames, maps = clip.frames, {}
        if predictions and (logit := float(predictions[0]["logit"])) > self._highest.get(clip.track, -np.inf):
            self._highest[clip.track] = logit
            maps["flicker"] = flicker_map(frames)
            for boxes in (it["part_boxes"] for it in predictions if "part_boxes" in it):
                maps["parts"] = _with_boxes(frames[CLIP_FRAMES // 2], boxes)
        strip = self._file.put(encode_jpeg(frames.reshape(-1, CROP_SIZE, 3), 85))
        kept = {name: self._file.put(encode_jpeg(image, 88)) for name, image in maps.items()}
        self.clips[clip.track].append(KeptClip(clip.start_seconds, clip.end_seconds, strip, kept))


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
