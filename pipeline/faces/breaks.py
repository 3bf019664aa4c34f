"""Finds where a face does not carry on: a cut, another face, a jump cut or a dissolve.

Only the face is judged, and by its features, so flashes, changing slides and stutters break nothing.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from dfpipe.pipeline.faces.dissolves import LENGTHS, find_dissolve, may_be_dissolving
from dfpipe.pipeline.faces.likeness import FLASH_FRAMES, MARGIN, SAME_FACE, features, likeness
from dfpipe.pipeline.video.window import Window

CUTS, JUMPS, DISSOLVES = "cuts", "jumps of the face", "dissolves"

# A jump changes the face by this many levels, and this many times as much as the frames around do.
# A forgery that flickers changes it and changes it back, and so is kept.
JUMP_LEVELS = 7
JUMP_RATIO = 3
SAME_POSE = 0.85  # the likeness, with no shift allowed, under which one face has jumped
REACH = 4  # frames on each side of a step that it is compared with
_REACH_SECONDS = 0.22  # and no fewer than these, which hold a new frame of even a slow call
_REPEAT_LEVELS = 0.4
_STALL_SECONDS = 0.5
_STALL_PERIODS = 2.5
_MAX_AHEAD = 40


@dataclass(frozen=True)
class Break:
    cause: str
    first: int  # the first frame that does not continue the face
    resume: int  # the first that is wholly of what follows


def find_break(window: Window, start: int, boxes: np.ndarray, *, is_continued: bool) -> Break | None:
    """The first break in a face that has those `boxes` from frame `start` on.

    With `is_continued`, the step into `start` counts too.
    """
    end, box = start + len(boxes) - 1, boxes.mean(axis=0)
    frames = window.reach(start - LENGTHS[-1], end + REACH)
    patches = _patches(window, box, frames)
    changes, seconds = _changes(patches), [window.sketches[index].seconds for index in frames]
    found = []
    for step in sudden_steps(changes, seconds):
        if start - is_continued <= frames[step] < end:
            # After a stall or a flash the same face may be anywhere near. Otherwise it must keep its pose.
            is_light = abs(patches[step + 1].mean() - patches[step].mean()) > changes[step] / 2
            shifts = is_light or _stalls(changes, seconds, step)
            index, own = frames[step + 1], boxes[max(frames[step] - start, 0)]
            if _likeness_across(window, own, index, shifts=shifts) < (SAME_FACE if shifts else SAME_POSE):
                found.append(Break(JUMPS, index, index))
                break
    # A dissolve that has only just begun shows what it is in the frames after the clip.
    while frames[-1] < end + _MAX_AHEAD and may_be_dissolving(patches, frames[-1] - end + 2):
        if (longer := window.reach(frames[0], frames[-1] + REACH)) == frames:
            break
        frames, patches = longer, _patches(window, box, longer)
    if ends := find_dissolve(window, start, boxes, frames, patches):
        found.append(Break(DISSOLVES, max(ends[0] + 1, start), ends[1]))
    return min(found, key=lambda it: (it.first, -it.resume), default=None)


def is_cut_off(window: Window, box: np.ndarray, index: int) -> bool:
    """Whether the face in that box is gone, where the picture changes at once from the frame before."""
    return _likeness_across(window, box, index) < SAME_FACE


def sudden_steps(changes: np.ndarray, seconds: list[float]) -> list[int]:
    """The `changes` from frame to frame that stand out from those around. `seconds` are the frames' times."""
    steps = []
    for step in np.flatnonzero(changes > JUMP_LEVELS).tolist():
        first, last = np.searchsorted(
            seconds, [seconds[step] - _REACH_SECONDS, seconds[step + 1] + _REACH_SECONDS]
        )
        before, after = (
            changes[max(min(first, step - REACH), 0) : step],
            changes[step + 1 : max(last - 1, step + 1 + REACH)],
        )
        if changes[step] > JUMP_RATIO * max([0, *before, *after]):
            steps.append(step)
    return steps


def _stalls(changes: np.ndarray, seconds: list[float], step: int) -> bool:
    """Whether that step makes up for frames that were dropped, or in which the picture stood still."""
    since = step
    while since and changes[since - 1] < _REPEAT_LEVELS:
        since -= 1
    period = float(np.median(np.diff(seconds)))
    return _STALL_PERIODS * period < seconds[step + 1] - seconds[since] <= _STALL_SECONDS + period


def _likeness_across(window: Window, box: np.ndarray, index: int, *, shifts: bool = True) -> float:
    """Of the frames just before `index` and those from it on, over what the face's own movement leaves."""
    before, after = (
        [features(window, box, it) for it in window.reach(*ends)]
        for ends in ((index - FLASH_FRAMES, index - 1), (index, index + FLASH_FRAMES))
    )
    pairs = [(before[-1], later) for later in after] + [(earlier, after[0]) for earlier in before[:-1]]
    own = max((likeness(*pair, shifts=shifts) for pair in pairwise(before[-3:])), default=1)
    return max(likeness(*pair, shifts=shifts) for pair in pairs) / max(own, 0.75)


def _patches(window: Window, box: np.ndarray, frames: range) -> np.ndarray:
    """int16 (frame, y, x): one place in each sketch, at most 32 pixels a side."""
    x, y, side = window.square(box)
    half, limits = max(MARGIN * side / 2, 8), window.sketches[frames[0]].pixels.shape
    stride = math.ceil(half / 32)
    rows, columns = (
        slice(int(np.clip(centre - half, 0, max(limit - 4, 0))), max(int(centre + half), 4), stride)
        for centre, limit in zip((y, x), limits, strict=True)
    )
    stack = np.array([window.sketches[index].pixels[rows, columns] for index in frames])
    height, width = (max(size // 2, 1) for size in stack.shape[1:])
    tall = stack[:, : 2 * height, : 2 * width].reshape(-1, min(2 * width, stack.shape[2]))
    small = cv2.resize(tall, (width, height * len(stack)), interpolation=cv2.INTER_AREA)
    return small.reshape(-1, height, width).astype(np.int16)


def _changes(patches: np.ndarray) -> np.ndarray:
    """The mean change in level at each step, in the face itself."""
    down, across = (size // 6 for size in patches.shape[1:])
    inner = patches[:, down : patches.shape[1] - down, across : patches.shape[2] - across]
    return np.abs(inner[1:] - inner[:-1]).mean(axis=(1, 2))
