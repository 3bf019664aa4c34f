"""A few numbers by which a video is known again after it was re-encoded, trimmed, mirrored or letterboxed.

The thumbnail survives the heaviest compression, but only in a copy with the same start and framing.
A trace is how one face looks and moves. It comes from the aligned crops, so the framing does not matter,
and two traces are slid along each other, so the start does not matter either.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.fft import irfft, rfft
from numpy.typing import ArrayLike

from dfpipe.records import CLIP_FRAMES, CROP_SIZE, Clip

TRACE_CLIPS = 8  # of each face
TRACE_FACES = 2
TRACE_RATE = 30  # samples a second, whatever the video's frame rate

# Lowering any of these finds rougher copies, and risks taking another take of the scene for one.
SAME_PICTURE, SAME_SCENE, SAME_MOTION, SAME_LOOK = 0.997, 0.97, 0.9, 0.75  # correlations
SAME_MOVEMENT = 1.1  # Fisher's z of the correlation, times the root of the seconds that it holds for
OTHER_MOVEMENT = 0.2  # two videos with one first picture whose traces correlate less are different takes
FEW_SOURCES = 3  # a picture that more sources share does not identify one

_SIDE, _LOOK_SIDE = 28, 8
_LEAST_OVERLAP = 0.75 * TRACE_RATE
_NEAREST = 48  # faces whose movement is compared, so that time and false matches grow only with the videos
_BLOCK = 2**23  # correlations at a time: 32 MB
_FFT = 512
# The weights of shifts across and down, a turn, stretches down and across and the jaw, and their signs
# in a mirror.
_WEIGHTS, _MIRROR = np.array([1.5, 1.5, 1.2, 1, 1, 1]), np.array([-1, 1, -1, 1, 1, 1], np.float32)


@dataclass(frozen=True)
class Fingerprint:
    """What is kept of a video to know its copies. No face can be recognised from it."""

    thumbnail: list[int] | None  # 16 x 16 gray levels of its first clip's first frame, or first still's
    motion: list[float]  # `Clip.motion` of its first clip; empty where it has only stills
    traces: tuple[str, ...] = ()  # of its largest faces; runs of format 1 have none


class TraceBuilder:
    """Takes a video's clips as they come, and gives the traces of its largest faces."""

    def __init__(self, clips: Iterable[Clip] = ()) -> None:
        self._faces: dict[int, list[tuple[float, np.ndarray, np.ndarray, np.ndarray]]] = defaultdict(list)
        self._left = TRACE_CLIPS * TRACE_FACES
        for clip in clips:
            self.add(clip)

    def add(self, clip: Clip) -> None:
        if self._left and len(face := self._faces[clip.track]) < TRACE_CLIPS:
            self._left -= 1
            times = np.linspace(clip.start_seconds, clip.end_seconds, CLIP_FRAMES, endpoint=False)[1:]
            face.append((clip.face_width, times, *_look_and_movement(clip.frames)))

    def traces(self) -> tuple[str, ...]:
        faces = sorted(filter(None, self._faces.values()), key=lambda face: -sum(clip[0] for clip in face))
        return tuple(_encode(*list(zip(*face, strict=True))[1:]) for face in faces[:TRACE_FACES])


def _look_and_movement(crops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A tiny mean crop, and six numbers of motion for each frame, by Lucas and Kanade's method."""
    sparse = cv2.resize(crops.reshape(-1, CROP_SIZE, 3), None, fx=0.25, fy=0.25)
    gray: np.ndarray = cv2.cvtColor(sparse, cv2.COLOR_RGB2GRAY).astype(np.float32)
    gray = cv2.resize(gray, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).reshape(-1, _SIDE, _SIDE)
    both = gray[1:] + gray[:-1]
    across, down = both[:, 1:-1, 2:] - both[:, 1:-1, :-2], both[:, 2:, 1:-1] - both[:, :-2, 1:-1]
    y, x = (np.indices(across.shape[1:], np.float32) - (_SIDE - 3) / 2) / (_SIDE / 4)
    fields = [across, down, across * y - down * x, down * y, across * x, down * y * y]
    basis = np.stack(fields, 1).reshape(len(both), len(fields), -1)
    weighted = basis * np.exp(-(x * x + y * y) / 2.5).ravel()
    normal = weighted @ basis.mT
    normal += 1e-3 * (normal[:, :1, :1] + 1) * np.eye(len(fields), dtype=np.float32)
    change = np.diff(gray, axis=0)[:, 1:-1, 1:-1].reshape(len(both), -1, 1)
    look = cv2.resize(gray.mean(axis=0), (_LOOK_SIDE, _LOOK_SIDE), interpolation=cv2.INTER_AREA)
    return look, np.linalg.solve(normal, weighted @ change)[..., 0]


def _encode(times: Sequence[np.ndarray], looks: Sequence[np.ndarray], steps: Sequence[np.ndarray]) -> str:
    """The look in 64 bytes, and then six bytes for each sample of the movement."""
    seconds = np.concatenate(times)
    grid = seconds[0] + np.arange(_FFT // 2) / TRACE_RATE
    grid = grid[grid <= seconds[-1]]
    movement = np.column_stack([np.interp(grid, seconds, column) for column in np.concatenate(steps).T])
    # Slow turns of the head look alike in any two videos, and the fastest changes are the codec's.
    movement = cv2.GaussianBlur(movement, (1, 7), 0.8) - 0.6 * cv2.GaussianBlur(movement, (1, 25), 4)
    movement *= _WEIGHTS / (movement.std(axis=0) + 1e-5)
    size = np.linalg.norm(movement, axis=1, keepdims=True)
    movement /= size + np.median(size) + 1e-3  # so that one jerk does not decide
    look = np.mean(looks, axis=0).round().astype(np.uint8)
    return b64encode(look.tobytes() + (127 * movement).round().astype(np.int8).tobytes()).decode()


def find_copies(
    candidates: Sequence[Fingerprint], known: Sequence[Fingerprint], groups: Sequence[str]
) -> set[tuple[int, int]]:
    """The pairs of a candidate and a known video, by index, that show the same footage.

    `groups` are those of the known videos. Where a candidate is itself known, its own pair is among them.
    """
    return _by_picture(candidates, known, groups) | _by_trace(candidates, known)


def _by_picture(
    candidates: Sequence[Fingerprint], known: Sequence[Fingerprint], groups: Sequence[str]
) -> set[tuple[int, int]]:
    """Takes from one fixed camera share their picture, so there the motion must agree too."""
    pictures, known_pictures = (_units([it.thumbnail for it in side], 256) for side in (candidates, known))
    motions, known_motions = (
        _units([it.motion for it in side], CLIP_FRAMES - 1) for side in (candidates, known)
    )
    sources = np.unique(groups, return_inverse=True)[1]
    pairs = set()
    for row, likeness in _likenesses(pictures, known_pictures, 16, SAME_PICTURE):
        same = np.flatnonzero(likeness >= SAME_PICTURE)
        in_step = known_motions[same] @ motions[row] >= SAME_MOTION
        # Where nothing moves in either, the picture is all that there is to go by.
        in_step |= ~known_motions[same].any(axis=1) & ~motions[row].any()
        is_rare = len(np.unique(sources[likeness >= SAME_SCENE])) <= FEW_SOURCES
        pairs |= {
            (row, other)
            for other, agrees in zip(same.tolist(), in_step, strict=True)
            if agrees or (is_rare and not _move_differently(candidates[row], known[other]))
        }
    return pairs


def _move_differently(first: Fingerprint, second: Fingerprint) -> bool:
    if not (first.traces and second.traces) or min(np.median(it.motion) for it in (first, second)) < 0.5:
        return False  # a calm face's movement is lost in the codec's noise
    ours, theirs = (_decode(it.traces[0])[1] for it in (first, second))
    ours, theirs = ours[: len(theirs)], theirs[: len(ours)]
    agreement = max((ours * sign * theirs).sum() for sign in (1, _MIRROR))
    return bool(agreement < OTHER_MOVEMENT * np.linalg.norm(ours) * np.linalg.norm(theirs))


def _by_trace(candidates: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> set[tuple[int, int]]:
    ours, theirs = (
        [(n, trace) for n, it in enumerate(side) for trace in it.traces] for side in (candidates, known)
    )
    looks, known_looks = (
        _units([_decode(it)[0] for _, it in side], _LOOK_SIDE**2) for side in (ours, theirs)
    )
    spectra = lru_cache(4096)(_spectra)
    pairs = set()
    for row, likeness in _likenesses(looks, known_looks, _LOOK_SIDE, SAME_LOOK):
        alike = np.flatnonzero(likeness >= SAME_LOOK)
        alike = alike[np.argsort(-likeness[alike], kind="stable")[:_NEAREST]]
        own, others = spectra(ours[row][1]), np.array([spectra(theirs[other][1]) for other in alike]).conj()
        # Each product of spectra is a sum over the overlap, at every shift at once.
        movement, energy, extent = others[:, :-2], others[:, -2], others[:, -1]
        products = [(movement * (own[:-2] * sign)).sum(axis=1) for sign in (1, _MIRROR[:, None])]
        *shared, own_energy, other_energy, overlap = irfft(
            [*products, extent * own[-2], energy * own[-1], extent * own[-1]]
        )
        correlation = np.maximum(*shared) / np.sqrt(np.maximum(own_energy * other_energy, 1e-2))
        evidence = np.arctanh(correlation.clip(0, 0.999)) * np.sqrt(
            np.where(overlap > _LEAST_OVERLAP, overlap, 0) / TRACE_RATE
        )
        pairs |= {(ours[row][0], theirs[other][0]) for other in alike[evidence.max(axis=1) >= SAME_MOVEMENT]}
    return pairs


def _decode(trace: str) -> tuple[np.ndarray, np.ndarray]:
    data, size = b64decode(trace), _LOOK_SIDE**2
    movement = np.frombuffer(data[size:], np.int8).reshape(-1, len(_MIRROR))
    return np.frombuffer(data[:size], np.uint8), movement / np.float32(127)


def _spectra(trace: str) -> np.ndarray:
    """Of its movement's six numbers, of their energy, and of its extent."""
    movement = _decode(trace)[1].T
    return rfft(np.vstack([movement, np.square(movement).sum(axis=0), np.ones_like(movement[0])]), _FFT)


def _units(values: Sequence[ArrayLike | None], size: int) -> np.ndarray:
    """Rows whose dot products are correlations. One that is missing or blank matches nothing."""
    rows = np.zeros((len(values), size), np.float32)
    for row, value in zip(rows, values, strict=True):
        if np.size(value) == size:  # type: ignore[arg-type]
            row[:] = value
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-3)


def _likenesses(
    pictures: np.ndarray, known: np.ndarray, side: int, least: float
) -> Iterator[tuple[int, np.ndarray]]:
    """The correlations of each picture that comes that close to a known one, as it is or mirrored."""
    step = max(1, _BLOCK // max(len(known), 256))
    for start in range(0, len(pictures), step):
        block = pictures[start : start + step]
        mirrored = block.reshape(-1, side, side)[:, :, ::-1].reshape(block.shape)
        likeness = np.maximum(block @ known.T, mirrored @ known.T)
        for row in np.flatnonzero(likeness.max(axis=1, initial=0) >= least).tolist():
            yield start + row, likeness[row]
