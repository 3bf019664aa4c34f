"""Scoring the validation videos exactly as a report would, and ranking epochs by the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dfpipe.detector.data.batches import self_blended
from dfpipe.detector.data.selection import SELF_BLENDED
from dfpipe.detector.inference import Predictor
from dfpipe.detector.metrics import auc
from dfpipe.detector.models.base import Model
from dfpipe.detector.scoring import SampleScore, score_stored, video_score
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.step import copy_model
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import Video
from dfpipe.terminal import ProgressBar

Scores = dict[str, list[SampleScore]]  # by video id


@dataclass(frozen=True)
class Validation:
    """How well one epoch's weights did on the validation videos."""

    auc: float
    loss: float  # the cross-entropy of the videos' scores, with the two classes weighted alike

    @classmethod
    def of(cls, videos: Sequence[Video], samples: Mapping[str, list[SampleScore]]) -> Self:
        scores = np.array([video_score(samples[video.id]) for video in videos])
        fake = np.array([video.label == "fake" for video in videos])
        losses = -np.log(np.where(fake, scores, 1 - scores).clip(min=1e-15))
        return cls(auc(fake, scores), float(losses[fake].mean() + losses[~fake].mean()) / 2)

    def beats(self, other: "Validation | None") -> bool:
        """A few videos soon give an AUC of 1. The loss then prefers the wider margin."""
        return other is None or (round(self.auc, 9), -self.loss) > (round(other.auc, 9), -other.loss)


def validate(
    model: Model,
    store: Store,
    videos: Sequence[Video],
    context: DistributedContext,
    *,
    interrupted: Callable[[], bool],
    bar: ProgressBar | None = None,
) -> Scores | None:
    """Each process scores its share of the videos. None where one of them was interrupted."""
    context.broadcast(model.buffers())  # the main process's BatchNorm statistics are the ones that are saved
    predictor = Predictor(copy_model(model).for_inference(), context.device)
    mine: Scores = {}
    for place, video in [*enumerate(videos, 1)][context.rank :: context.world_size]:
        if interrupted():
            break
        if bar:
            bar.advance(0, f"validating video {place} of {len(videos)}")
        is_blended = video.perturbation == SELF_BLENDED
        stored = replace(video, perturbation=None) if is_blended else video
        clips, stills = store.clips(stored), store.stills(stored)
        if is_blended:
            clips, stills = self_blended(
                clips, stills, store.settings.residual, seed=int(str(video.sha256)[:8], 16)
            )
        mine[video.id] = score_stored(predictor, clips, stills, store.people(stored))
    if context.all_reduce(interrupted())[0]:
        return None
    return {name: samples for share in context.all_gather(mine) for name, samples in share.items()}
