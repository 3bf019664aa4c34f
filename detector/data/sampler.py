"""Balanced batches that depend only on the seed and the step, read ahead of the model.

An epoch is one random clip of each video of the commoner class, and as many of the rarer class, whose
videos take turns. It is rounded up to whole batches. Self-blended clips take the turns of some of the
fakes, and with `pairs` each fake brings its own real clip.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch

from dfpipe.detector.data.augment import degrade, self_blend
from dfpipe.detector.inference import to_tensor
from dfpipe.detector.models.base import Batch
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import CLIP_FRAMES, Clip, Residual, Video

MASK_SHAPE = (CLIP_FRAMES, 14, 14)
_WIDTH_AXIS = {"frames": 3, "spectrum": 3, "mask": 3}  # in a batch

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Sample:
    """One item of a batch before it is read: which video, which moment, and what is to be done to it."""

    video: Video
    position: float  # 0..1 among the clips of its main face
    flip: bool
    seed: int = 0  # of what is done to its pixels; the two of a pair share it
    blend: bool = False  # a real video, to be forged
    degrade: bool = False
    beside: Video | None = None  # a fake made from this video, whose `position` gives the moment to show


class BatchSampler:
    """`pairs`, `self_blend` and `degrade` are those of `Config`."""

    def __init__(
        self,
        videos: Sequence[Video],
        *,
        batch_size: int,
        seed: int,
        flip: bool,
        pairs: bool = False,
        self_blend: float = 0,
        degrade: float = 0,
    ) -> None:
        self._classes = [[video for video in videos if video.label == label] for label in ("real", "fake")]
        self._batch_size, self._seed, self._flip = batch_size, seed, flip
        self._pairs, self._self_blend, self._degrade = pairs, self_blend, degrade
        self.steps_per_epoch = math.ceil(2 * max(map(len, self._classes)) / batch_size)
        reals, fakes = self._classes
        # By group, not data set: a video that two data sets share trains under one of their names.
        by_path = {(video.group, video.path, video.perturbation): video for video in reals}
        self._originals = {v.id: by_path.get((v.group, v.original or "", v.perturbation)) for v in fakes}
        self._reals_of: dict[str, list[Video]] = defaultdict(list)
        for video in reals:
            self._reals_of[video.dataset].append(video)

    def remarks(self) -> list[str]:
        """Where the videos do not allow what the options ask."""
        reals, fakes = self._classes
        if not self._pairs or self._self_blend == 1:
            return []
        lone = [video for video in fakes if not self._originals[video.id]]
        remarks = []
        if lone:
            remarks.append(
                f"{len(lone)} of {len(fakes)} training fakes lack their original, so another real video "
                "stands in for it."
            )
        used = {video.id for video in self._originals.values() if video}
        used |= {video.id for name in {v.dataset for v in lone} for video in self._stand_ins(name)}
        if not self._self_blend and len(used) < len(reals):
            remarks.append(
                f"{len(reals) - len(used)} of {len(reals)} real videos are in no pair, and do not train: "
                "self_blend above 0 brings them in."
            )
        return remarks

    def epoch(self, epoch: int) -> list[list[Sample]]:
        """The batches of that epoch, counted from 0. They depend only on the seed and that number."""
        random = np.random.default_rng([self._seed, epoch])
        size = self.steps_per_epoch * self._batch_size
        reals, fakes = (
            [members[index] for index in np.resize(random.permutation(len(members)), share)]
            for members, share in zip(self._classes, (size // 2, size - size // 2), strict=True)
        )
        if self._pairs:
            samples = [
                sample
                for index in random.permutation(len(fakes))
                for sample in self._pair(reals[index], fakes[index], random)
            ]
        else:
            videos = reals + fakes
            samples = [self._sample(videos[index], random) for index in random.permutation(size)]
        batches = [samples[start : start + self._batch_size] for start in range(0, size, self._batch_size)]
        if self._pairs:  # passes take every n-th clip, and BatchNorm must not find one class in a pass
            batches = [[batch[index] for index in random.permutation(len(batch))] for batch in batches]
        return batches

    def _sample(self, video: Video, random: np.random.Generator) -> Sample:
        sample = Sample(video, random.random(), self._flip and random.random() < 0.5)
        # Its own generator, so that turning an option on leaves the other samples as they were.
        options = random.spawn(1)[0]
        sample = replace(sample, seed=int(options.integers(2**62)), degrade=options.random() < self._degrade)
        if video.label == "fake" and options.random() < self._self_blend:
            reals = self._classes[0]
            return replace(sample, video=reals[options.integers(len(reals))], blend=True)
        return sample

    def _pair(self, real: Video, fake: Video, random: np.random.Generator) -> tuple[Sample, Sample]:
        """The two differ in the forgery alone: moment, mirroring and degradation are the same."""
        sample = self._sample(fake, random)
        if sample.blend:
            return replace(sample, video=real), replace(sample, video=real, blend=False)
        if original := self._originals[fake.id]:
            return sample, replace(sample, video=original, beside=fake)
        stand_ins = self._stand_ins(fake.dataset)
        return sample, replace(sample, video=stand_ins[random.integers(len(stand_ins))])

    def _stand_ins(self, dataset: str) -> list[Video]:
        """From the fake's own data set where possible, so that the source does not give the label away."""
        return self._reals_of.get(dataset) or self._classes[0]


def read_batch(store: Store, samples: Sequence[Sample], inputs: Sequence[str]) -> dict[str, np.ndarray]:
    """Only the arrays named in `inputs` are read, and the frames of a clip that is to be changed."""
    clips = [_clip(store, sample) for sample in samples]
    names = [name for name in inputs if name != "mask"]
    arrays = [
        _arrays(clip, sample, names, store.settings.residual)
        for clip, sample in zip(clips, samples, strict=True)
    ]
    batch = {name: np.stack([each[name] for each in arrays]) for name in names}
    fake = [sample.blend or sample.video.label == "fake" for sample in samples]
    if "mask" in inputs:
        masked = [
            sample.video.label == "fake" and has_mask(clip)
            for clip, sample in zip(clips, samples, strict=True)
        ]
        batch["has_mask"] = np.array(masked) | ~np.array(fake)
        blank = np.zeros(MASK_SHAPE, np.float32)
        masks = [clip.arrays["mask"] if known else blank for clip, known in zip(clips, masked, strict=True)]
        batch["mask"] = np.stack(masks, dtype=np.float32)
    return batch | {
        "label": np.array(fake, np.float32),
        "flip": np.array([sample.flip for sample in samples]),
        "seed": np.array([sample.seed for sample in samples], np.int64),
    }


def _clip(store: Store, sample: Sample) -> Clip:
    face = store.main_clips(sample.beside or sample.video)
    clip = face[int(sample.position * len(face))]
    if sample.beside:
        return min(store.main_clips(sample.video), key=lambda own: abs(own.start_frame - clip.start_frame))
    return clip


def _arrays(clip: Clip, sample: Sample, names: Sequence[str], residual: Residual) -> Mapping[str, np.ndarray]:
    """The stored spectrum serves unless the pixels change."""
    if not (sample.blend or sample.degrade):
        return clip.arrays
    frames = clip.frames
    if sample.blend:
        frames = self_blend(frames, np.random.default_rng([sample.seed, 0]))
    if sample.degrade:
        frames = degrade(frames, np.random.default_rng([sample.seed, 1]))
    return {"frames": frames} | (
        {"spectrum": spectrum(frames, residual=residual)} if "spectrum" in names else {}
    )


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
