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

from dfpipe.errors import VideoError, reading_source
from dfpipe.pipeline.faces.crops import cut_crops
from dfpipe.pipeline.store.arrays import MASK_SIDE
from dfpipe.pipeline.video.decode import open_video
from dfpipe.pipeline.video.frame import Frame, Geometry
from dfpipe.pipeline.video.shots import read_frames
from dfpipe.records import CLIP_FRAMES, CROP_SIZE, Clip

UNREADABLE = "the original cannot be decoded"
NO_FRAMES = "the original lacks those frames"
OTHER_FOOTAGE = "the original shows other footage"
UNALTERED = "the face is the same as in the original"
REACH = 4  # frames on either side of the expected ones that are looked at
_BETTER = 0.9  # other frames replace the expected ones where they differ less by this factor
_SMALL = 4 * MASK_SIDE
# The closest quarter of a frame's patches may differ by this many levels. Raising it lets in other scenes.
MAX_BACKGROUND_LEVELS = 12
# How well a quarter of the moving patches must follow the original. Lowering it lets in other moments.
MIN_MOTION_CORRELATION = 0.5
_MOTION_FRAMES = 2
_STILL_LEVELS = 1.5  # noise alone can change a thumbnail by this much
_LEAST_MOVING = 30  # patches; where only eyes and lips move, a forgery may have changed all of them


def make_masks(
    clips: Sequence[Clip], fake: Path, original: Path, *, perturbed: bool = False, bounces: bool = False
) -> list[np.ndarray | str]:
    """For each of the fake's clips a float16 (32, 14, 14), or the reason why it has none.

    `perturbed` clips are cut again from the clean file, since the perturbation is no part of the forgery.
    A fake that `bounces`, as Face2Face's do, goes on past the original's end by playing it backwards.
    """
    masks: list[np.ndarray | str] = [NO_FRAMES] * len(clips)
    order = sorted(range(len(clips)), key=lambda number: clips[number].start_frame)
    with reading_source(), closing(_FrameReader(fake)) as forged, closing(_FrameReader(original)) as source:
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


class _FrameReader:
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


def patch_means(images: np.ndarray) -> np.ndarray:
    """Square images (T, H, W, ...) to (T, 14, 14)."""
    rows = images.reshape(len(images), MASK_SIDE, images.shape[1] // MASK_SIDE, -1).mean(2, np.float32)
    return rows.reshape(len(images), MASK_SIDE, MASK_SIDE, -1).mean(3)


def thumbnails(crops: np.ndarray) -> np.ndarray:
    """Gray and small, so that they show movement and little of the noise."""
    gray = cv2.cvtColor(crops.reshape(-1, CROP_SIZE, 3), cv2.COLOR_RGB2GRAY)
    small = cv2.resize(gray, (_SMALL, _SMALL * len(crops)), interpolation=cv2.INTER_AREA)
    return small.reshape(-1, _SMALL, _SMALL).astype(np.float32)


def find_lag(fake: np.ndarray, original: np.ndarray, expected: np.ndarray) -> int | None:
    """What to add to `expected`, the rows of `original` behind the fake's thumbnails. None is out of reach.

    It is one lag for all: frame by frame, a forged mouth would find the frame that hides it best.
    """
    costs = {}
    for lag in sorted(range(-REACH, REACH + 1), key=abs):
        there = (expected + lag >= 0) & (expected + lag < len(original))
        if there.any():  # the root lets the many unaltered pixels outvote the few altered ones
            cost = np.sqrt(np.abs(fake[there] - original[expected[there] + lag])).mean()
            costs[lag] = cost if lag else _BETTER * cost
    best = min(costs, key=costs.__getitem__)
    return None if abs(best) == REACH else best


def same_footage(fake: np.ndarray, original: np.ndarray, differences: np.ndarray) -> bool:
    """A forgery leaves some background as it was, and some of it moves as its original does.

    It takes both videos' thumbnails, and the `differences` (T, patches) of the patches that both show.
    """
    forged, change = (it[_MOTION_FRAMES:] - it[:-_MOTION_FRAMES] for it in (fake, original))
    shared, energy, forged_energy = (
        patch_means(product).mean(0) for product in (forged * change, change**2, forged**2)
    )
    moving = energy > _STILL_LEVELS**2
    correlations = shared[moving] / np.sqrt(energy * forged_energy + 1e-6)[moving]
    if not differences.size or np.quantile(differences, 0.25, axis=1).max() > MAX_BACKGROUND_LEVELS:
        return False
    return bool(moving.sum() < _LEAST_MOVING or np.quantile(correlations, 0.75) > MIN_MOTION_CORRELATION)
