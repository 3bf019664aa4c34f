import numpy as np
import pytest

from dfpipe.pipeline.video.colour import Colours
from dfpipe.pipeline.video.frame import Frame, Geometry, Warp


@pytest.mark.parametrize("size", [(2, 4), (14, 12), (81, 123)])
@pytest.mark.parametrize("subsampling", [(2, 2), (1, 2), (1, 4)])
@pytest.mark.parametrize("colours", [Colours((0.299, 0.114), False), Colours((0.2126, 0.0722), True)])
def test_smaller_planes_give_exactly_the_colours_of_whole_ones(colours, subsampling, size):
    random = np.random.default_rng(0)
    (height, width), (down, across) = size, subsampling
    first = random.integers(0, 256, size, np.uint8)
    small = random.integers(0, 256, (2, -(-height // down), -(-width // across)), np.uint8)
    whole = colours.to_rgb([first, *small.repeat(down, 1).repeat(across, 2)[:, :height, :width]])
    frame = Frame(0, 0, [first, *small], colours, Geometry.of(width, height))
    assert np.array_equal(frame.rgb(), whole)
    left, top = width // 3, height // 3
    part = Warp(frame, np.array([[1.0, 0, -left], [0, 1, -top]]), (left + 1, top + 1))(frame)
    assert np.array_equal(part, whole[top : 2 * top + 1, left : 2 * left + 1])
