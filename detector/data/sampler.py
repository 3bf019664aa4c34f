"""Balanced batches that depend only on the seed and the step.

An epoch is `samples_per_video` random samples of each video of the commoner class, and as many of the rarer
class, whose videos take turns. It is rounded up to whole batches. Self-blended samples take the turns of some
of the fakes, and with `pairs` each fake brings its own real sample.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfpipe.detector.data.stills import Augmentation
from dfpipe.detector.models.base import Config
from dfpipe.records import Video


@dataclass(frozen=True, slots=True)
class Sample:
    """One item of a batch before it is read: which video, which moment, and what is to be done to it."""

    video: Video
    position: float  # 0..1 among the clips or stills of its main face
    flip: bool
    seed: int = 0  # of what is done to its pixels; the two of a pair share it
    blend: bool = False  # a real video, to be forged
    degrade: bool = False
    beside: Video | None = None  # a fake made from this video, whose `position` gives the moment to show
    augment: Augmentation = "none"


class BatchSampler:
    """Draws each epoch's batches from the training videos, as the settings ask."""

    def __init__(self, videos: Sequence[Video], config: Config, *, seed: int) -> None:
        self._config, self._seed, self._batch_size, self._pairs = (
            config,
            seed,
            config.batch_size,
            config.pairs,
        )
        self._copies: dict[str | None, dict[str, Video]] = defaultdict(dict)  # by hash and perturbation
        if config.perturbed_share is not None:
            for video in videos:
                if video.perturbation:
                    self._copies[video.sha256][video.perturbation] = video
            videos = [video for video in videos if not video.perturbation]
        self._classes = [[video for video in videos if video.label == label] for label in ("real", "fake")]
        self._self_blend = config.self_blend if self._classes[1] else 1
        self._classes[1] = self._classes[1] or [replace(video, label="fake") for video in self._classes[0]]
        self.steps_per_epoch = math.ceil(
            2 * config.samples_per_video * max(map(len, self._classes)) / config.batch_size
        )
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
        if self._config.balance_methods:
            counts = Counter(video.method or video.dataset for video in self._classes[1])
            odds = np.array([counts[video.method or video.dataset] ** -0.5 for video in self._classes[1]])
            fakes = [
                self._classes[1][index] for index in random.choice(len(odds), len(fakes), p=odds / odds.sum())
            ]
        drawn: list[Sequence[Sample]]
        if self._pairs:
            drawn = [
                self._pair(reals[index], fakes[index], random) for index in random.permutation(len(fakes))
            ]
        else:
            videos = reals + fakes
            drawn = [[self._sample(videos[index], random)] for index in random.permutation(size)]
        samples = [sample for together in drawn for sample in self._perturbed(together)]
        batches = [samples[start : start + self._batch_size] for start in range(0, size, self._batch_size)]
        if self._pairs:  # passes take every n-th clip, and BatchNorm must not find one class in a pass
            batches = [[batch[index] for index in random.permutation(len(batch))] for batch in batches]
        return batches

    def _sample(self, video: Video, random: np.random.Generator) -> Sample:
        sample = Sample(
            video, random.random(), self._config.flip and random.random() < 0.5, augment=self._config.augment
        )
        # Its own generator, so that turning an option on leaves the other samples as they were.
        options = random.spawn(1)[0]
        sample = replace(
            sample, seed=int(options.integers(2**62)), degrade=options.random() < self._config.degrade
        )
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

    def _perturbed(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Swaps a share of the draws for their copies, under one perturbation that all of them have."""
        if not self._copies:
            return samples
        random = np.random.default_rng([samples[0].seed, 2])
        shared = sorted(set.intersection(*(set(self._copies.get(it.video.sha256, ())) for it in samples)))
        if not shared or random.random() >= (self._config.perturbed_share or 0):
            return samples
        name = shared[random.integers(len(shared))]
        return [
            replace(
                it,
                video=self._copies[it.video.sha256][name],
                beside=it.beside and self._copies[it.beside.sha256][name],
            )
            for it in samples
        ]

    def _stand_ins(self, dataset: str) -> list[Video]:
        """From the fake's own data set where possible, so that the source does not give the label away."""
        return self._reals_of.get(dataset) or self._classes[0]
