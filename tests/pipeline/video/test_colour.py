import numpy as np
import pytest

from dfpipe.pipeline.video.colour import Colours


@pytest.mark.parametrize("size", [(1, 1), (7, 3), (40, 61)])
@pytest.mark.parametrize("colours", [Colours((0.299, 0.114), False), Colours((0.2126, 0.0722), True)])
def test_halved_planes_give_exactly_the_colours_of_whole_ones(colours, size):
    random = np.random.default_rng(0)
    first = random.integers(0, 256, 2 * np.array(size), np.uint8)
    halved = list(random.integers(0, 256, (2, *size), np.uint8))
    whole = [plane.repeat(2, 0).repeat(2, 1) for plane in halved]
    assert np.array_equal(colours.halved_to_rgb(first, *halved), colours.to_rgb([first, *whole]))
