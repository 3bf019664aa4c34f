from dataclasses import replace

import cv2
import numpy as np
from stores import make_still
from streams import facts

from dfpipe.detector.data.augment import jpeg
from dfpipe.detector.quality import TOLERANCE, face_quality, is_heavily_compressed


def test_shrinking_and_coding_lower_the_quality_and_a_black_border_does_not_raise_it():
    noise = np.random.default_rng(0).normal(0, 1, (256, 256, 3))
    image = (128 + 150 * cv2.GaussianBlur(noise, (0, 0), 4) + 2 * noise).astype(np.uint8)
    bordered = np.pad(image[70:], ((70, 0), (0, 0), (0, 0)))
    plain, small, coded, framed = (
        face_quality([make_still(it)])
        for it in (image, cv2.resize(image, (64, 64)), jpeg(image, 30), bordered)
    )
    assert max(small, coded) < plain - TOLERANCE
    assert abs(framed - plain) < TOLERANCE
    assert face_quality([]) is None
    assert np.isfinite(face_quality([make_still(0 * image)]))


def test_a_starved_bit_rate_tips_a_middling_face_only():
    ample, starved = facts(5), replace(facts(5), bit_rate=30_000)
    assert [is_heavily_compressed(it, ample) for it in (-3.2, -2.85, -2.3)] == [True, False, False]
    assert [is_heavily_compressed(it, starved) for it in (-3.2, -2.85, -2.3)] == [True, True, False]
