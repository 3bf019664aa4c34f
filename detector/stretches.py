"""What a threshold is held against: a person's stretches of time, their peak, and the kind of face."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from dfpipe.detector.scoring import SampleScore, by_person, mean_score

STRETCH_SECONDS = 8.0  # ten forged seconds hold a whole stretch, wherever the clips' borders fall
WHOLE = math.inf  # in place of those seconds: each person's mean


@dataclass(frozen=True)
class Stretch:
    """A span of time, and one person's mean score in it."""

    start_seconds: float
    end_seconds: float
    score: float


def stretches(person: Sequence[SampleScore], seconds: float) -> Iterator[Stretch]:
    """Each longest run of one person's samples that fits in `seconds`; with 0, each sample.

    A run that gaps or cuts leave less than half as full as the fullest is passed over: its mean would stray
    more.
    """
    runs, stop = [], 0
    for start, first in enumerate(person):
        previous_stop, stop = stop, max(stop, start + 1)
        while stop < len(person) and person[stop].end_seconds - first.start_seconds <= seconds + 1e-3:
            stop += 1
        if stop > previous_stop:
            runs.append(person[start:stop])
    fullest = max(map(len, runs))
    for run in runs:
        if 2 * len(run) >= fullest:
            yield Stretch(run[0].start_seconds, run[-1].end_seconds, mean_score(run))


def peak(samples: Sequence[SampleScore], seconds: float) -> float:
    """The highest stretch of any person. It is never below the video's score, so they share a threshold."""
    people = by_person(samples).values()
    return max(
        *map(mean_score, people), *(it.score for person in people for it in stretches(person, seconds))
    )


def chances(samples: Sequence[SampleScore], seconds: float) -> float:
    """How many separate stretches the people fill. Each is a chance of a false alarm."""
    if not seconds:
        return len(samples)
    shown = (
        sum(it.end_seconds - it.start_seconds for it in person) for person in by_person(samples).values()
    )
    return sum(max(1, duration / seconds) for duration in shown)


def face_width(samples: Sequence[SampleScore]) -> float:
    return median(sample.face_width for sample in samples)


def frame_rate(samples: Sequence[SampleScore]) -> float | None:
    """None where no score depends on it."""
    rates = [rate for sample in samples if (rate := sample.frame_rate)]
    return median(rates) if rates else None
