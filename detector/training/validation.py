"""Scoring the validation videos exactly as a report would, and ranking epochs by the result."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dfpipe.detector.data.sampler import read_ahead
from dfpipe.detector.inference import predict
from dfpipe.detector.metrics import auc, to_probabilities, video_score
from dfpipe.detector.models.base import Model
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.errors import DfpipeError
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import Clip, Video


@dataclass(frozen=True)
class Validation:
    auc: float
    loss: float  # the cross-entropy of the videos' scores, with the two classes weighted alike
    scores: list[float]  # a video
    probabilities: list[list[float]]  # a video, a clip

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
) -> Validation | None:
    """Each process scores its share of the videos. None where one of them was interrupted."""
    context.broadcast(model.buffers())  # the leader's BatchNorm statistics are the ones that are saved
    scorer = copy.deepcopy(model).for_inference()

    def clips() -> Iterator[tuple[int, Clip]]:
        for index in range(context.rank, len(videos), context.world_size):
            yield from ((index, clip) for clip in store.clips(videos[index]))

    def read(job: tuple[int, Clip]) -> tuple[int, int, dict[str, np.ndarray]]:
        index, clip = job
        return index, clip.track, {name: clip.arrays[name] for name in scorer.inputs}

    mine = []
    for index, track, arrays in read_ahead(read, clips(), context.loader_threads):
        if interrupted():
            break
        mine.append((index, track, float(predict(scorer, arrays, context.device)["logit"])))
    if context.all_reduce(interrupted())[0]:
        return None

    tracks: list[list[int]] = [[] for _ in videos]
    probabilities: list[list[float]] = [[] for _ in videos]
    for share in context.all_gather(mine):
        for index, track, logit in share:
            if not np.isfinite(logit):
                raise DfpipeError(
                    f"The score of {videos[index].id} is not finite: lower learning_rate in --config."
                )
            tracks[index].append(track)
            probabilities[index].append(float(to_probabilities(logit)))
    scores = np.array([video_score(*video) for video in zip(tracks, probabilities, strict=True)])
    fake = np.array([video.label == "fake" for video in videos])
    losses = -np.log(np.where(fake, scores, 1 - scores).clip(min=1e-15))
    loss = float(losses[fake].mean() + losses[~fake].mean()) / 2
    return Validation(auc(fake, scores), loss, scores.tolist(), probabilities)
