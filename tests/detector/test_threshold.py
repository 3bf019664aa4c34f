import numpy as np
import pytest
from scipy.special import expit, logit, ndtr

from dfpipe.detector.runs import CALIBRATION_FILE, Run
from dfpipe.detector.scoring import SampleScore
from dfpipe.detector.stretches import STRETCH_SECONDS, peak
from dfpipe.detector.threshold import Calibration, GenuineVideo, Kind, ScoredVersion, load_calibration
from dfpipe.errors import DfpipeError
from dfpipe.records import Settings


def face(probabilities, track=0, rate=30):
    step = 32 / rate
    return [
        SampleScore(
            track=track, start_seconds=i * step, end_seconds=(i + 1) * step, face_width=99, probability=p
        )
        for i, p in enumerate(probabilities)
    ]


def calibration(scores, num_clips=4, group=str):
    videos = [
        GenuineVideo(
            name=str(i),
            sha256=None,
            group=group(i),
            thumbnail=None,
            motion=[],
            clips=face([score] * num_clips),
        )
        for i, score in enumerate(scores)
    ]
    return Calibration(data="a test", videos=videos)


def point_for(calibration, samples):
    return calibration.operating_point(times=calibration.times(samples, STRETCH_SECONDS))


def test_59_videos_support_five_percent_and_58_do_not():
    enough, too_few = (calibration(np.linspace(0.1, 0.6, count)) for count in (59, 58))
    assert enough.operating_point().threshold == pytest.approx(0.6)
    assert enough.operating_point().false_alarms <= 0.05 < too_few.operating_point().false_alarms
    assert "too few" not in enough.describe()
    assert "which takes 59" in too_few.describe()


def test_videos_of_one_source_count_once():
    copies = calibration(np.linspace(0.1, 0.6, 60), group=lambda i: str(i % 3))
    assert copies.operating_point().false_alarms == pytest.approx(1 - 0.05 ** (1 / 3))


def test_the_stated_rate_holds_in_95_of_100_calibrations_and_is_not_slack():
    random = np.random.default_rng(0)
    points = [calibration(random.random(100), num_clips=1).operating_point(0.2) for _ in range(150)]
    true_rates = np.array([1 - point.threshold for point in points])
    assert 0.9 < np.mean(true_rates <= points[0].false_alarms) < 1
    assert 0.18 < points[0].false_alarms <= 0.2


def test_long_and_crowded_videos_get_a_higher_threshold_at_the_same_rate():
    many = calibration(np.linspace(0.01, 0.6, 1000), num_clips=1)
    usual = point_for(many, face([0.1] * 4))
    crowded = point_for(many, [clip for track in range(4) for clip in face([0.1] * 4, track)])
    long = point_for(many, face([0.1] * 30))
    assert crowded.chances == 4 == pytest.approx(long.chances)
    assert usual.threshold < crowded.threshold == long.threshold
    assert max(usual.false_alarms, long.false_alarms) <= 0.05


def test_ten_minutes_on_a_short_calibration_state_a_higher_rate_and_seldom_alarm():
    random, ten_minutes = np.random.default_rng(0), face([0.1] * 562)
    points = [
        point_for(calibration(expit(random.normal(-4, 1, 59)), num_clips=1), ten_minutes) for _ in range(40)
    ]
    true_rates = [1 - ndtr(logit(point.threshold) + 4) ** point.chances for point in points]
    assert points[0].false_alarms > 0.9
    assert np.mean(true_rates) < 0.1  # without the rise it would be 75 / (75 + 59)


def test_calibrating_on_long_videos_supports_long_videos():
    point = point_for(calibration(np.linspace(0.1, 0.6, 59), num_clips=60), face([0.1] * 60))
    assert point.false_alarms <= 0.05


@pytest.mark.parametrize("rate", [15, 24, 25, 30, 60])
def test_ten_forged_seconds_fill_a_stretch(rate):
    for start in np.linspace(30, 33, 7):
        edges = np.arange(120) * 32 / rate
        forged = (edges[:-1] >= start) & (edges[1:] <= start + 10)
        assert peak(face(np.where(forged, 0.99, 0.01), rate=rate), STRETCH_SECONDS) == pytest.approx(0.99)


def test_a_face_is_held_against_the_versions_of_its_own_quality():
    known = calibration(np.linspace(0.1, 0.3, 59))
    for video in known.videos:
        video.quality, score = -1.6, video.clips[0].probability
        video.reencoded = [ScoredVersion(clips=face([score + 0.6] * 4), quality=-2.3)]
    known.fakes = [[ScoredVersion(clips=face([0.8]), quality=quality) for quality in (-1.6, -2.3)]]
    sharp, between, blurred = (known.operating_point(kind=Kind(quality=it)) for it in (-1.55, -2.0, -2.3))
    assert [it.threshold for it in (sharp, between, blurred)] == pytest.approx([0.3, 0.9, 0.9])
    assert (sharp.detected, blurred.detected) == ((1, 1), (0, 1))
    assert known.misfit(face([0.1]), -2.4) is None
    assert "more compressed" in known.misfit(face([0.1]), -2.6)


def test_saving_and_loading(tmp_path):
    run = Run(tmp_path, "spectral", "tiny", {}, ("spectrum",), Settings())
    assert load_calibration(run) is None
    saved = calibration([0.1, 1 - 1e-12])
    saved.save(tmp_path)
    assert load_calibration(run).operating_point() == saved.operating_point()
    (tmp_path / CALIBRATION_FILE).write_text('{"version": 7}')
    with pytest.raises(DfpipeError, match=r"format 7 .* reads 2"):
        load_calibration(run)
    (tmp_path / CALIBRATION_FILE).write_text('{"vers')
    with pytest.raises(DfpipeError, match="damaged"):
        load_calibration(run)
