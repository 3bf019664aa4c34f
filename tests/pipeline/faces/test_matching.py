"""Following a face by its features, between the detector's looks."""

import numpy as np
import pytest
from videos import encode, items_of, scene, swaying

from dfpipe.pipeline.faces import tracker
from dfpipe.pipeline.faces.likeness import match_face
from dfpipe.pipeline.video.colour import split_planes
from dfpipe.pipeline.video.frame import Frame, Geometry
from dfpipe.pipeline.video.window import Window
from dfpipe.records import Still

SIZE = 640, 360
CENTRE = np.array([300.0, 180])
FACE = CENTRE + np.array([[-40, -50], [40, 50], [-18, -12], [18, -12], [0, 8], [-14, 26], [14, 26]])


def match(*later, expected=(0, 0), turns=0, face=FACE):
    """From a face at (300, 180) to a frame that shows `later`. The frames are stored turned."""
    images = [np.rot90(scene(*it, size=SIZE), turns).copy() for it in ([(0, 300, 180, 80)], later)]
    turn = np.linalg.matrix_power(np.array([[0, -1], [1, 0]]), turns)
    geometry = Geometry.of(*images[0].shape[1::-1], turn=turn)
    first, second = (Frame(index, index, *split_planes(it), geometry) for index, it in enumerate(images))
    window = Window(first, iter([second]))
    window.reach(0, 1)
    return match_face(window, face.ravel(), 0, (face[:2] + expected).ravel(), 1)


@pytest.mark.parametrize("turns", [0, 1, 2])
@pytest.mark.parametrize(("step", "expected"), [((0, 0), (0, 0)), ((13, -6), (0, 0)), ((-95, 42), (-80, 50))])
def test_a_face_is_matched_to_within_a_pixel(step, expected, turns):
    found = match((0, 300 + step[0], 180 + step[1], 80), expected=expected, turns=turns)
    assert found == pytest.approx((FACE + step).ravel(), abs=1)


@pytest.mark.parametrize(
    "later",
    [[], [(1, 300, 180, 80)], [(0, 360, 180, 80)], [(0, 300, 180, 110)]],
    ids=["gone", "another", "far", "larger"],
)
def test_only_the_same_face_in_the_same_pose_is_matched(later):
    assert match(*later) is None


def test_a_face_that_is_tiny_in_the_sketch_is_left_to_the_detector():
    assert match((0, 300, 180, 80), face=(FACE - CENTRE) / 4 + CENTRE) is None


def test_the_detector_looks_at_a_steady_face_only_for_its_stills(tmp_path, faces, monkeypatch):
    looks, detect = [], tracker.detect_near
    monkeypatch.setattr(tracker, "detect_near", lambda *it: looks.append(it[1].index) or detect(*it))
    items, _ = items_of(encode(tmp_path / "a.mp4", swaying(96)), faces=faces)
    assert (
        sorted(set(looks)) == [it.frame for it in items if isinstance(it, Still)] == list(range(15, 96, 16))
    )
