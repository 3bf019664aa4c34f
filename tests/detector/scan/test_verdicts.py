"""From given scores to verdicts."""

import numpy as np
import pytest
from streams import facts

from dfpipe.detector.runs import open_run
from dfpipe.detector.scan.scoring import Reading, ScoredVideo
from dfpipe.detector.scan.verdicts import conclude, find
from dfpipe.detector.scoring import SampleScore
from dfpipe.detector.threshold import Calibration, GenuineVideo, load_calibration
from dfpipe.records import Outcome, Person

STEP = 32 / 30
SHARP = -2.4


def face(scores, person=0, *, step=STEP, gap=1, width=100, start=0, is_still=False):
    return [
        SampleScore(
            track=person,
            start_seconds=start + step * gap * index,
            end_seconds=start + step * (gap * index + 1),
            face_width=width,
            probability=score,
            is_still=is_still,
        )
        for index, score in enumerate(scores)
    ]


def ordinary(count, seed=0):
    return np.random.default_rng(seed).lognormal(-3.5, 0.5, count)


def genuine(count):
    blank = {"name": "", "sha256": "", "thumbnail": None, "motion": [], "quality": SHARP}
    videos = [GenuineVideo(**blank, group=str(it), clips=face(ordinary(7, it))) for it in range(count)]
    return Calibration(data="a test", videos=videos)


GENUINE = genuine(59)


def verdict(*faces, against=(GENUINE,), outcome=None, others=(), duration=None, quality=SHARP, **options):
    samples = [sample for own in faces for sample in own]
    people = [
        Person(it[0].person, (it[0].track,), [(it[0].start_seconds, it[-1].end_seconds)]) for it in faces
    ]
    outcome = outcome or Outcome("ok")
    outcome.people = [*people, *others]
    duration = duration or max((it.end_seconds for it in samples), default=0)
    reading = Reading(outcome, facts(duration), qualities={it.number: quality for it in people})
    findings = [find(f"d{number}", reading, samples, it, **options) for number, it in enumerate(against)]
    return conclude(ScoredVideo("a.mp4", [reading]), findings, spread=options.get("spread", False))


def test_ten_forged_seconds_in_ten_minutes_are_pointed_out_and_a_forgery_throughout_is_called_one():
    scores = ordinary(562)
    assert verdict(face(scores)).verdict == "no_sign"
    scores[300:309] = 0.9
    partly = verdict(face(scores))
    [span] = partly.faces[0].flagged
    assert (span.start_seconds, span.end_seconds) == pytest.approx((300 * STEP, 309 * STEP))
    assert partly.verdict != "no_sign"
    assert "5:20.0 to 5:29.6" in partly.summary
    wholly = verdict(face([0.9] * 562))
    assert wholly.verdict == "likely_fake"
    assert wholly.false_alarm_rate <= 0.05


@pytest.mark.parametrize("clips", [5, 12, 18, 30, 200])
def test_a_forgery_throughout_is_called_one_at_any_length_though_one_genuine_video_strays(clips):
    calibration = genuine(82)
    calibration.videos[0].clips = face([0.99] * 7)
    result = verdict(face([0.9] * clips), against=[calibration], false_alarms=0.1)
    assert result.verdict == "likely_fake" and result.false_alarm_rate <= 0.1


def test_one_forged_face_among_real_ones():
    result = verdict(face([0.03] * 4, 0), face([0.9] * 4, 1), face([0.03] * 4, 2))
    assert [it.verdict for it in result.faces] == ["no_sign", "likely_fake", "no_sign"]
    assert (result.verdict, result.score) == ("likely_fake", pytest.approx(0.9))
    assert "signs of forgery in person 2" in result.summary


@pytest.mark.parametrize(
    ("count", "asked", "expected"),
    [
        (3, None, "inconclusive"),
        (28, None, "inconclusive"),
        (29, None, "likely_fake"),
        (15, 0.2, "likely_fake"),
    ],
)
def test_an_accusation_needs_a_bound_of_ten_percent_or_the_one_asked_for(count, asked, expected):
    result = verdict(face([0.99] * 7), against=[genuine(count)], false_alarms=asked)
    assert result.verdict == expected
    assert (result.false_alarm_rate <= (asked or 0.1)) == (expected == "likely_fake")


def test_the_rate_is_that_of_all_the_detectors_that_could_accuse():
    alone = verdict(face([0.99] * 7))
    together = verdict(face([0.99] * 7), against=[genuine(3), GENUINE, GENUINE])
    assert [it.verdict for it in together.detectors] == ["inconclusive", "likely_fake", "likely_fake"]
    assert together.false_alarm_rate == pytest.approx(2 * alone.false_alarm_rate)
    assert "At most 10 in 100 genuine videos" in together.summary


@pytest.mark.parametrize(
    ("changes", "quality", "reason"),
    [
        ({"step": 32 / 60}, SHARP, "frame rate, 60 a second, is outside the 30 that"),
        ({"width": 300}, SHARP, "face size of 300 pixels"),
        ({"width": 60}, SHARP, "face size of 60 pixels"),
        ({}, -3.0, "more compressed"),
    ],
)
def test_outside_what_was_calibrated_nothing_is_concluded(changes, quality, reason):
    for score in (0.03, 0.99):
        result = verdict(face([score] * 7, **changes), quality=quality)
        assert result.verdict == "inconclusive"
        assert reason in result.reason
    assert verdict(face([0.99] * 7, step=32 / 29.97, width=105)).verdict == "likely_fake"


@pytest.mark.parametrize(
    ("scores", "width", "quality", "expected"),
    [
        ([0.91] * 20, 80, SHARP, "likely_fake"),
        ([0.89] * 20, 200, SHARP, "no_sign"),
        ([0.99] * 20, 79, SHARP, "inconclusive"),
        ([0.99] * 20, 200, -3.1, "inconclusive"),
        ([0.99], 200, SHARP, "inconclusive"),
        ([0.2], 200, SHARP, "no_sign"),
        ([0.95] * 1200, 200, SHARP, "likely_fake"),
    ],
)
def test_gend_accuses_only_where_others_measurements_speak(scores, width, quality, expected):
    reported = load_calibration(open_run("gend"))
    result = verdict(face(scores, step=0.5, width=width, is_still=True), against=[reported], quality=quality)
    assert (result.verdict, result.threshold) == (expected, 0.9)
    assert "others' measurements, in which 4 of 112" in result.calibration


def test_spread_clips_are_held_against_lone_clips_and_the_gaps_are_named():
    whole = verdict(face(ordinary(7)), spread=True)
    spread = verdict(face(ordinary(7), gap=50), duration=375, spread=True)
    assert spread.threshold == max(clip.probability for video in GENUINE.videos for clip in video.clips)
    assert spread.threshold > whole.threshold
    assert "No face was judged in 6:07.5 of the video's 6:15.0" in spread.warnings[0]


def test_whatever_was_not_judged_is_in_the_summary():
    second = Person(1, (1,), [(4.3, 5.3)])
    result = verdict(face([0.03] * 4), others=[second], duration=5.3, outcome=Outcome("partial", "cut off"))
    assert [it.verdict for it in result.faces] == ["no_sign", "cannot_assess"]
    for words in ("person 2 (0:04.3 to 0:05.3) was not judged", "No face was judged in 0:01.0", "Only part"):
        assert words in result.summary
    assert not verdict(face([0.03] * 4)).warnings


@pytest.mark.parametrize(
    ("outcome", "others", "reason"),
    [
        (Outcome("no_face", "no face found"), [], "no face"),
        (Outcome("too_short", "the video has under 32 frames"), [], "too short"),
        (Outcome("failed", "the decoder crashed"), [], "unreadable"),
        (Outcome("ok"), [Person(0, (0,), [(0, 1)], "it is a still picture")], "still picture"),
    ],
)
def test_what_cannot_be_assessed_has_a_reason_and_no_score(outcome, others, reason):
    result = verdict(outcome=outcome, others=others)
    assert (result.verdict, result.score) == ("cannot_assess", None)
    assert reason in result.reason
