"""The report's plots. A run has the same colour in each."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from detector.pages.pictures import INK, new_axes, plot
from detector.pages.render import FAKE_COLOR, REAL_COLOR, series_color
from detector.report.figures import Sample


def roc_plot(samples: Iterable[Sample]) -> str:
    axes = new_axes("False-alarm rate", "Detection rate")
    axes.plot([0, 1], [0, 1], color=INK, linewidth=0.8, linestyle=":")
    for index, sample in enumerate(samples):
        false_alarms, detections, _ = roc_curve(sample.is_fake, sample.scores)
        axes.plot(false_alarms, detections, color=series_color(index), linewidth=1.8)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return plot(axes)


def histogram(sample: Sample, threshold: float | None) -> str:
    axes = new_axes("Video score", "Videos")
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
    return plot(axes)


def robustness_plot(curves: Iterable[Mapping[int, float | None]]) -> str:
    """Each run's AUC by level, where level 0 is the clean videos."""
    axes = new_axes("Level", "AUC", height=2.3)
    lowest = 0.5
    for index, curve in enumerate(curves):
        points = {level: auc for level, auc in sorted(curve.items()) if auc is not None}
        axes.plot([*points], [*points.values()], color=series_color(index), linewidth=1.8, marker="o", ms=4)
        lowest = min([lowest, *points.values()])
    axes.axhline(0.5, color=INK, linewidth=0.8, linestyle=":")
    axes.set_xticks(range(6), ["clean", *"12345"])
    axes.set(xlim=(-0.2, 5.2), ylim=(lowest - 0.04, 1.03))
    return plot(axes)
