"""From a video's clips and stills to scores. Validation, `report` and `scan` all score a video this way.

A sample is a clip, or for a model that reads stills a still. A person scores the mean of their samples, and
a video its highest person, so that real faces beside a forged one do not hide it. This imports no torch.
"""

import math
from collections import ChainMap, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from dfpipe.detector.metrics import branch_logits, to_probabilities
from dfpipe.errors import DfpipeError
from dfpipe.files import SpillFile
from dfpipe.pipeline.faces.people import is_fit
from dfpipe.records import CLIP_FRAMES, STILL_SIZE, Clip, Outcome, Person, Still

if TYPE_CHECKING:
    from dfpipe.detector.inference import Prediction, Predictor

STILLS_A_PERSON = 32  # or one in every STILL_SECONDS, where that is more
STILL_SECONDS = 2.0
_TRACK_END_SECONDS = 0.7  # 16 frames of a film: the longest that a face is followed without a still
_LEAST_SECONDS = 0.01
CROP_TO_STILL = np.array([[0.89, 0, 28.3], [0, 0.89, 53.8]])  # it lays a clip's template on a still's


class SampleScore(BaseModel):
    """One scored clip or still."""

    track: int
    person: int = -1  # format 1 knew only tracks
    start_frame: int = 0
    start_seconds: float
    end_seconds: float  # a still stands for the time until the next
    face_width: float
    probability: float
    is_still: bool = False
    clip_rate: float | None = None  # frames a second of the clip that went into a still's score, if one did
    stills_only: float | None = None  # what that still scores without the clip
    branches: dict[str, float] = Field(default_factory=dict)  # each one's part of the logit

    @model_validator(mode="after")
    def _default_person(self) -> Self:
        self.person = self.track if self.person < 0 else self.person
        return self

    def without_clip(self) -> Self:
        """The sample as its still alone scores it."""
        if self.stills_only is None:
            return self
        return self.model_copy(
            update={"probability": self.stills_only, "stills_only": None, "clip_rate": None, "branches": {}}
        )

    @property
    def frame_rate(self) -> float | None:
        """None where the score does not depend on it."""
        return self.clip_rate if self.is_still else _rate(self)


def by_person(samples: Iterable[SampleScore]) -> dict[int, list[SampleScore]]:
    """Each person's samples, in time order."""
    people = defaultdict(list)
    for sample in sorted(samples, key=lambda it: (it.start_seconds, it.track)):
        people[sample.person].append(sample)
    return dict(people)


def mean_score(samples: Iterable[SampleScore]) -> float:
    return fmean(sample.probability for sample in samples)


def highest_person(samples: Iterable[SampleScore]) -> list[SampleScore]:
    """The samples of the person who gives the video its score."""
    return max(by_person(samples).values(), key=mean_score)


def video_score(samples: Iterable[SampleScore]) -> float:
    return mean_score(highest_person(samples))


class StillBuffer:
    """Holds a video's stills on disk until it is known who they show, since only then can they be chosen."""

    def __init__(self) -> None:
        self.stills: list[Still] = []
        self._kept: dict[int, list[float]] = defaultdict(list)

    def add(self, still: Still, *, spill: bool = True) -> None:
        """Of a long track it keeps only as many as can be chosen."""
        kept = self._kept[still.track]
        if is_fit(still) and (
            len(kept) < 2 * STILLS_A_PERSON or still.seconds - kept[-1] >= STILL_SECONDS / 2
        ):
            kept.append(still.seconds)
            self.stills.append(
                replace(still, arrays=_SpilledImage(self._file.put(still.image.tobytes())))
                if spill
                else still
            )

    def choose(self, people: Sequence[Person], each: int = STILLS_A_PERSON) -> list[Still]:
        """For each person who counts, stills that are spread evenly over the time in which they are seen."""
        by_track, chosen = defaultdict(list), []
        for still in self.stills:
            by_track[still.track].append(still)
        for person in people:
            own = sorted((it for track in person.tracks for it in by_track[track]), key=lambda it: it.seconds)
            if own and not person.reason:
                seen = np.cumsum(
                    np.diff([it.seconds for it in own], prepend=own[0].seconds).clip(0, STILL_SECONDS)
                )
                count = max(each, int(seen[-1] / STILL_SECONDS) + 1)
                places = (
                    np.searchsorted(seen, np.linspace(0, seen[-1], count))
                    if len(own) > count
                    else range(len(own))
                )
                chosen += [own[place] for place in sorted(set(places))]
        return chosen

    @cached_property
    def _file(self) -> SpillFile:
        return SpillFile()


@dataclass(frozen=True, eq=False)
class _SpilledImage(Mapping[str, np.ndarray]):
    read: Callable[[], bytes]

    def __getitem__(self, name: str) -> np.ndarray:
        return np.frombuffer(self.read(), np.uint8).reshape(STILL_SIZE, STILL_SIZE, 3)

    def __iter__(self) -> Iterator[str]:
        return iter(["stills"])

    def __len__(self) -> int:
        return 1


@dataclass
class VideoScorer:
    """Scores one video with one model: give it the clips as they come, and then call `finish`."""

    predictor: "Predictor"
    stills: StillBuffer
    _clips: list[tuple[Clip, float, dict[str, float]]] = field(default_factory=list)

    def add_clips(self, clips: Iterable[Clip]) -> "list[Prediction]":
        """Returns the model's prediction for each clip that it can score."""
        if not self.predictor.clip_inputs:
            return []
        predictions, waiting = [], deque[Clip]()

        def fed() -> Iterator[Mapping[str, np.ndarray]]:
            for clip in clips:  # they may be made one by one, and are not all held
                if is_fit(clip) and (arrays := self._arrays(clip)) is not None:
                    waiting.append(replace(clip, arrays={}))
                    yield arrays

        for prediction in self.predictor.predict(fed(), self.predictor.clip_inputs):
            self._clips.append((waiting.popleft(), float(prediction["logit"]), branch_logits(prediction)))
            predictions.append(prediction)
        return predictions

    def finish(self, people: Sequence[Person]) -> list[SampleScore]:
        """The samples of the people who count."""
        person_of = {
            track: person.number for person in people if not person.reason for track in person.tracks
        }
        clips = [it for it in self._clips if it[0].track in person_of]
        if not self.predictor.scores_stills:
            return [
                _sample(
                    clip,
                    person_of,
                    logit,
                    branches,
                    start_frame=clip.start_frame,
                    start_seconds=clip.start_seconds,
                    end_seconds=clip.end_seconds,
                )
                for clip, logit, branches in clips
            ]
        stills, samples = self.stills.choose(people, self.predictor.model.stills_a_person), []
        clips_of = defaultdict(list)
        for scored in clips:
            clips_of[person_of[scored[0].track]].append(scored)
        predictions = self.predictor.predict((still.arrays for still in stills), ["stills"])
        in_view = {person.number: person.spans for person in people}
        for before, still, after, prediction in zip(
            [None, *stills], stills, [*stills[1:], None], predictions, strict=False
        ):
            logit, branches = float(prediction["logit"]), branch_logits(prediction)
            start, end = _time_of(still, before, after, in_view[person_of[still.track]])
            fields: dict[str, Any] = {"start_frame": still.frame, "start_seconds": start, "end_seconds": end}
            if own := clips_of[person_of[still.track]]:
                clip, clip_logit, clip_branches = min(own, key=lambda it: _distance(it[0], still))
                fields |= {"clip_rate": round(_rate(clip), 2), "stills_only": float(to_probabilities(logit))}
                logit, branches = logit + clip_logit, clip_branches | branches
            samples.append(_sample(still, person_of, logit, branches, is_still=True, **fields))
        return samples

    def _arrays(self, clip: Clip) -> Mapping[str, np.ndarray] | None:
        """A model that reads a still with each clip gets the one nearest to the clip's middle."""
        if "stills" not in self.predictor.clip_inputs:
            return clip.arrays
        own = [
            still
            for still in self.stills.stills
            if still.track == clip.track and still.frame < clip.start_frame + CLIP_FRAMES
        ]
        return ChainMap({"stills": nearest_still(clip, own).image}, clip.arrays) if own else None  # type: ignore[arg-type]


def why_unjudged(outcome: Outcome) -> str:
    """Why a model has no sample in that video."""
    if outcome.status == "failed":
        return f"unreadable file: {outcome.reason}"
    if outcome.people and all(person.reason for person in outcome.people):
        return max(outcome.people, key=lambda it: sum(end - start for start, end in it.spans)).reason or ""
    if outcome.status == "too_short":
        return f"too short: {outcome.reason}"
    return outcome.reason or "no face is large and lively enough to judge"


def nearest_still(clip: Clip, stills: Iterable[Still]) -> Still:
    return min(stills, key=lambda still: _distance(clip, still))


def score_stored(
    predictor: "Predictor", clips: Iterable[Clip], stills: Iterable[Still], people: Sequence[Person]
) -> list[SampleScore]:
    """Scores a video from a store, reading only the arrays that the model needs."""
    scorer = VideoScorer(predictor, StillBuffer())
    for still in stills:
        scorer.stills.add(still, spill=False)
    counting = {track for person in people if not person.reason for track in person.tracks}
    scorer.add_clips(clip for clip in clips if clip.track in counting)
    return scorer.finish(people)


def _sample(
    item: Clip | Still, person_of: Mapping[int, int], logit: float, branches: dict[str, float], **fields: Any
) -> SampleScore:
    if not math.isfinite(logit):
        raise DfpipeError(
            "The model gives scores that are not finite: train it again, with a lower learning_rate."
        )
    probability = float(to_probabilities(logit))
    return SampleScore(
        track=item.track,
        person=person_of[item.track],
        face_width=item.face_width,
        probability=probability,
        branches=branches,
        **fields,
    )


def _time_of(
    still: Still, before: Still | None, after: Still | None, in_view: Sequence[tuple[float, float]]
) -> tuple[float, float]:
    """A still stands for the time until the next, and a track's first and last for the ends of the track."""
    start = end = still.seconds
    appears, leaves = min(in_view, key=lambda span: max(span[0] - start, start - span[1]))
    if not (before and before.track == still.track):
        start = min(start, max(appears, start - _TRACK_END_SECONDS))
    if after and after.track == still.track:
        end = min(after.seconds, end + 2 * STILL_SECONDS)
    else:
        end = max(end + _LEAST_SECONDS, min(leaves, end + _TRACK_END_SECONDS))
    return round(start, 4), round(end, 4)


def _rate(clip: Clip | SampleScore) -> float:
    return CLIP_FRAMES / max(clip.end_seconds - clip.start_seconds, 1e-3)


def _distance(clip: Clip, still: Still) -> float:
    return abs(clip.start_frame + CLIP_FRAMES / 2 - still.frame)
