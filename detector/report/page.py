"""report.html: the figures, their plots and the worst misses.

Legends are HTML, so no user's text enters a plot.
"""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import cv2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from dfpipe.detector.images import encode_animation
from dfpipe.detector.pages.render import FAKE_COLOR, REAL_COLOR, data_uri, picture, render, series_color
from dfpipe.detector.report import published
from dfpipe.detector.report.evaluation import SHUFFLED, Evaluation
from dfpipe.detector.report.figures import ScoredSet
from dfpipe.detector.report.results import ConditionFigures, Report, SplitResult
from dfpipe.detector.report.scores import Scores
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import CLIP_FRAMES, Entry, Video

NUM_MISSES = 4  # of each class
PAGE = "report.html"
MISS_SIDE = 128  # pixels: a page of many runs and test sets holds hundreds of these clips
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
    video: Entry
    scores: Scores
    picture: str | None  # None where no store holds the video
    link: str | None  # None where its file is gone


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


def write_page(path: Path, report: Report, evaluations: Sequence[Evaluation], caveat: str | None) -> None:
    render(
        "report.html",
        path,
        table=report.table,
        splits=[_section(it, report.splits[it.selection.key]) for it in evaluations],
        subjects=evaluations[0].subjects,
        files=evaluations[0].files,
        thresholds=report.thresholds,
        published=published,
        caveat=caveat,
    )


def _section(evaluation: Evaluation, result: SplitResult) -> _Section:
    samples = {name: it for name, it in evaluation.samples.items() if it.videos}
    conditions = (it for run in result.runs.values() for it in run.robustness if it != SHUFFLED)
    return _Section(
        evaluation.selection.key,
        result,
        published.has_figures(evaluation.selection),
        roc_plot(evaluation.samples.values()) if any(it.auc is not None for it in samples.values()) else None,
        {name: histogram(it, result.runs[name].threshold) for name, it in samples.items()},
        {
            kind: _perturbation(evaluation, result, kind)
            for kind in sorted({it.partition(":")[0] for it in conditions})
        },
        {name: list(_misses(evaluation, name, result.runs[name].threshold)) for name in samples},
    )


def _perturbation(evaluation: Evaluation, result: SplitResult, kind: str) -> _Perturbation:
    names = [f"{kind}:{level}" for level in LEVELS]
    levels = {
        run: [figures.robustness.get(name) for name in names]
        for run, figures in result.runs.items()
        if figures.leaks_checked
    }
    aucs = {
        run: {n: it.auc for n, it in enumerate(own, 1) if it and it.auc is not None}
        for run, own in levels.items()
    }
    # Heavy noise hides some faces from the detector, so this asks what was tried, not what was scored.
    whole = all(len(it.get(name, ())) == result.found for it in evaluation.stored.values() for name in names)
    return _Perturbation(
        levels,
        {run: fmean(own.values()) for run, own in aucs.items() if len(own) == len(LEVELS)},
        robustness_plot({0: result.runs[run].auc, **own} for run, own in aucs.items()),
        published.PERTURBED.get(kind, {}) if whole and result.published and result.dataset == "ff++" else {},
    )


def _misses(evaluation: Evaluation, name: str, threshold: float | None) -> Iterator[_Miss]:
    """The lowest fakes and the highest reals, where they fall on the wrong side or among the other class."""
    sample = evaluation.samples[name]
    scores, fake = sample.scores, sample.is_fake
    highest_real, lowest_fake = scores[~fake].max(initial=-np.inf), scores[fake].min(initial=np.inf)
    wrong = np.where(fake, scores <= highest_real, scores >= lowest_fake)
    if threshold is not None:
        wrong |= (scores > threshold) != fake
    order = np.argsort(scores, kind="stable")
    fakes, reals = order[(wrong & fake)[order]], order[(wrong & ~fake)[order]][::-1]
    stores = [it.store for it in evaluation.subjects if it.name == name] or [*evaluation.stored][:1]
    for index in [*fakes[:NUM_MISSES], *reals[:NUM_MISSES]]:
        entry, scored = sample.videos[index], sample.details[index]
        shown = (
            _moving_picture(stores[0], evaluation.stored[stores[0]][None][entry.path], scored)
            if stores
            else None
        )
        file = Path(evaluation.selection.file(entry))
        yield _Miss(entry, scored, shown, file.as_uri() if os.path.exists(file) else None)  # noqa: PTH110


def _moving_picture(store: Store, video: Video, scored: Scores) -> str | None:
    """The clip that scored highest, or the one around the still that did. Failing that, it is that still."""
    track, frame = scored.telling or (None, 0)
    clips = [
        it for it in store.clips(video) if it.track == track and 0 <= frame - it.start_frame < CLIP_FRAMES
    ]
    if clip := next(iter(clips if scored.telling else store.main_clips(video)), None):
        size = (MISS_SIDE, MISS_SIDE)
        frames = np.stack([cv2.resize(it, size, interpolation=cv2.INTER_AREA) for it in clip.frames])
        return data_uri(encode_animation(frames, clip.end_seconds - clip.start_seconds), "webp")
    stills = [it for it in store.stills(video) if (it.track, it.frame) == scored.telling]
    still = next(iter(stills or store.main_stills(video)), None)
    return picture(still.image) if still else None


def roc_plot(samples: Iterable[ScoredSet]) -> str:
    axes = _new_axes("False-alarm rate", "Detection rate")
    axes.plot([0, 1], [0, 1], color=INK, linewidth=0.8, linestyle=":")
    for index, sample in enumerate(samples):
        if sample.auc is not None:
            false_alarms, detections, _ = roc_curve(sample.is_fake, sample.scores)
            axes.plot(false_alarms, detections, color=series_color(index), linewidth=1.8)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return _drawn(axes)


def histogram(sample: ScoredSet, threshold: float | None) -> str:
    axes = _new_axes("Video score", "Videos")
    low, high = sample.scores.min(initial=0), sample.scores.max(initial=1)  # another tool may give logits
    edges, margin = np.linspace(low, high, 26), 0.02 * (high - low)
    for scores, color in (
        (sample.scores[~sample.is_fake], REAL_COLOR),
        (sample.scores[sample.is_fake], FAKE_COLOR),
    ):
        axes.stairs(np.histogram(scores, edges)[0], edges, fill=True, color=color, alpha=0.6)
    if threshold is not None:
        axes.axvline(threshold, color="black", linewidth=1, linestyle="--")
    axes.set(xlim=(low - margin, high + margin))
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
