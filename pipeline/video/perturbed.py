"""Frames passed whole through a perturbation, keeping their numbers, times and shots."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from pipeline.perturb import perturb
from pipeline.video.colour import split_planes
from pipeline.video.frame import Frame, Geometry


def perturbed_frames(frames: Iterator[Frame], name: str, *, seed: int) -> Iterator[Frame]:
    inside: deque[Frame] = deque()  # a codec holds some frames back

    def images(run: Iterator[Frame]) -> Iterator[np.ndarray]:
        for frame in run:
            inside.append(replace(frame, planes=[]))
            yield frame.rgb()

    for size, run in groupby(frames, lambda frame: (frame.geometry.width, frame.geometry.height)):
        geometry = Geometry.of(*size)
        for image in perturb(images(run), name, seed=seed):
            planes, colours = split_planes(image)
            yield replace(inside.popleft(), planes=planes, colours=colours, geometry=geometry)
