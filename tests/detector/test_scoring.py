"""Which stills are scored, and how samples become a video's score."""

import numpy as np
import pytest
from stores import make_still

from dfpipe.detector.scoring import SampleScore, StillBuffer, video_score
from dfpipe.records import Person


def samples(*rows):
    where = {"start_seconds": 0, "end_seconds": 1, "face_width": 99}
    return [
        SampleScore(track=track, person=person, probability=score, **where) for track, person, score in rows
    ]


def test_a_video_scores_its_highest_person_and_a_person_the_mean_of_all_their_tracks():
    assert video_score(samples((0, 0, 0.1), (1, 0, 0.9), (2, 1, 0.3))) == pytest.approx(0.5)
    assert video_score(samples((0, 0, 0.1), (1, 1, 0.9), (2, 0, 0.3))) == pytest.approx(0.9)


@pytest.mark.parametrize(("seconds", "expected"), [(5, 10), (40, 32), (600, 300)])
def test_a_person_gets_32_stills_or_one_in_two_seconds_spread_over_their_time(seconds, expected):
    buffer, image = StillBuffer(), np.zeros((8, 8, 3), np.uint8)
    for frame in range(0, 30 * seconds, 16):
        buffer.add(make_still(image, frame=frame), spill=False)
    times = [still.seconds for still in buffer.choose([Person(0, (0,), [(0, seconds)])])]
    assert len(times) == pytest.approx(expected, abs=1)
    assert times[-1] > seconds - 1.5
    assert max(np.diff(times)) < 2.7
    assert buffer.choose([Person(0, (0,), [(0, seconds)], "a poster")]) == []
