"""Finds where one face gives way to another over several frames: in a dissolve, a wipe or a fade.

In a dissolve, pixels go in a straight line from one picture to the other, and in a wipe they step across at
once. Those of a face that moves do neither. A fade goes through a blank picture.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, product

import numpy as np

from dfpipe.pipeline.faces.likeness import FLASH_FRAMES, SAME_FACE, features, likeness
from dfpipe.pipeline.video.window import Window

LENGTHS = (2, 4, 8, 12, 16, 24, 32, 48, 64)  # in frames, of the spans that are tried
# Lowering a share or raising the straying finds dissolves between faces that move more, and takes more fast
# turns of a head for one. Over a few frames any movement is nearly straight, so short spans must do better.
_SHORT_AND_LONG = (6, 16)
MIN_STRAIGHT_SHARE = (0.32, 0.17)
MAX_STRAYING = (0.14, 0.22)
# The more pixels go straight, the more alike the two faces may be.
_MAX_LIKENESS_BY_SHARE = (0.25, 0.45), (0.56, 0.8)
# A wipe has pixels that step, or that only stay between their ends. So has a head that moves across a plain
# wall, but it leaves most of the picture as it was.
MIN_STEPPED_SHARE = 0.4
MIN_BETWEEN_SHARE = 0.48
_MAX_BETWEEN_STRAYING = 0.33
_MIN_WIPED_SHARE = 0.5
_CHANGED_LEVELS = 12
_FLASH_LEVELS = 30
_MIN_RAMP_FIT = 0.97  # a correlation
_BLANK_CONTRAST = 0.35  # of the face's usual contrast


def find_dissolve(
    window: Window, start: int, boxes: np.ndarray, frames: range, patches: np.ndarray
) -> tuple[int, int] | None:
    """The last frame before, and the first after, the earliest one that touches a face's frames.

    The face has those `boxes` from frame `start` on, and those `patches` in `frames`, which reach further.
    """
    end = start + len(boxes) - 1

    @cache
    def seen(index: int, place: int) -> np.ndarray:
        return features(window, boxes[min(max(place - start, 0), len(boxes) - 1)], index)

    def alike(first: int, last: int) -> float:
        """In one place, or where the face was found in each."""
        middle = (first + last) // 16 * 8 + 4
        return max(likeness(seen(first, a), seen(last, b)) for a, b in [(middle, middle), (first, last)])

    blends = _blends(window, frames, patches, range(start, end), alike)
    found = []
    for since, until in chain(_fades(window, frames, patches), blends):
        first, last = frames[since], frames[until]
        if not (start < last > first + 1 and first < end):  # one step is a jump, if anything
            continue
        # A flash fades in or out too, but then the face is as it was.
        before, after = window.reach(first - FLASH_FRAMES, first), window.reach(last, last + FLASH_FRAMES)
        may_be_flash = np.ptp(patches[since : until + 1].mean(axis=(1, 2))) > _FLASH_LEVELS
        pairs = product(before[::-2], after[::2]) if may_be_flash else [(first, last)]
        limit = SAME_FACE if may_be_flash else _MAX_LIKENESS_BY_SHARE[1][1]
        if all(alike(*pair) < limit for pair in pairs):
            found.append((first, last))
    if not found:
        return None
    first, last = min(found)
    return first, max(it[1] for it in found if it[0] < last)


def may_be_dissolving(patches: np.ndarray, least: int) -> bool:
    """Whether one could have been under way for the last `least` frames, or for longer."""
    last = len(patches) - 1
    firsts = [last - length for length in (least, least + 6, least + 16) if length <= last]
    spans = np.array([(first, last) for first in firsts], int).reshape(-1, 2)
    size, off_line, *_ = _paths(patches, spans)
    straight = ((size > _CHANGED_LEVELS / 3) & (off_line < 0.12 * size + 0.5)).mean(axis=1)
    contrast = _contrast(patches[::-4])
    return bool((straight > 0.2).any() or contrast[0] < _BLANK_CONTRAST * contrast.max())


def _blends(
    window: Window, frames: range, patches: np.ndarray, steps: range, alike: Callable[[int, int], float]
) -> Iterator[tuple[int, int]]:
    """The ends of each dissolve or wipe that may touch those steps, as rows of `patches`."""
    spans = _spans(len(patches))
    spans = spans[(frames[0] + spans[:, 1] >= steps.start) & (frames[0] + spans[:, 0] < steps.stop)]
    size, off_line, off_ends, outside = _paths(patches, spans)
    lengths, changed = spans[:, 1] - spans[:, 0], size > _CHANGED_LEVELS
    straying = (off_line.mean(axis=1) + 0.25) / (size.mean(axis=1) + 1e-3)
    straight = (changed & (off_line < 0.12 * size)).mean(axis=1)
    is_dissolve = straying < np.interp(lengths, _SHORT_AND_LONG, MAX_STRAYING)
    is_dissolve |= straight > np.interp(lengths, _SHORT_AND_LONG, MIN_STRAIGHT_SHARE)
    is_wipe = (changed & (off_ends < 0.08 * size)).mean(axis=1) > MIN_STEPPED_SHARE
    between = ((size > 2 * _CHANGED_LEVELS) & (outside < 0.05 * size)).mean(axis=1)
    is_wipe |= (between > MIN_BETWEEN_SHARE) & (straying < _MAX_BETWEEN_STRAYING)
    extents: list[tuple[int, int]] = []
    # The span that fits a dissolve best has the most change along straight lines.
    order = np.argsort(-(size - 2 * off_line).clip(0).sum(axis=1), kind="stable")
    for row in order[(is_dissolve | is_wipe)[order]].tolist():
        first, last = spans[row].tolist()
        if (
            not any(a < last and first < b for a, b in extents)
            and (is_dissolve[row] or window.changed(frames[first], frames[last]) > _MIN_WIPED_SHARE)
            and alike(frames[first], frames[last]) < np.interp(straight[row], *_MAX_LIKENESS_BY_SHARE)
            and (extent := _extent(patches, first, last))
        ):
            extents.append(extent)
            yield extent


@cache
def _spans(num_frames: int) -> np.ndarray:
    """The first and last frames of each span that is tried."""
    spans = [
        (last - length, last)
        for length in LENGTHS
        for last in range(num_frames - 1, length - 1, -max(length // 4, 1))
    ]
    return np.array(spans, int).reshape(-1, 2)


def _paths(patches: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, ...]:
    """By span and pixel: its change, and how far it is off the line, off the nearer end, and outside both."""
    pixels = patches.reshape(len(patches), -1)[:, ::3].astype(np.float32)
    first, lengths = pixels[spans[:, 0]], spans[:, 1] - spans[:, 0]
    change = pixels[spans[:, 1]] - first
    steps = np.maximum(np.array([[1], [2], [3]]) * lengths // 4, 1)  # to the span's quarters
    moved = pixels[spans[:, 0] + steps] - first
    size, gone, left = np.abs(change), np.abs(moved), np.abs(change - moved)
    off_line = np.abs(moved - (steps / lengths).astype(np.float32)[..., None] * change)
    return (
        size,
        off_line.mean(axis=0),
        np.minimum(gone, left).mean(axis=0),
        ((gone + left).mean(axis=0) - size) / 2,
    )


def _extent(patches: np.ndarray, first: int, last: int) -> tuple[int, int] | None:
    """The last frame before a dissolve and the first after it, given a span that holds some of it.

    None where the change does not last, as with a flash or a nod.
    """
    margin = max((last - first) // 2, 6)
    times = np.arange(max(first - margin, 0), min(last + margin + 1, len(patches)))
    pixels = patches.reshape(len(patches), -1)[:, ::3].astype(np.float32)
    change = pixels[last] - pixels[first]
    # The pixels that change most have the say, less the outliers, which only show the face move.
    telling = np.abs(change) >= max(float(np.median(np.abs(change))), 1)
    if not telling.any():
        return None
    ratios = np.sort((pixels[times] - pixels[first])[:, telling] / change[telling], axis=1)
    shares = ratios[:, ratios.shape[1] // 8 : ratios.shape[1] - ratios.shape[1] // 8].mean(axis=1)
    # The ramp between two levels that follows the new picture's share best.
    starts, ends = (times[it] for it in np.triu_indices(len(times), 1))
    ramps = np.clip((times - starts[:, None]) / (ends - starts)[:, None], 0, 1)
    ramps -= ramps.mean(axis=1, keepdims=True)
    fits = ramps @ shares / (np.linalg.norm(ramps, axis=1) * np.linalg.norm(shares - shares.mean()))
    best = np.argmax(fits)
    return (int(starts[best]), int(ends[best])) if fits[best] >= _MIN_RAMP_FIT else None


def _fades(window: Window, frames: range, patches: np.ndarray) -> Iterator[tuple[int, int]]:
    """For each run of nearly blank patches, where the contrast begins to fall and where it is back."""
    contrast = _contrast(patches)
    is_blank = contrast < _BLANK_CONTRAST * np.sort(contrast)[len(contrast) * 3 // 4]
    edges = np.flatnonzero(np.diff(is_blank, prepend=False, append=False)).reshape(-1, 2)
    for first, last in (edges - [1, 0]).tolist():
        if first >= 0 and last < len(contrast):
            blank = frames[first + 1 + int(contrast[first + 1 : last].argmin())]
            while first and contrast[max(first - 3, 0) : first].max() > 1.04 * contrast[first]:
                first -= 1
            while contrast[last : last + 4].max() > 1.04 * contrast[last]:
                last += 1
            if window.changed(frames[first], blank) > _MIN_WIPED_SHARE:  # or the face only moved off
                yield first, last


def _contrast(patches: np.ndarray) -> np.ndarray:
    return patches.reshape(len(patches), -1)[:, ::3].std(axis=1, dtype=np.float32)
