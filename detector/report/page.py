"""report.html: the figures, their plots and the worst misses. Legends are HTML, so no user's text enters a
plot.
"""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from dfpipe.detector.pages.render import FAKE_COLOR, REAL_COLOR, data_uri, picture, render, series_color
from dfpipe.detector.report import published
from dfpipe.detector.report.evaluation import SHUFFLED, EvaluatedRun, Evaluation
from dfpipe.detector.report.figures import ScoredSet
from dfpipe.detector.report.results import ConditionFigures, SplitResult
from dfpipe.detector.report.scores import Scores
from dfpipe.detector.scoring import SampleScore
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import CLIP_FRAMES, Video

NUM_MISSES = 4  # of each class
LEVELS = range(1, 6)
INK, GRID = "#55606e", "#e3e7ec"


@dataclass
class _Perturbation:
    """One kind of perturbation at its five levels."""

    levels: dict[str, list[ConditionFigures | None]]  # by run
    means: dict[str, float]  # by run, where all five levels have an AUC
    plot: str
    published: dict[str, float]


@dataclass
class _Miss:
    video: Video
    scores: Scores
    crop: str


@dataclass
class _Section:
    """What the page shows of one split. Pictures are data URIs."""

    key: str
    metrics: SplitResult
    has_published: bool
    roc: str | None
    histograms: dict[str, str]
    perturbations: dict[str, _Perturbation]
    misses: dict[str, list[_Miss]]


def write_page(
    path: Path,
    evaluations: Sequence[Evaluation],
    store: Store,
    thresholds: Mapping[str, str],
    caveat: str | None,
) -> None:
    render(
        "report.html",
        path,
        splits=[_section(evaluation, store) for evaluation in evaluations],
        subjects=evaluations[0].subjects,
        thresholds=thresholds,
        settings=store.settings,
        published=published,
        caveat=caveat,
    )


def _section(evaluation: Evaluation, store: Store) -> _Section:
    result, samples, subjects = evaluation.result, evaluation.samples, evaluation.subjects
    kinds = dict.fromkeys(it.partition(":")[0] for it in evaluation.conditions if it != SHUFFLED)
    return _Section(
        evaluation.selection.key,
        result,
        published.has_figures(evaluation.selection),
        None if result.first.auc is None else roc_plot(samples.values()),
        {it.name: histogram(samples[it.name], it.threshold) for it in subjects if samples[it.name].videos},
        {kind: _perturbation(evaluation, kind) for kind in kinds},
        {it.name: list(_misses(evaluation, it, store)) for it in subjects},
    )


def _perturbation(evaluation: Evaluation, kind: str) -> _Perturbation:
    result, names = evaluation.result, [f"{kind}:{level}" for level in LEVELS]
    levels = {run: [figures.robustness.get(name) for name in names] for run, figures in result.runs.items()}
    aucs = {
        run: {n: it.auc for n, it in enumerate(own, 1) if it and it.auc is not None}
        for run, own in levels.items()
    }
    # Heavy noise hides some faces from the detector, so this asks what was tried, not what was scored.
    whole = all(evaluation.num_tried[name] == result.found for name in names)
    return _Perturbation(
        levels,
        {run: fmean(own.values()) for run, own in aucs.items() if len(own) == len(LEVELS)},
        robustness_plot({0: result.runs[run].auc, **own} for run, own in aucs.items()),
        published.PERTURBED.get(kind, {}) if whole and result.published and result.dataset == "ff++" else {},
    )


def _misses(evaluation: Evaluation, subject: EvaluatedRun, store: Store) -> Iterator[_Miss]:
    """The lowest fakes and the highest reals, where they fall on the wrong side or among the other class."""
    sample = evaluation.samples[subject.name]
    scores, fake, threshold = sample.scores, sample.is_fake, subject.threshold
    highest_real, lowest_fake = scores[~fake].max(initial=-1), scores[fake].min(initial=2)
    wrong = np.where(fake, scores <= highest_real, scores >= lowest_fake)
    if threshold is not None:
        wrong |= (scores > threshold) != fake
    order = np.argsort(scores, kind="stable")
    fakes, reals = order[(wrong & fake)[order]], order[(wrong & ~fake)[order]][::-1]
    for index in [*fakes[:NUM_MISSES], *reals[:NUM_MISSES]]:
        video = sample.videos[index]
        scored = sample.scored[video.id]
        crop = picture(_telling_picture(store, video, scored.telling))
        yield _Miss(video, scored, crop)


def roc_plot(samples: Iterable[ScoredSet]) -> str:
    axes = _new_axes("False-alarm rate", "Detection rate")
    axes.plot([0, 1], [0, 1], color=INK, linewidth=0.8, linestyle=":")
    for index, sample in enumerate(samples):
        false_alarms, detections, _ = roc_curve(sample.is_fake, sample.scores)
        axes.plot(false_alarms, detections, color=series_color(index), linewidth=1.8)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return _drawn(axes)


def histogram(sample: ScoredSet, threshold: float | None) -> str:
    axes = _new_axes("Video score", "Videos")
    edges = np.linspace(0, 1, 26)
    for scores, color in (
        (sample.scores[~sample.is_fake], REAL_COLOR),
        (sample.scores[sample.is_fake], FAKE_COLOR),
    ):
        axes.stairs(np.histogram(scores, edges)[0], edges, fill=True, color=color, alpha=0.6)
    if threshold is not None:
        axes.axvline(threshold, color="black", linewidth=1, linestyle="--")
    axes.set(xlim=(-0.02, 1.02))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _drawn(axes)


def robustness_plot(curves: Iterable[Mapping[int, float | None]]) -> str:
    """Each run's AUC by level, where level 0 is the clean videos."""
    axes = _new_axes("Level", "AUC", height=2.3)
    lowest = 0.5
    for index, curve in enumerate(curves):
        points = {level: auc for level, auc in sorted(curve.items()) if auc is not None}
        axes.plot([*points], [*points.values()], color=series_color(index), linewidth=1.8, marker="o", ms=4)
        lowest = min([lowest, *points.values()])
    axes.axhline(0.5, color=INK, linewidth=0.8, linestyle=":")
    axes.set_xticks(range(6), ["clean", *"12345"])
    axes.set(xlim=(-0.2, 5.2), ylim=(lowest - 0.04, 1.03))
    return _drawn(axes)


def _new_axes(x_label: str, y_label: str, *, width: float = 3.7, height: float = 3.0) -> Axes:
    """Sizes are in inches, and a page shows an inch at about 96 pixels."""
    left, bottom, right, top = 0.62, 0.48, 0.18, 0.1
    axes = Figure(figsize=(width, height)).add_axes(
        (left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height)
    )
    axes.set_xlabel(x_label, fontsize=9, color=INK)
    axes.set_ylabel(y_label, fontsize=9, color=INK)
    axes.tick_params(labelsize=8.5, colors=INK, length=0)
    axes.spines[:].set_visible(False)
    axes.grid(color=GRID, linewidth=0.8)
    axes.set_axisbelow(True)
    return axes


def _drawn(axes: Axes) -> str:
    svg, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    with matplotlib.rc_context({"svg.hashsalt": "dfpipe"}):  # the same page for the same scores
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return data_uri(svg.getvalue(), "svg+xml")


def _telling_picture(store: Store, video: Video, sample: SampleScore) -> np.ndarray:
    place = sample.track, sample.start_frame
    if sample.is_still:
        return next(it for it in store.stills(video) if (it.track, it.frame) == place).image
    return next(it for it in store.clips(video) if (it.track, it.start_frame) == place).frames[
        CLIP_FRAMES // 2
    ]
