"""One split under one or more runs: what is scored, what is not and why, and what came of it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from dfpipe.detector.leakage import Exposure, exposures, find_exposures
from dfpipe.detector.metrics import auc_bounds
from dfpipe.detector.report import published
from dfpipe.detector.report.figures import ScoredSet, differences, seed_spreads
from dfpipe.detector.report.results import (
    ClassCounts,
    ConditionFigures,
    MethodFigures,
    RunFigures,
    SplitResult,
)
from dfpipe.detector.report.scores import Scorer, Scores
from dfpipe.detector.report.selection import TestSet
from dfpipe.detector.runs import Run
from dfpipe.detector.scoring import why_unjudged
from dfpipe.footage import independent_units
from dfpipe.pipeline.store.reader import Store
from dfpipe.pipeline.store.videos import covers
from dfpipe.records import Entry, Video

SHUFFLED = "shuffled"
FEW_GROUPS = 10


@dataclass(frozen=True)
class EvaluatedRun:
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


@dataclass
class Evaluation:
    """One test set with its scores. `result` turns them into figures."""

    selection: TestSet
    subjects: list[EvaluatedRun]
    videos: list[Video]  # that are scored
    unscored: list[Unscored]
    conditions: dict[str, list[Video]]  # the same videos under each perturbation, and shuffled
    scores: dict[
        str, dict[str | None, dict[str, Scores]]
    ]  # by run, by condition (None is clean), by video id
    units: dict[str, str]  # by path: the same for videos that are not independent
    num_tried: Counter[str | None]  # by condition
    num_seen: int  # scored though a run has seen them, since its training or validation part was asked for
    num_cut_short: int  # whose extraction stopped before the protocol's last clip

    @cached_property
    def samples(self) -> dict[str, ScoredSet]:
        return {name: self._sample(self.videos, scores[None]) for name, scores in self.scores.items()}

    @cached_property
    def result(self) -> SplitResult:
        selection = self.selection
        papers, not_compared = published.comparable(selection)
        if papers and (self._num_refused or self.num_seen):
            papers, not_compared = {}, "a run has seen some of these videos"
        if papers and self.num_cut_short:
            papers, not_compared = {}, "some videos were extracted with fewer clips than the protocol scores"
        return SplitResult(
            dataset=selection.listing.name,
            part=selection.part,
            compression=selection.compression,
            is_test=not self.num_seen,
            listed=sum(selection.listed.values()),
            found=len(selection.entries),
            videos=len(self.videos),
            unscored=len(self.unscored),
            refused=self._num_refused,
            counts=self._counts(),
            published=papers or None,
            not_compared=not_compared,
            notes=self._notes(),
            runs={subject.name: self._run_figures(subject) for subject in self.subjects},
            differences=differences(self.samples),
            seeds=seed_spreads({subject.name: subject.run for subject in self.subjects}, self.samples),
        )

    def _sample(self, videos: list[Video], scores: Mapping[str, Scores]) -> ScoredSet:
        return ScoredSet(
            [video for video in videos if video.label and video.id in scores], scores, self.units
        )

    def _run_figures(self, subject: EvaluatedRun) -> RunFigures:
        sample, threshold = self.samples[subject.name], subject.threshold
        figures = sample.figures(threshold)
        if not self.videos and self._num_refused:
            figures.reason = "nothing is left to test on, since the run has seen this footage"
        # Refused videos are no part of the test, and so do not widen the bounds.
        lost = Counter(unscored.entry.label for unscored in self.unscored if not unscored.seen_as)
        counts = {
            "reals": figures.reals,
            "fakes": figures.fakes,
            "unscored_reals": lost["real"],
            "unscored_fakes": lost["fake"],
        }
        methods = sorted({video.method for video in sample.videos if video.label == "fake" and video.method})
        trained, scores = subject.run.methods, self.scores[subject.name]
        return RunFigures(
            **vars(figures),
            auc_bounds=None if sample.auc is None else [*auc_bounds(sample.auc, **counts)],
            threshold=threshold,
            threshold_false_alarms=subject.false_alarms,
            branches=sample.branches(),
            methods={
                it: MethodFigures(
                    **vars(sample.of_method(it).figures(threshold)),
                    in_training=it in trained if trained else None,
                )
                for it in methods
            },
            robustness={
                name: ConditionFigures(
                    **vars(self._sample(videos, scores[name]).figures(threshold)), videos=len(videos)
                )
                for name, videos in self.conditions.items()
            },
        )

    def _counts(self) -> dict[str, ClassCounts]:
        counts = {}
        for name, listed in self.selection.listed.items():
            label = None if name == "unlabelled" else name
            reasons = Counter(unscored.reason for unscored in self.unscored if unscored.entry.label == label)
            scored = sum(video.label == label for video in self.videos)
            if listed or label:
                found = scored + reasons.total()
                counts[name] = ClassCounts(
                    listed, found, scored, reasons.total(), dict(reasons.most_common())
                )
        return counts

    @cached_property
    def _num_refused(self) -> int:
        return sum(unscored.seen_as is not None for unscored in self.unscored)

    def _notes(self) -> list[str]:
        selection, sample = self.selection, self.samples[self.subjects[0].name]
        notes = []
        if self.num_seen:
            notes.append(f"Not a test: {self.num_seen} of these videos served in training or validation.")
        if self._num_refused:
            notes.append(
                f"Refused {self._num_refused} of {len(selection.entries)} videos as tests: a run was "
                "trained, validated or calibrated on them, or on the same footage. unscored.csv names them."
            )
        if absent := selection.absent_names:
            notes.append(f"Names in --videos that are not in this split: {len(absent)}, such as {absent[0]}.")
        if self.num_cut_short:
            notes.append(
                f"{self.num_cut_short} videos were scored on their first clips only: for the rest, "
                f"extract them with --max-clips {selection.max_clips}."
            )
        if sample.num_groups == 1:
            notes.append("One class comes from a single source, so the AUC's interval is all of 0 to 1.")
        elif 1 < sample.num_groups < FEW_GROUPS:
            notes.append(
                f"One class has only {sample.num_groups} sources: the interval is likely too narrow."
            )
        return notes


def evaluate(selection: TestSet, subjects: list[EvaluatedRun], store: Store, *, shuffled: bool) -> Evaluation:
    """Scores the test set with each run. What any run has seen is refused for all, so that they compare."""
    paths = {entry.path for entry in selection.entries}
    stored = [video for video in store.videos(selection.listing.name) if video.path in paths]
    clean = [video for video in stored if not video.perturbation]
    exposed = [exposure for subject in subjects for exposure in exposures(subject.run, store, clean)]
    sources, found = find_exposures([store.footage(video) for video in clean], exposed)
    seen = {video.id: exposure for video, exposure in zip(clean, found, strict=True) if exposure}
    by_path = {video.path: video for video in clean}
    units = dict(zip(by_path, independent_units(sources, [video.group for video in clean]), strict=True))

    # Who asks for the training or validation videos gets them, marked as no test.
    refused = {} if selection.part in ("train", "val") else seen
    unscored = [
        it for entry in selection.entries if (it := _why_unscored(entry, by_path.get(entry.path), refused))
    ]
    paths -= {it.entry.path for it in unscored}

    def score(subject: EvaluatedRun, condition: str | None, videos: list[Video]) -> dict[str, Scores]:
        title = " ".join(filter(None, ["Scoring", selection.key, condition, "with", subject.name]))
        return subject.scorer.scores(
            videos, title=title, max_clips=selection.max_clips, shuffled=condition == SHUFFLED
        )

    for subject in subjects:
        judged = score(subject, None, [video for video in clean if video.path in paths])
        for entry in selection.entries:
            if entry.path in paths and (video := by_path[entry.path]).id not in judged:
                unscored.append(Unscored(entry, why_unjudged(store.outcome(video))))
                paths.remove(entry.path)
    videos = [video for video in clean if video.path in paths]
    conditions: dict[str, list[Video]] = {}
    for video in sorted(stored, key=lambda video: video.perturbation or ""):
        if video.perturbation and video.num_clips and video.path in paths:
            conditions.setdefault(video.perturbation, []).append(video)
    if shuffled and {video.label for video in videos} >= {"real", "fake"}:
        conditions[SHUFFLED] = videos

    scores = {
        it.name: {name: score(it, name, own) for name, own in [(None, videos), *conditions.items()]}
        for it in subjects
    }
    wanted, tried = selection.max_clips, Counter(video.perturbation for video in stored)
    cut_short = 0 if wanted is None else sum(not covers(store.outcome(it).max_clips, wanted) for it in videos)
    return Evaluation(
        selection,
        subjects,
        videos,
        unscored,
        conditions,
        scores,
        units,
        tried,
        len(seen) - len(refused),
        cut_short,
    )


def _why_unscored(entry: Entry, video: Video | None, refused: Mapping[str, Exposure]) -> Unscored | None:
    if video is None:
        return Unscored(entry, "not extracted")
    if exposure := refused.get(video.id):
        return Unscored(entry, f"refused: the run was {exposure.use} this footage", exposure.name)
    return None if video.num_clips or video.num_stills else Unscored(entry, video.reason or video.status)
