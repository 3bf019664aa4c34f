"""One split under one or more runs: what is scored, what is not and why, and what came of it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from detector.leakage import Exposure, exposures, find_exposures
from detector.metrics import auc_bounds
from detector.report import published
from detector.report.figures import Sample, differences, seed_spreads
from detector.report.scores import Scorer, Scores
from detector.report.selection import Selection
from detector.runs import Run
from pipeline.footage import independent_units
from pipeline.records import Entry, Video
from pipeline.store.reader import Store

SHUFFLED = "shuffled"
FEW_GROUPS = 10


@dataclass(frozen=True)
class Subject:
    """A run under test."""

    name: str
    run: Run
    scorer: Scorer
    threshold: float | None
    false_alarms: float | None  # the rate that the threshold supports


@dataclass(frozen=True)
class Unscored:
    entry: Entry
    reason: str
    seen_as: str | None = None  # the run's video that made this one unfit as a test


class Evaluation:
    def __init__(
        self, selection: Selection, subjects: list[Subject], store: Store, *, shuffled: bool
    ) -> None:
        self.selection, self.subjects, self._store = selection, subjects, store
        paths = {entry.path for entry in selection.entries}
        stored = [video for video in store.videos(selection.listing.name) if video.path in paths]
        clean = {video.path: video for video in stored if not video.perturbation}
        self.num_tried = Counter(video.perturbation for video in stored)
        # What any run has seen is refused for all, so that runs side by side are tested on the same videos.
        videos = list(clean.values())
        seen = [exposure for subject in subjects for exposure in exposures(subject.run, store, videos)]
        sources, found = find_exposures([store.footage(video) for video in videos], seen)
        self._seen = {video.id: exposure for video, exposure in zip(videos, found, strict=True) if exposure}
        self._units = dict(zip(clean, independent_units(sources, [it.group for it in videos]), strict=True))
        # Who asks for the training or validation videos gets them, marked as no test.
        self.is_test = not (selection.part in ("train", "val") and self._seen)
        self.unscored = [
            unscored
            for entry in selection.entries
            if (unscored := _why_unscored(entry, clean.get(entry.path), self._seen if self.is_test else {}))
        ]
        paths -= {unscored.entry.path for unscored in self.unscored}
        self.videos = [video for video in clean.values() if video.path in paths]
        self.conditions: dict[str, list[Video]] = defaultdict(list)
        for video in stored:
            if video.perturbation and video.num_clips and video.path in paths:
                self.conditions[video.perturbation].append(video)
        self.conditions = dict(sorted(self.conditions.items()))
        if shuffled and {video.label for video in self.videos} >= {"real", "fake"}:
            self.conditions[SHUFFLED] = self.videos
        self.scores = {subject.name: self._score(subject) for subject in subjects}
        self.samples = {name: self._sample(self.videos, scores[None]) for name, scores in self.scores.items()}

    def _sample(self, videos: list[Video], scores: Mapping[str, Scores]) -> Sample:
        return Sample([video for video in videos if video.label], scores, self._units)

    def _score(self, subject: Subject) -> dict[str | None, dict[str, Scores]]:
        """By condition, where None is clean, and then by video id."""
        return {
            condition: subject.scorer.scores(
                videos,
                title=" ".join(
                    filter(None, ["Scoring", self.selection.key, condition, "with", subject.name])
                ),
                max_clips=self.selection.max_clips,
                shuffled=condition == SHUFFLED,
            )
            for condition, videos in [(None, self.videos), *self.conditions.items()]
        }

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The split in metrics.json: the first run's figures on top, and each run's under `runs`."""
        selection = self.selection
        runs = {subject.name: self._run_figures(subject) for subject in self.subjects}
        papers, not_compared = published.comparable(selection)
        if papers and (self._num_refused or not self.is_test):
            papers, not_compared = {}, "a run has seen some of these videos"
        if papers and self._num_cut_short:
            papers, not_compared = {}, "some videos were extracted with fewer clips than the protocol scores"
        return {
            **runs[self.subjects[0].name],
            "run": self.subjects[0].name,
            "dataset": selection.listing.name,
            "part": selection.part,
            "compression": selection.compression,
            "is_test": self.is_test,
            "listed": sum(selection.listed.values()),
            "found": len(selection.entries),
            "videos": len(self.videos),
            "unscored": len(self.unscored),
            "refused": self._num_refused,
            "counts": self._counts(),
            "published": papers or None,
            "not_compared": not_compared,
            "notes": self._notes(),
            "runs": runs,
            "differences": differences(self.samples),
            "seeds": seed_spreads({subject.name: subject.run for subject in self.subjects}, self.samples),
        }

    def _run_figures(self, subject: Subject) -> dict[str, Any]:
        sample, threshold = self.samples[subject.name], subject.threshold
        figures = sample.figures(threshold)
        if not self.videos and self._num_refused:
            figures["reason"] = "nothing is left to test on, since the run has seen this footage"
        # Refused videos are no part of the test, and so do not widen the bounds.
        lost = Counter(unscored.entry.label for unscored in self.unscored if not unscored.seen_as)
        bounds = None
        if sample.auc is not None:
            counts = {"reals": figures["reals"], "fakes": figures["fakes"]}
            bounds = [
                *auc_bounds(sample.auc, **counts, unscored_reals=lost["real"], unscored_fakes=lost["fake"])
            ]
        methods = sorted({video.method for video in sample.videos if video.label == "fake" and video.method})
        trained = subject.run.methods
        return figures | {
            "auc_bounds": bounds,
            "threshold": threshold,
            "threshold_false_alarms": subject.false_alarms,
            "branches": sample.branches(),
            "methods": {
                method: sample.of_method(method).figures(threshold)
                | {"in_training": method in trained if trained else None}
                for method in methods
            },
            "robustness": {
                condition: self._sample(videos, self.scores[subject.name][condition]).figures(threshold)
                | {"videos": len(videos)}
                for condition, videos in self.conditions.items()
            },
        }

    def _counts(self) -> dict[str, dict[str, Any]]:
        counts = {}
        for name, listed in self.selection.listed.items():
            label = None if name == "unlabelled" else name
            reasons = Counter(unscored.reason for unscored in self.unscored if unscored.entry.label == label)
            scored = sum(video.label == label for video in self.videos)
            if listed or label:
                counts[name] = {
                    "listed": listed,
                    "found": scored + reasons.total(),
                    "scored": scored,
                    "unscored": reasons.total(),
                    "reasons": dict(reasons.most_common()),
                }
        return counts

    @cached_property
    def _num_refused(self) -> int:
        return sum(unscored.seen_as is not None for unscored in self.unscored)

    @cached_property
    def _num_cut_short(self) -> int:
        """Videos whose extraction stopped before the protocol's last clip."""
        if (wanted := self.selection.max_clips) is None:
            return 0
        limits = (self._store.outcome(video).max_clips for video in self.videos)
        return sum(0 < limit < (wanted or limit + 1) for limit in limits)

    def _notes(self) -> list[str]:
        selection, sample = self.selection, self.samples[self.subjects[0].name]
        notes = []
        if not self.is_test:
            notes.append(f"Not a test: {len(self._seen)} of these videos served in training or validation.")
        if self._num_refused:
            notes.append(
                f"Refused {self._num_refused} of {len(selection.entries)} videos as tests: a run was "
                "trained, validated or calibrated on them, or on the same footage. unscored.csv names them."
            )
        if absent := selection.absent_names:
            notes.append(f"Names in --videos that are not in this split: {len(absent)}, such as {absent[0]}.")
        if self._num_cut_short:
            notes.append(
                f"{self._num_cut_short} videos were scored on their first clips only: for the rest, "
                f"extract them with --max-clips {selection.max_clips}."
            )
        if sample.num_groups == 1:
            notes.append("One class comes from a single source, so the AUC's interval is all of 0 to 1.")
        elif 1 < sample.num_groups < FEW_GROUPS:
            notes.append(
                f"One class has only {sample.num_groups} sources: the interval is likely too narrow."
            )
        return notes


def _why_unscored(entry: Entry, video: Video | None, refused: Mapping[str, Exposure]) -> Unscored | None:
    if video is None:
        return Unscored(entry, "not extracted")
    if exposure := refused.get(video.id):
        return Unscored(entry, f"refused: the run was {exposure.use} this footage", exposure.name)
    return None if video.num_clips else Unscored(entry, video.reason or video.status)
