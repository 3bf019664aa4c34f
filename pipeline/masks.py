"""Where a fake's clip differs from its original: the same frames, through the same crop.

A mask is the absolute difference over 255, averaged over the colours and over each patch of 16 x 16 pixels.
"""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from pipeline.crops import cut_crops
from pipeline.errors import VideoError, reading_source
from pipeline.masks_matching import REACH, find_lag, patch_means, same_footage, thumbnails
from pipeline.records import Clip
from pipeline.settings import CLIP_FRAMES, CROP_SIZE
from pipeline.video.decode import open_video
from pipeline.video.frame import Frame, Geometry
from pipeline.video.shots import read_frames

UNREADABLE = "the original cannot be decoded"
NO_FRAMES = "the original lacks those frames"
OTHER_FOOTAGE = "the original shows other footage"
UNALTERED = "the face is the same as in the original"


def make_masks(
    clips: Sequence[Clip], fake: Path, original: Path, *, perturbed: bool = False, bounces: bool = False
) -> list[np.ndarray | str]:
    """For each of the fake's clips a float16 (32, 14, 14), or the reason why it has none.

    `perturbed` clips are cut again from the clean file, since the perturbation is no part of the forgery.
    A fake that `bounces`, as Face2Face's do, goes on past the original's end by playing it backwards.
    """
    masks: list[np.ndarray | str] = [NO_FRAMES] * len(clips)
    order = sorted(range(len(clips)), key=lambda number: clips[number].start_frame)
    with reading_source(), closing(_Reel(fake)) as forged, closing(_Reel(original)) as source:
        geometry = forged.geometry()

        def mask(clip: Clip, turn: float = math.inf) -> np.ndarray | str:
            times = clip.start_frame + np.arange(CLIP_FRAMES)
            wanted = np.where(times < turn, times, 2 * turn - 3 - times).astype(int)
            frames = _unbroken(source.frames(wanted.min() - REACH, wanted.max() + REACH), wanted)
            if not frames:
                return NO_FRAMES
            crops = (
                cut_crops(forged.frames(times[0], times[-1]), clip.transform) if perturbed else clip.frames
            )
            return _compare(crops, clip.transform, geometry, frames, wanted - frames[0].index, times >= turn)

        try:
            source.geometry()
            for number in order:
                masks[number] = mask(clips[number])
            for number in reversed(order):  # so that the original is again read forwards, once
                if bounces and source.length and clips[number].start_frame + CLIP_FRAMES > source.length:
                    masks[number] = mask(clips[number], turn=source.length)
        except VideoError:
            return [UNREADABLE] * len(clips)
    return masks


def _unbroken(frames: list[Frame], wanted: np.ndarray) -> list[Frame]:
    """The run of consecutive frames of one size that holds all the wanted ones, if there is one."""
    runs = groupby(enumerate(frames), lambda it: (it[1].index - it[0], id(it[1].geometry)))
    for run in ([frame for _, frame in run] for _, run in runs):
        if run[0].index <= wanted.min() and wanted.max() <= run[-1].index:
            return run
    return []


def _compare(
    crops: np.ndarray,
    transform: np.ndarray,
    geometry: Geometry,
    frames: list[Frame],
    rows: np.ndarray,
    backwards: np.ndarray,
) -> np.ndarray | str:
    """The first three are the fake's. `rows` are the original's `frames` that its crops should show."""
    # Past the edge of either frame one crop is black and the other is not, which is no forgery.
    inside, some = _inside(geometry, transform), [frames[row] for row in rows[::8]]
    to_crop = min(
        (transform @ placing for placing in _placings(frames[0].geometry, geometry)),
        key=lambda option: cv2.norm(cut_crops(some, option) * inside, crops[::8] * inside, cv2.NORM_L1),
    )
    inside &= _inside(frames[0].geometry, to_crop)
    crops, sources = crops * inside, cut_crops(frames, to_crop) * inside
    small, small_sources = thumbnails(crops), thumbnails(sources)
    for part in filter(np.any, (~backwards, backwards)):
        if (lag := find_lag(small[part], small_sources, rows[part])) is None:
            return OTHER_FOOTAGE
        rows = rows + lag * part
    if rows.min() < 0 or rows.max() >= len(frames):
        return NO_FRAMES
    levels = patch_means(np.stack([cv2.absdiff(*pair) for pair in zip(crops, sources[rows], strict=True)]))
    if not same_footage(small, small_sources[rows], levels[:, patch_means(inside[None])[0] > 0.5]):
        return OTHER_FOOTAGE
    mask = (levels / 255).astype(np.float16)
    return mask if mask.any() else UNALTERED


def _placings(original: Geometry, fake: Geometry) -> list[np.ndarray]:
    """The ways in which tools bring a frame to another size, each 3 x 3 from the original to the fake.

    Face2Face and NeuralTextures cut both sides; Celeb-DF and UADFV stretch; encoders cut or pad one side.
    """
    before, after = np.array([[original.width, original.height], [fake.width, fake.height]], float)
    centre, stretch = (after - before) / 2, after / before
    options = [(1, 1, *shift) for shift in (np.ceil(centre), np.floor(centre), (0, 0))]
    options.append((*stretch, *(stretch - 1) / 2))
    return [np.array([[a, 0, x], [0, d, y], [0, 0, 1]]) for a, d, x, y in dict.fromkeys(options)]


def _inside(geometry: Geometry, transform: np.ndarray) -> np.ndarray:
    """The crop's pixels that lie wholly within the frame, in each colour."""
    white = np.full((geometry.height, geometry.width), 255, np.uint8)
    return np.dstack([cv2.warpAffine(white, transform, (CROP_SIZE, CROP_SIZE)) == 255] * 3)


class _Reel:
    """A video's frames by number. It holds only those last asked for, and starts again for earlier ones."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stream: Generator[Frame] | None = None
        self._held: list[Frame] = []
        self._first = 0
        self.length: int | None = None  # once the end of an undamaged video has been reached

    def geometry(self) -> Geometry:
        self.frames(0, 0)
        if not self._held:
            raise VideoError("no frame could be decoded")
        return self._held[0].geometry

    def frames(self, first: int, last: int) -> list[Frame]:
        """Damaged frames, and those past either end, are left out."""
        first = max(first, 0)
        if self._stream is None or first < self._first:
            self.close()
            self._stream, self._held = self._decode(), []
        self._first, self._held = first, [frame for frame in self._held if frame.index >= first]
        while (not self._held or self._held[-1].index < last) and (frame := next(self._stream, None)):
            if frame.index >= first:
                self._held.append(frame)
        return [frame for frame in self._held if frame.index <= last]

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def _decode(self) -> Generator[Frame]:
        with open_video(self._path) as decoder:
            yield from read_frames(decoder)
            self.length = None if decoder.fault else decoder.num_frames
