"""Verdicts, from generated clips and a trained model. test_judging_commands.py starts from video files."""

import functools
import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from judging import HOSTILE_NAMES, fresh_run, text_in_browser
from stores import make_clip
from streams import Stream, files, scan
from training_data import PATCH, synthetic_frames

from dfpipe.detector.models import model_class
from dfpipe.detector.runs import publish_run
from dfpipe.detector.scan import page as evidence
from dfpipe.detector.scan.calibrate import calibrate_run
from dfpipe.detector.scan.scoring import ScannedClip, ScoredVideo
from dfpipe.detector.scan.terminal import show_json, show_scans
from dfpipe.detector.scan.verdicts import judge
from dfpipe.detector.threshold import Calibration, GenuineVideo, load_calibration
from dfpipe.detector.weights import save_weights
from dfpipe.errors import DfpipeError
from dfpipe.fingerprint import Fingerprint
from dfpipe.records import Outcome

STEP = 32 / 30


@functools.cache
def clip(fake, **where):
    return make_clip(synthetic_frames(8, fake=fake), **where)  # the picture of a validation video


def face(scores, track=0, *, step=STEP, gap=1, width=100, repeats=0):
    return [
        ScannedClip(
            track=track,
            start_frame=32 * gap * index,
            start_seconds=step * gap * index,
            end_seconds=step * (gap * index + 1),
            face_width=width,
            probability=score,
            repeats=repeats,
            center=(0, 0),
        )
        for index, score in enumerate(scores)
    ]


def ordinary(count, seed=0):
    return np.random.default_rng(seed).lognormal(-3.5, 0.5, count)


GENUINE = Calibration(
    data="a test",
    videos=[
        GenuineVideo(name="", sha256="", group=str(i), thumbnail=None, motion=[], clips=face(ordinary(7, i)))
        for i in range(59)
    ],
)


def verdict(*faces, outcome=None, duration=None, **options):
    clips = [clip for clips in faces for clip in clips]
    video = ScoredVideo("a.mp4", clips, outcome=outcome or Outcome("ok"), duration_seconds=duration)
    return judge(video, GENUINE, **options)


@pytest.fixture
def run(tmp_path_factory):
    return fresh_run(tmp_path_factory)


def test_ten_forged_seconds_in_ten_minutes_are_found_and_located():
    scores = ordinary(562)
    genuine = verdict(face(scores))
    scores[300:309] = 0.9
    forged = verdict(face(scores))
    assert (genuine.verdict, forged.verdict) == ("no_sign", "likely_fake")
    [span] = forged.faces[0].flagged
    assert (span.start_seconds, span.end_seconds) == pytest.approx((300 * STEP, 309 * STEP))
    assert forged.score < 0.1


def test_a_long_video_gets_a_higher_threshold_and_the_rate_that_then_holds():
    short, long = verdict(face(ordinary(7))), verdict(face(ordinary(562)))
    assert short.threshold < long.threshold
    assert short.false_alarm_rate <= 0.05 < long.false_alarm_rate
    assert not short.warnings
    assert "74.9 times the chances" in long.warnings[0]


def test_one_forged_face_among_real_ones():
    result = verdict(face([0.03] * 4, 0), face([0.9] * 4, 1), face([0.03] * 4, 2))
    assert [it.verdict for it in result.faces] == ["no_sign", "likely_fake", "no_sign"]
    assert (result.verdict, result.score) == ("likely_fake", pytest.approx(0.9))


def test_spread_clips_are_held_against_lone_clips_and_the_gaps_are_named():
    whole = verdict(face(ordinary(7)), duration=7.5, max_clips=7)
    spread = verdict(face(ordinary(7), gap=50), duration=375, max_clips=7)
    assert spread.threshold == max(clip.probability for video in GENUINE.videos for clip in video.clips)
    assert spread.threshold > whole.threshold
    assert "Only 0:07.5 of 6:15.0 was judged" in spread.warnings[0]


@pytest.mark.parametrize(
    ("clips", "outcome", "reason"),
    [
        ([], Outcome("no_face", "no face found"), "no face"),
        ([], Outcome("too_short", "the video has under 32 frames"), "too short"),
        (face([0.9]), Outcome("failed", "the decoder crashed"), "unreadable"),
        (face([0.9], width=25), None, "too small"),
        (face([0.9], repeats=17), None, "still picture"),
    ],
)
def test_what_cannot_be_assessed_has_a_reason_and_no_score(clips, outcome, reason):
    result = verdict(clips, outcome=outcome)
    assert (result.verdict, result.score) == ("cannot_assess", None)
    assert reason in result.reason


def test_doubled_frames_are_no_still_picture_and_a_poster_raises_no_alarm():
    assert verdict(face([0.9], repeats=16)).verdict == "likely_fake"
    result = verdict(face([0.03], 0), face([0.99], 1, repeats=31))
    assert [result.verdict, *(it.verdict for it in result.faces)] == ["no_sign", "no_sign", "cannot_assess"]
    assert "gives the video's score" in result.warnings[0]


def test_videos_unlike_the_calibration_and_damaged_ones_say_so():
    assert (
        "frame rate, 60 a second, is outside the 30 that" in verdict(face([0.03], step=32 / 60)).warnings[0]
    )
    assert "face size of 300 pixels" in verdict(face([0.03], width=300)).warnings[0]
    assert not verdict(face([0.03], step=32 / 29.97, width=105)).warnings
    assert "Only part" in verdict(face([0.03]), outcome=Outcome("partial", "cut off")).warnings[0]


def test_pages_and_the_terminal_keep_names_as_text(run, tmp_path, capsys):
    streams = [
        Stream([clip(False), clip(True, track=1)]),
        Stream([clip(False)]),
        Stream([], Outcome("failed", "x")),
    ]
    paths, open_clips = files(tmp_path, dict(zip(HOSTILE_NAMES, streams, strict=True)))
    results = list(scan(run, paths, open_clips, out=tmp_path / "pages"))
    assert [result.verdict for result in results] == ["likely_fake", "no_sign", "cannot_assess"]

    show_scans(results)
    shown = capsys.readouterr().out
    assert "[red]\\x1b[2J" in shown
    assert "\x1b" not in shown
    assert "set on 3 genuine videos of the validation split of made" in shown
    show_json(results)
    assert [json.loads(line)["path"] for line in capsys.readouterr().out.splitlines()] == [*map(str, paths)]

    forged, plain, unread = text_in_browser(*(tmp_path / result.page for result in results))
    assert forged.count("<script>x.mp4") == 2
    assert hashlib.sha256(b"<script>x.mp4").hexdigest() in forged
    assert all(
        words in forged for words in ("Likely fake", "Where it flickers", "sound is not checked", "spectral")
    )
    assert "No sign of forgery" in plain
    assert "unreadable file" in unread


def test_the_flicker_map_is_brightest_where_pixels_flicker():
    heat = evidence.flicker_map(clip(True).frames).sum(axis=2)
    inside = np.zeros((224, 224), bool)
    inside[PATCH[1:]] = True
    assert inside.flat[heat.argmax()]
    assert heat[inside].mean() > heat[~inside].mean()


def test_pictures_are_kept_for_the_highest_clips_only(monkeypatch):
    monkeypatch.setattr(evidence, "MAX_FACES", 2)
    gallery = evidence.Gallery()
    for track, score in [(0, 0.5), (1, 0.2), (0, 0.4), (2, 0.1), (3, 0.3), (3, 0.9)]:
        gallery.offer(replace(clip(False), track=track), score, np.array([[0, 0, 88, 88]]) if track else None)
    assert {track: (it.score, bool(it.parts)) for track, it in gallery.items()} == {
        0: (0.5, False),
        3: (0.9, True),
    }


def test_without_a_threshold_videos_are_ranked_until_calibrated(run, tmp_path, capsys):
    (run.path / "calibration.json").unlink()
    paths, open_clips = files(tmp_path, {"a.mp4": Stream([clip(False)]), "b.mp4": Stream([clip(True)])})
    results = list(scan(run, paths, open_clips))
    assert [(result.verdict, result.threshold) for result in results] == [("uncalibrated", None)] * 2
    show_scans(results)
    ranking = capsys.readouterr().out.partition("Ranked")[2]
    assert ranking.index("b.mp4") < ranking.index("a.mp4")

    calibrate_run(run, paths[:1], open_clips)
    assert [result.verdict for result in scan(run, paths, open_clips)] == ["no_sign", "likely_fake"]


def test_calibration_leaves_out_training_videos_and_counts_copies_once(run, tmp_path):
    def stream(picture):
        return Stream(
            [clip(False)], Outcome("ok", thumbnail=np.random.default_rng(picture).permutation(256).tolist())
        )

    streams = {
        "a": stream(1),
        "copy of a": stream(1),
        "b": stream(2),
        "trained": stream(3),
        "encoded": stream(4),
    }
    streams["empty"] = Stream([], Outcome("no_face", "no face found"))
    seen = replace(run.videos[0], label="real")
    encoded = Fingerprint(stream(4).outcome.thumbnail, clip(False).motion)
    trained = [
        replace(seen, sha256=hashlib.sha256(b"trained").hexdigest()),
        replace(seen, fingerprint=encoded),
    ]
    paths, open_clips = files(tmp_path, streams)
    run = publish_run(run, trained)
    calibrate_run(run, paths, open_clips, false_alarms=0.01)

    saved = load_calibration(run.path)
    assert [video.name for video in saved.videos] == ["a", "copy of a", "b"]
    assert (saved.num_sources, saved.false_alarms, len(saved.earlier_videos)) == (2, 0.01, 3)
    with pytest.raises(DfpipeError, match="no face found"):
        calibrate_run(run, paths[-1:], open_clips)
    with pytest.raises(DfpipeError, match="only genuine"):
        calibrate_run(run, [tmp_path / "real/a", tmp_path / "fake/a"], open_clips)
    assert load_calibration(run.path) == saved


def test_pwtf_shows_its_proposed_parts(run, tmp_path):
    kind = model_class("pwtf")
    config = kind.presets["tiny"]
    save_weights(kind(config).state_dict(), run.path)
    pwtf = replace(run, model="pwtf", inputs=kind.inputs, config=config.model_dump(mode="json"))
    paths, open_clips = files(tmp_path, {"a.mp4": Stream([clip(True)])})
    [result] = scan(publish_run(pwtf, []), paths, open_clips, out=tmp_path)
    assert 'alt="Proposed parts"' in (tmp_path / result.page).read_text()
