"""Balanced batches that depend only on the seed and the step, read ahead of the model.

An epoch is one random clip of each video of the commoner class, and as many of the rarer class, whose
videos take turns. It is rounded up to whole batches.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from detector.inference import to_tensor
from detector.models.base import Batch
from pipeline.records import Clip, Video
from pipeline.settings import CLIP_FRAMES
from pipeline.store.reader import Store

MASK_SHAPE = (CLIP_FRAMES, 14, 14)
_WIDTH_AXIS = {"frames": 3, "spectrum": 3, "mask": 3}  # in a batch

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Draw:
    video: Video
    position: float  # 0..1 among the clips of its main face
    flip: bool


class Sampler:
    def __init__(self, videos: Sequence[Video], *, batch_size: int, seed: int, flip: bool) -> None:
        self._classes = [[video for video in videos if video.label == label] for label in ("real", "fake")]
        self._batch_size, self._seed, self._flip = batch_size, seed, flip
        self.steps_per_epoch = math.ceil(2 * max(map(len, self._classes)) / batch_size)

    def epoch(self, epoch: int) -> list[list[Draw]]:
        """Its batches."""
        random = np.random.default_rng([self._seed, epoch])
        size = self.steps_per_epoch * self._batch_size
        videos = []
        for members, share in zip(self._classes, (size // 2, size - size // 2), strict=True):
            videos += [members[index] for index in np.resize(random.permutation(len(members)), share)]
        draws = [
            Draw(videos[index], random.random(), self._flip and random.random() < 0.5)
            for index in random.permutation(size)
        ]
        return [draws[start : start + self._batch_size] for start in range(0, size, self._batch_size)]


def read_batch(store: Store, draws: Sequence[Draw], inputs: Sequence[str]) -> dict[str, np.ndarray]:
    """Only the arrays named in `inputs` are read."""
    faces = (store.main_clips(draw.video) for draw in draws)
    clips = [face[int(draw.position * len(face))] for draw, face in zip(draws, faces, strict=True)]
    fake = [draw.video.label == "fake" for draw in draws]
    batch = {name: np.stack([clip.arrays[name] for clip in clips]) for name in inputs if name != "mask"}
    if "mask" in inputs:
        pairs = list(zip(clips, fake, strict=True))
        batch["has_mask"] = np.array([not is_fake or has_mask(clip) for clip, is_fake in pairs])
        blank = np.zeros(MASK_SHAPE, np.float32)
        masks = [clip.arrays["mask"] if is_fake and has_mask(clip) else blank for clip, is_fake in pairs]
        batch["mask"] = np.stack(masks, dtype=np.float32)
    return batch | {"label": np.array(fake, np.float32), "flip": np.array([draw.flip for draw in draws])}


def has_mask(clip: Clip) -> bool:
    return "mask" in list(clip.arrays)  # `in` on a mapping would read the array


def on_device(arrays: dict[str, np.ndarray], device: torch.device) -> Batch:
    """Clips are mirrored here, where it is cheap. A mirrored clip's spectrum is its spectrum, mirrored."""
    batch = {name: to_tensor(array, device) for name, array in arrays.items() if name != "flip"}
    for name in _WIDTH_AXIS.keys() & batch.keys():
        for index in np.flatnonzero(arrays["flip"]).tolist():
            batch[name][index] = batch[name][index].flip(_WIDTH_AXIS[name] - 1)
    return batch


def read_ahead(read: Callable[[Job], Result], jobs: Iterable[Job], threads: int) -> Iterator[Result]:
    """`map`, a few jobs ahead. Threads suffice: decompression releases the GIL."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="dfpipe-loader")
    try:
        for job in jobs:
            pending.append(pool.submit(read, job))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
