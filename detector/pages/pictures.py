"""Crops and plots as data URIs, so that a page is one file. No user's text enters a plot."""

import io
from base64 import b64encode

import cv2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK = "#55606e"
GRID = "#e3e7ec"


def picture(rgb: np.ndarray) -> str:
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 88])
    return "data:image/jpeg;base64," + b64encode(jpeg.tobytes()).decode()


def new_axes(x_label: str, y_label: str, *, width: float = 3.7, height: float = 3.0) -> Axes:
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


def plot(axes: Axes) -> str:
    svg, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    with matplotlib.rc_context({"svg.hashsalt": "dfpipe"}):  # the same page for the same scores
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
