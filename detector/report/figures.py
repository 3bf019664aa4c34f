"""The figures of one set of scored videos, and of several runs on the same videos."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from statistics import fmean, stdev

import numpy as np

from dfpipe.detector import metrics
from dfpipe.detector.report.results import BranchFigures, Difference, Figures, SeedSpread
from dfpipe.detector.report.scores import Scores
from dfpipe.detector.report.subjects import Subject
from dfpipe.records import Entry


@dataclass
class ScoredSet:
    """Labelled videos, and one run's scores of them."""

    videos: Sequence[Entry]
    scored: Mapping[str, Scores]  # by path
    units: Mapping[str, str]  # by path: the same for videos that are not independent

    @cached_property
    def is_fake(self) -> np.ndarray:
        return np.array([video.label == "fake" for video in self.videos], bool)

    @cached_property
    def details(self) -> list[Scores]:
        return [self.scored[video.path] for video in self.videos]

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([it.score for it in self.details])

    @cached_property
    def num_groups(self) -> int:
        """Of the class that has fewer."""
        return min(
            len({self.units[v.path] for v in self.videos if v.label == label}) for label in ("real", "fake")
        )

    @cached_property
    def auc(self) -> float | None:
        return metrics.auc(self.is_fake, self.scores) if self.num_groups else None

    @cached_property
    def draws(self) -> np.ndarray | None:
        """None where a class has one group, since drawing it again shows nothing of how groups vary."""
        if self.num_groups < 2:
            return None
        return metrics.resampled_aucs(
            self.is_fake, self.scores, [self.units[video.path] for video in self.videos]
        )

    def only(self, keep: Callable[[Entry], bool]) -> "ScoredSet":
        kept = [video for video in self.videos if keep(video)]
        return self if len(kept) == len(self.videos) else replace(self, videos=kept)

    def of_method(self, method: str) -> "ScoredSet":
        """That method's fakes, against all the reals."""
        return self.only(lambda video: video.label == "real" or video.method == method)

    def shared_with(self, other: "ScoredSet") -> "ScoredSet":
        return self.only(lambda video: video.path in other.scored)

    def branches(self) -> dict[str, BranchFigures]:
        """Each branch's mean share of the videos' scores, and the AUC of its part of them alone."""
        videos, figures = [it.branches for it in self.details], {}
        for name in dict.fromkeys(name for it in videos for name in it):
            parts = [it.get(name, metrics.Branch(0, 0)) for it in videos]  # a video may lack clips
            auc = metrics.auc(self.is_fake, [it.logit for it in parts]) if self.num_groups else None
            figures[name] = BranchFigures(fmean(it.share for it in parts), auc)
        return figures

    def figures(self, subject: Subject | None) -> Figures:
        """A file of scores has no `subject`, and so no samples and no threshold."""
        figures = Figures(reals=int((~self.is_fake).sum()), fakes=int(self.is_fake.sum()))
        if self.num_groups:
            figures.auc = self.auc
            figures.auc_ci = [0.0, 1.0] if self.draws is None else list(metrics.interval(self.draws))
            figures.eer = metrics.eer(self.is_fake, self.scores)
            figures.ap = metrics.average_precision(self.is_fake, self.scores)
        elif self.videos:
            figures.reason = f"only {self.videos[0].label} videos were scored, and an AUC takes both classes"
        else:
            figures.reason = "no labelled video was scored"
        if subject and self.num_groups:
            figures.auc_mean_of_clips = metrics.auc(
                self.is_fake, np.array([it.mean_of_clips for it in self.details])
            )
            samples = [it.samples["probability"] for it in self.details]
            by_sample = metrics.auc(self.is_fake.repeat([len(it) for it in samples]), np.concatenate(samples))
            if self.details[0].samples["is_still"][0]:
                figures.auc_by_frame = by_sample
            else:
                figures.auc_by_clip = by_sample
        if subject and subject.point:
            flagged = self.scores > subject.point.threshold
            figures.accuracy = _share(flagged == self.is_fake)
            figures.detection_rate = _share(flagged[self.is_fake])
            figures.false_alarm_rate = _share(flagged[~self.is_fake])
            flagged = self.scores > np.array([subject.threshold_for(it.kind) for it in self.details])
            figures.detection_rate_by_quality = _share(flagged[self.is_fake])
            figures.false_alarm_rate_by_quality = _share(flagged[~self.is_fake])
        return figures


def _share(hits: np.ndarray) -> float | None:
    return float(hits.mean()) if len(hits) else None


def differences(samples: Mapping[str, ScoredSet]) -> list[Difference]:
    """For each two runs, the later one's AUC less the earlier one's, on the same videos and draws."""
    rows = []
    for (first_name, earlier), (second_name, later) in combinations(samples.items(), 2):
        first, second = earlier.shared_with(later), later.shared_with(earlier)
        if first.auc is not None and second.auc is not None:
            paired = None if first.draws is None or second.draws is None else second.draws - first.draws
            interval = [-1.0, 1.0] if paired is None else list(metrics.interval(paired))
            rows.append(
                Difference(second_name, first_name, second.auc - first.auc, interval, len(first.videos))
            )
    return rows


def seed_spread(runs: list[str], aucs: Sequence[float | None]) -> SeedSpread | None:
    """The mean and the sample standard deviation, unless a run has no AUC."""
    known = [auc for auc in aucs if auc is not None]
    return SeedSpread(runs, fmean(known), stdev(known)) if len(known) == len(runs) else None
