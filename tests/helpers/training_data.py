"""Synthetic stores for the models' tests: grainy still pictures, where a fake has a patch that flickers."""

import functools

import numpy as np
from stores import make_clip, write_store

from dfpipe.detector.metrics import auc
from dfpipe.records import Entry

PATCH = np.s_[:, 120:190, 40:110]
GROUPS = {"train": 8, "val": 3, "test": 5}


@functools.cache
def _grain():
    return np.random.default_rng(0).integers(0, 5, (40, 256, 256, 1), np.uint8)


def synthetic_frames(seed, *, fake):
    random = np.random.default_rng(seed)
    picture = random.integers(70, 170, (4, 4, 3), np.uint8).repeat(56, 0).repeat(56, 1)
    time, top, left = random.integers(0, [8, 32, 32])
    frames = picture + _grain()[time : time + 32, top : top + 224, left : left + 224]
    if fake:  # single pixels, which a median filter tells from the picture, go on and off every two frames
        lit = (np.arange(32) + time) % 4 < 2
        frames[PATCH] += (60 * lit[:, None, None, None] * (random.random((70, 70, 1)) < 0.3)).astype(np.uint8)
    return frames


def synthetic_store(path, groups=GROUPS, **options):
    """A real and a fake video of one clip for each group."""

    def videos():
        splits = [split for split, count in groups.items() for _ in range(count)]
        for number, split in enumerate(splits):
            for label in ("real", "fake"):
                entry = Entry(f"{label}/{number}.mp4", label, split, f"made/{number}")
                yield entry, [make_clip(synthetic_frames(number, fake=label == "fake"))]

    return write_store(path, videos(), **options)


def session_store(tmp_path_factory):
    """One store for all the test files that only read it."""
    return _store_at(tmp_path_factory.getbasetemp() / "synthetic.zarr")


_store_at = functools.cache(synthetic_store)


def held_out_auc(detector, store):
    videos = [video for video in store.videos() if video.split == "test"]
    logits = detector.clip_logits(store.clips(video)[0] for video in videos)
    return auc([video.label == "fake" for video in videos], logits)


# Narrower than the tiny presets, for tests of the trainer and not of what is learnt.
SPECTRAL = {"width": 4, "shrink": 4, "epochs": 2, "validate_every": 1}
FTCN = {"width": 2, "epochs": 1, "batch_size": 4, "erase": 0.5}
PWTF = {"ftcn": FTCN, "parts": 2, "epochs": 2, "warm_up_epochs": 1, "batch_size": 4, "micro_batch": 2}
