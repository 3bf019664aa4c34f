"""The figures of one set of scored videos, and of several runs on the same videos."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from dfpipe.detector import metrics
from dfpipe.detector.report.results import BranchFigures, Difference, Figures, SeedSpread
from dfpipe.detector.report.scores import Scores
from dfpipe.detector.runs import Run
from dfpipe.records import Video


@dataclass
class ScoredSet:
    """Labelled videos, and one run's scores of them."""

    videos: Sequence[Video]
    scored: Mapping[str, Scores]
    units: Mapping[str, str]  # by path: the same for videos that are not independent

    @cached_property
    def is_fake(self) -> np.ndarray:
        return np.array([video.label == "fake" for video in self.videos], bool)

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([self.scored[video.id].score for video in self.videos])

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

    def of_method(self, method: str) -> "ScoredSet":
        """That method's fakes, against all the reals."""
        return ScoredSet(
            [v for v in self.videos if v.label == "real" or v.method == method], self.scored, self.units
        )

    def branches(self) -> dict[str, BranchFigures]:
        """Each branch's mean share of the videos' scores, and the AUC of its part of them alone."""
        videos = [self.scored[video.id].branches for video in self.videos]
        return {
            name: BranchFigures(
                float(np.mean([it[name].share for it in videos])),
                metrics.auc(self.is_fake, [it[name].logit for it in videos]) if self.num_groups else None,
            )
            for name in (videos[0] if videos else ())
        }

    def figures(self, threshold: float | None) -> Figures:
        figures = Figures(reals=int((~self.is_fake).sum()), fakes=int(self.is_fake.sum()))
        if self.num_groups:
            figures.auc = self.auc
            figures.auc_ci = [0.0, 1.0] if self.draws is None else list(metrics.interval(self.draws))
            figures.eer = metrics.eer(self.is_fake, self.scores)
            figures.ap = metrics.average_precision(self.is_fake, self.scores)
            figures.auc_mean_of_clips = metrics.auc(
                self.is_fake, [self.scored[it.id].mean_of_clips for it in self.videos]
            )
        elif self.videos:
            figures.reason = f"only {self.videos[0].label} videos were scored, and an AUC takes both classes"
        else:
            figures.reason = "no labelled video was scored"
        if threshold is not None:
            flagged = self.scores > threshold
            figures.accuracy = _share(flagged == self.is_fake)
            figures.detection_rate = _share(flagged[self.is_fake])
            figures.false_alarm_rate = _share(flagged[~self.is_fake])
        return figures


def _share(hits: np.ndarray) -> float | None:
    return float(hits.mean()) if len(hits) else None


def differences(samples: Mapping[str, ScoredSet]) -> list[Difference]:
    """For each two runs, the later one's AUC less the earlier one's, with both drawn on the same groups."""
    rows = []
    for (first_name, first), (second_name, second) in combinations(samples.items(), 2):
        if first.auc is not None and second.auc is not None:
            paired = None if first.draws is None or second.draws is None else second.draws - first.draws
            interval = [-1.0, 1.0] if paired is None else list(metrics.interval(paired))
            rows.append(Difference(second_name, first_name, second.auc - first.auc, interval))
    return rows


def seed_spreads(runs: Mapping[str, Run], samples: Mapping[str, ScoredSet]) -> list[SeedSpread]:
    """The mean and standard deviation of the AUC, for each family of runs that differ only in seed."""
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for name, run in runs.items():
        if run.seed is not None and samples[name].auc is not None:
            data = hash(frozenset((video.sha256, video.label, video.role) for video in run.videos))
            config = sorted((key, repr(value)) for key, value in run.config.items() if key != "seed")
            recipe = repr([run.model, run.size, config, run.settings, run.started_from, data])
            families[recipe].setdefault(run.seed, name)
    rows = []
    for family in families.values():
        if len(family) > 1:
            aucs = np.array([samples[name].auc for name in family.values()])
            rows.append(SeedSpread([*family.values()], float(aucs.mean()), float(aucs.std(ddof=1))))
    return rows
