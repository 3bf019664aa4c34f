import numpy as np

from dfpipe import fingerprint as copies
from dfpipe.fingerprint import Fingerprint


def prints(pictures, motions):
    return [
        Fingerprint(picture.tolist(), motion.tolist())
        for picture, motion in zip(pictures, motions, strict=True)
    ]


def find(candidates, known):
    pairs = copies.find_copies(candidates, known, [str(index) for index in range(len(known))])
    return [min((of for copy, of in pairs if copy == index), default=-1) for index in range(len(candidates))]


def test_a_distinct_picture_is_enough_however_the_blocks_fall(monkeypatch):
    monkeypatch.setattr(copies, "_BLOCK", 3 * 256)
    random = np.random.default_rng(0)
    pictures = random.integers(0, 250, (10, 256))
    known = prints(pictures[:6], random.random((6, 31)))
    encoded = prints(pictures[::-1] + random.integers(0, 6, (10, 256)), random.random((10, 31)))
    assert find(encoded, known) == [-1] * 4 + [5, 4, 3, 2, 1, 0]
    assert find(encoded, []) == [-1] * 10


def test_takes_from_one_camera_are_told_apart_by_their_motion():
    random = np.random.default_rng(0)
    takes = prints(random.integers(0, 250, 256) + random.integers(0, 4, (10, 256)), random.random((10, 31)))
    assert find(takes[6:], takes[:8]) == [6, 7, -1, -1]


def test_blank_and_missing_pictures_match_nothing():
    blanks = [Fingerprint([7] * 256, [0.0] * 31), Fingerprint(None, [])]
    assert find(blanks, blanks) == [-1, -1]
