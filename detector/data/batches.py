"""Reading a batch's samples from the store, with whatever is to be done to their pixels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from dfpipe.detector.data.augment import degrade, self_blend
from dfpipe.detector.data.sampler import Sample
from dfpipe.detector.data.stills import augment_still, forge_still
from dfpipe.detector.inference import to_device
from dfpipe.detector.models.base import Batch
from dfpipe.detector.scoring import nearest_still
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import CLIP_FRAMES, Clip, Residual, Still

MASK_SHAPE = (CLIP_FRAMES, 14, 14)
_WIDTH_AXIS = {"frames": 2, "spectrum": 2, "mask": 2, "stills": 1}  # in one sample


def read_batch(store: Store, samples: Sequence[Sample], inputs: Sequence[str]) -> dict[str, Tensor]:
    """Only the arrays named in `inputs` are read, and the frames of a clip that is to be changed."""
    # In a loader's worker this stacks them straight into shared memory.
    return default_collate([_read(store, sample, inputs) for sample in samples])


def _read(store: Store, sample: Sample, inputs: Sequence[str]) -> dict[str, np.ndarray]:
    is_fake = sample.blend or sample.video.label == "fake"
    item = {
        "label": np.array(is_fake, np.float32),
        "seed": np.array(sample.seed),
    }
    clip = _clip(store, sample) if set(inputs) != {"stills"} else None
    if clip:
        changed = sample.blend or sample.degrade
        arrays = (
            _ChangedClip(clip, store.settings.residual, sample.seed, sample.blend, sample.degrade)
            if changed
            else clip.arrays
        )
        item |= {name: arrays[name] for name in inputs if name in ("frames", "spectrum")}
        if "mask" in inputs:
            known = sample.video.label == "fake" and has_mask(clip)
            item["has_mask"] = np.array(known or not is_fake)
            item["mask"] = (
                clip.arrays["mask"].astype(np.float32) if known else np.zeros(MASK_SHAPE, np.float32)
            )
    if "stills" in inputs:
        image = (
            nearest_still(clip, store.main_stills(sample.video)) if clip else _still(store, sample)
        ).image
        image = forge_still(image, np.random.default_rng([sample.seed, 0])) if sample.blend else image
        item["stills"] = augment_still(
            image, "harsh" if sample.degrade else sample.augment, np.random.default_rng([sample.seed, 1])
        )
    if sample.flip:  # a mirrored clip's spectrum is its spectrum, mirrored
        item |= {name: _mirrored(item[name], axis) for name, axis in _WIDTH_AXIS.items() if name in item}
    return item


def _mirrored(array: np.ndarray, axis: int) -> np.ndarray:
    """As `np.flip`, in a copy. OpenCV is several times as fast, and takes each pixel's bytes as channels."""
    rows = np.ascontiguousarray(array).reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
    return cv2.flip(rows.view(np.uint8), 1).view(array.dtype).reshape(array.shape)


def _clip(store: Store, sample: Sample) -> Clip:
    face = store.main_clips(sample.beside or sample.video)
    clip = face[int(sample.position * len(face))]
    if sample.beside:
        return min(store.main_clips(sample.video), key=lambda own: abs(own.start_frame - clip.start_frame))
    return clip


def _still(store: Store, sample: Sample) -> Still:
    face = store.main_stills(sample.beside or sample.video)
    still = face[int(sample.position * len(face))]
    if sample.beside:
        return min(store.main_stills(sample.video), key=lambda own: abs(own.frame - still.frame))
    return still


@dataclass(eq=False)
class _ChangedClip(Mapping[str, np.ndarray]):
    """A clip's arrays after self-blending or degradation, with a new spectrum only if that is read."""

    clip: Clip
    residual: Residual
    seed: int
    blend: bool
    degrade: bool

    @cached_property
    def frames(self) -> np.ndarray:
        frames = self.clip.frames
        frames = self_blend(frames, np.random.default_rng([self.seed, 0])) if self.blend else frames
        return degrade(frames, np.random.default_rng([self.seed, 1])) if self.degrade else frames

    def __getitem__(self, name: str) -> np.ndarray:
        return self.frames if name == "frames" else spectrum(self.frames, residual=self.residual)

    def __iter__(self) -> Iterator[str]:
        return iter(["frames", "spectrum"])

    def __len__(self) -> int:
        return 2


def self_blended(
    clips: list[Clip], stills: list[Still], residual: Residual, *, seed: int
) -> tuple[list[Clip], list[Still]]:
    """The start of a genuine video as a made-up fake, for validation where the user has no real ones."""
    return (
        [replace(clip, arrays=_ChangedClip(clip, residual, seed, True, False)) for clip in clips[:8]],
        [
            replace(it, arrays={"stills": forge_still(it.image, np.random.default_rng([seed, it.frame]))})
            for it in stills[:32]
        ],
    )


def has_mask(clip: Clip) -> bool:
    return "mask" in list(clip.arrays)  # `in` on a mapping would read the array


def on_device(tensors: Mapping[str, Tensor], device: torch.device) -> Batch:
    return {name: to_device(tensor, device) for name, tensor in tensors.items()}
