"""The report's plots. Their legends are HTML, so that no user's text enters a plot."""

import io
from collections.abc import Iterable, Mapping

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from detector.pages.pictures import data_uri
from detector.pages.render import FAKE_COLOR, REAL_COLOR, series_color
from detector.report.figures import Sample

INK, GRID = "#55606e", "#e3e7ec"


def roc_plot(samples: Iterable[Sample]) -> str:
    axes = _new_axes("False-alarm rate", "Detection rate")
    axes.plot([0, 1], [0, 1], color=INK, linewidth=0.8, linestyle=":")
    for index, sample in enumerate(samples):
        false_alarms, detections, _ = roc_curve(sample.is_fake, sample.scores)
        axes.plot(false_alarms, detections, color=series_color(index), linewidth=1.8)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return _drawn(axes)


def histogram(sample: Sample, threshold: float | None) -> str:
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
