"""From a test set's scores to its figures, its counts, and the notes that a reader needs beside them."""

from collections import Counter
from collections.abc import Iterator, Mapping

from dfpipe.detector.metrics import auc_bounds
from dfpipe.detector.pages.formats import count
from dfpipe.detector.report import published
from dfpipe.detector.report.evaluation import Evaluation
from dfpipe.detector.report.figures import differences, seed_spread
from dfpipe.detector.report.results import (
    ClassCounts,
    ConditionFigures,
    MethodFigures,
    RunFigures,
    SplitResult,
)
from dfpipe.detector.report.score_files import ScoreFile
from dfpipe.detector.report.subjects import Subject

FEW_GROUPS = 10


def summarise(evaluation: Evaluation, families: list[list[str]]) -> SplitResult:
    """`families` are the runs that differ only in their seed."""
    selection = evaluation.selection
    num_refused = len(selection.entries) - len(evaluation.tests)
    papers, not_compared = published.comparable(selection)
    if papers and (num_refused or evaluation.num_seen):
        papers, not_compared = {}, "a run has seen some of these videos"
    if papers and evaluation.num_cut_short:
        papers, not_compared = {}, "some videos were extracted with fewer clips than the protocol scores"
    rows: list[Subject | ScoreFile] = [*evaluation.subjects, *evaluation.files]
    runs = {it.name: _run_figures(evaluation, it) for it in rows}
    return SplitResult(
        dataset=selection.listing.name,
        part=selection.part,
        compression=selection.compression,
        is_test=not evaluation.num_seen,
        listed=sum(selection.listed.values()),
        found=len(selection.entries),
        videos=len(evaluation.videos),
        unscored=len(evaluation.unscored),
        refused=num_refused,
        counts=_counts(evaluation),
        published=papers or None,
        not_compared=not_compared,
        notes=[*_notes(evaluation, num_refused), *_file_notes(evaluation, runs)],
        runs=runs,
        differences=differences(evaluation.samples),
        seeds=[it for names in families if (it := seed_spread(names, [runs[name].auc for name in names]))],
    )


def describe_extractors(extractors: Counter[int]) -> str:
    made = " and ".join(
        f"extractor {it} made {count(number, 'video')}" for it, number in sorted(extractors.items())
    )
    return f"Extractors are mixed: {made}. `dfpipe extract --redo` makes the older ones again."


def _run_figures(evaluation: Evaluation, source: Subject | ScoreFile) -> RunFigures:
    name, subject = source.name, source if isinstance(source, Subject) else None
    sample = evaluation.samples[name]
    figures = sample.figures(subject)
    if not evaluation.videos and len(evaluation.tests) < len(evaluation.selection.entries):
        figures.reason = "nothing is left to test on, since the run has seen this footage"
    # Refused videos are no part of the test, and so do not widen the bounds.
    tests = Counter(entry.label for entry in evaluation.tests)
    counts = {
        "reals": figures.reals,
        "fakes": figures.fakes,
        "unscored_reals": tests["real"] - figures.reals,
        "unscored_fakes": tests["fake"] - figures.fakes,
    }
    methods = sorted({it.method for it in evaluation.videos if it.label == "fake" and it.method})
    trained, point = (subject.run.methods, subject.point) if subject else ((), None)
    changed = {it: evaluation.sample(name, it) for it in evaluation.scores[name] if it}
    return RunFigures(
        **vars(figures),
        leaks_checked=bool(subject),
        lacking=len(evaluation.lacking(source)) if isinstance(source, ScoreFile) else 0,
        auc_bounds=None if sample.auc is None else [*auc_bounds(sample.auc, **counts)],
        threshold=point.threshold if point else None,
        threshold_false_alarms=point.false_alarms if point else None,
        branches=sample.branches(),
        methods={
            it: MethodFigures(
                **vars(sample.of_method(it).figures(subject)), in_training=it in trained if trained else None
            )
            for it in methods
        },
        robustness={
            condition: ConditionFigures(
                **vars(it.figures(subject)),
                videos=len(evaluation.scored(name, condition)),
                auc_clean=sample.shared_with(it).auc,
            )
            for condition, it in changed.items()
        },
    )


def _counts(evaluation: Evaluation) -> dict[str, ClassCounts]:
    counts = {}
    for name, listed in evaluation.selection.listed.items():
        label = None if name == "unlabelled" else name
        reasons = Counter(it.reason for it in evaluation.unscored.values() if it.entry.label == label)
        scored = sum(video.label == label for video in evaluation.videos)
        if listed or label:
            found = scored + reasons.total()
            counts[name] = ClassCounts(listed, found, scored, reasons.total(), dict(reasons.most_common()))
    return counts


def _notes(evaluation: Evaluation, num_refused: int) -> Iterator[str]:
    selection, num_groups = evaluation.selection, next(iter(evaluation.samples.values())).num_groups
    if evaluation.num_seen:
        yield f"Not a test: {evaluation.num_seen} of these videos served in training or validation."
    if num_refused:
        yield (
            f"Refused {num_refused} of {len(selection.entries)} videos as tests: a run was "
            "trained, validated or calibrated on them, or on the same footage. unscored.csv names them."
        )
    if absent := selection.absent_names:
        yield f"Names in --videos that are not in this split: {len(absent)}, such as {absent[0]}."
    if evaluation.num_cut_short:
        yield (
            f"{evaluation.num_cut_short} videos were scored on their first clips only: for the rest, "
            f"extract them with --max-clips {selection.max_clips}."
        )
    if len(evaluation.extractors) > 1:
        yield describe_extractors(evaluation.extractors)
    if num_groups == 1:
        yield "One class comes from a single source, so the AUC's interval is all of 0 to 1."
    elif 1 < num_groups < FEW_GROUPS:
        yield f"One class has only {num_groups} sources: the interval is likely too narrow."


def _file_notes(evaluation: Evaluation, runs: Mapping[str, RunFigures]) -> Iterator[str]:
    for file in evaluation.files:
        if lacking := evaluation.lacking(file):
            note = (
                f"{file.name} lacks {len(lacking)} of {len(evaluation.tests)} videos, such as "
                f"{lacking[0].path}."
            )
            if unknown := file.unknown_names:
                note += f" Names in it that match no video: {len(unknown)}, such as {unknown[0]}."
            yield note
        if (interval := runs[file.name].auc_ci) and interval[1] < 0.5:
            yield (
                f"{file.name} scores genuine videos higher than fakes: check that a high score means a fake."
            )
