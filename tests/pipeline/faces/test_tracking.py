"""Faces, tracks and crops, on generated videos, with each detector."""

import gc
from collections import defaultdict

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from videos import clips_of, crop_error, encode, face_centre, scene, swaying

from dfpipe.pipeline.clips import ClipStream
from dfpipe.pipeline.faces import tracker
from dfpipe.pipeline.faces.breaks import sudden_steps
from dfpipe.pipeline.faces.crops import TEMPLATE, clip_transform
from dfpipe.pipeline.video.frame import Frame
from dfpipe.records import Settings


def starts(clips):
    return [clip.start_frame for clip in clips]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_the_transform_inverts_the_least_squares_fit_from_the_template(seed):
    random = np.random.default_rng(seed)
    faces = np.hstack(
        [
            np.zeros((32, 4)),
            (TEMPLATE * random.uniform(0.3, 3)).ravel()
            + random.normal(0, 9, 10)
            + random.normal(0, 1, (32, 10)),
        ]
    )
    rows = [row for x, y in TEMPLATE for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, x, y = np.linalg.lstsq(np.array(rows), faces[:, 4:].mean(axis=0))[0]
    expected = cv2.invertAffineTransform(np.array([[a, -b, x], [b, a, y]]))
    np.testing.assert_allclose(clip_transform(faces, "aligned"), expected, atol=1e-8)


def test_a_still_face_gives_a_crop_that_does_not_move(tmp_path, faces):
    file = encode(tmp_path / "still.mp4", [scene((0, 96, 72, 60))] * 64, options={"crf": "0"})
    clips, _ = clips_of(file, faces=faces)
    assert starts(clips) == [0, 32]
    for clip in clips:
        assert (clip.frames == clip.frames[0]).all()
        assert clip.spectrum[1:].max() < 1e-3
    assert np.abs(face_centre(clips[0]) - face_centre(clips[1])).max() < 2


def test_two_faces_that_cross_keep_their_tracks(tmp_path, faces):
    def places(time):
        return (0, 50 + 2 * time, 62, 56), (1, 370 - 2 * time, 82, 56)

    frames = [scene(*places(time), size=(420, 144)) for time in range(160)]
    clips, _ = clips_of(encode(tmp_path / "cross.mp4", frames), faces=faces)
    people = defaultdict(set)
    for clip in clips:
        distances = [
            np.linalg.norm(face_centre(clip) - place[1:3]) for place in places(clip.start_frame + 15.5)
        ]
        assert min(distances) < 12
        people[np.argmin(distances), clip.start_frame > 80].add(clip.track)
    assert people[0, False] == people[0, True] != people[1, False] == people[1, True]
    assert len({clip.track for clip in clips}) == 2


def test_a_face_that_enters_late_is_traced_back(tmp_path, faces):
    frames = [
        scene((0, 60, 72, 56), *[(1, 230, 72, 56)] * (time >= 13), size=(640, 360)) for time in range(48)
    ]
    clips, _ = clips_of(encode(tmp_path / "late.mp4", frames), faces=faces)
    assert [(clip.track, clip.start_frame) for clip in clips] == [(0, 0), (1, 13)]


def test_a_fast_face_is_followed(tmp_path, faces):
    across = 200 + 110 * np.sin(np.arange(96) / 11)  # up to a sixth of its width a frame
    file = encode(tmp_path / "fast.mp4", [scene((0, x, 72, 60), size=(400, 144)) for x in across])
    clips, _ = clips_of(file, faces=faces)
    assert [(clip.track, clip.start_frame) for clip in clips] == [(0, 0), (0, 32), (0, 64)]
    found = [face_centre(clip)[0] for clip in clips]
    assert found == pytest.approx(across.reshape(3, 32).mean(axis=1), abs=6)


@pytest.mark.parametrize(
    ("size", "face"),
    [((1280, 720), (0, 900, 500, 42)), ((360, 360), (0, 180, 180, 290)), ((320, 240), (0, 36, 40, 64))],
    ids=["small", "filling", "corner"],
)
def test_faces_of_any_size_and_place(tmp_path, faces, size, face):
    frames = [scene(face, size=size)] * 32
    [clip], _ = clips_of(encode(tmp_path / "a.mp4", frames, options={"preset": "ultrafast"}), faces=faces)
    assert np.linalg.norm(face_centre(clip) - face[1:3]) < 0.2 * face[3]
    assert crop_error(clip, frames) < 2.5


def test_a_face_far_larger_than_the_crop(tmp_path, faces):
    frames = [scene((0, 500, 500, 720), size=(1000, 1000))] * 32
    clips, _ = clips_of(encode(tmp_path / "a.mp4", frames, options={"preset": "ultrafast"}), faces=faces)
    clip = max(clips, key=lambda clip: clip.face_width)
    assert np.linalg.det(clip.transform[:, :2]) < 1 / 9
    assert crop_error(clip, frames) < 2.5


def test_several_faces_and_the_limit_on_them(tmp_path, faces, monkeypatch):
    crowd = [
        ((row + column) % 2, 50 + 90 * column, 50 + 90 * row, 50) for row in range(2) for column in range(3)
    ]
    file = encode(tmp_path / "crowd.mp4", [scene(*crowd, size=(280, 190))] * 32)
    assert len({clip.track for clip in clips_of(file, faces=faces)[0]}) == 6
    monkeypatch.setattr(tracker, "MAX_FACES", 5)
    assert clips_of(file, faces=faces)[1].reason == "a frame has more than the limit of 5 faces"


def test_a_short_miss_is_bridged_and_a_long_one_is_not(tmp_path, faces):
    def hidden(first, last):
        frames = [scene((0, 96, 72, 56), size=(640, 360)) for _ in range(96)]
        for frame in frames[first:last]:
            frame[40:104, 64:128] = cv2.blur(frame[40:104, 64:128], (41, 41))
        for time in (first - 1, last):  # it fades, as behind a hand, and so is no jump
            frames[time] = cv2.addWeighted(frames[first], 0.5, frames[0], 0.5, 0)
        return clips_of(encode(tmp_path / "hidden.mp4", frames), faces=faces)[0]

    assert starts(hidden(13, 18)) == [0, 32, 64]
    [clip] = hidden(13, 40)
    assert clip.track == 0 and 39 <= clip.start_frame <= 46


@pytest.mark.parametrize("kind", ["cut", "gap", "another face"])
def test_no_clip_spans_a_break(tmp_path, faces, kind):
    size, times = (640, 360), [33 * time for time in range(96)]
    frames = swaying(96, size=size)
    if kind == "cut":
        frames[45:] = [
            np.roll(it, 70, axis=1) for it in swaying(96, size=size, background=(200, 180, 90))[45:]
        ]
    elif kind == "gap":
        times[45:] = [time + 500 for time in times[45:]]
    else:
        frames[45:] = swaying(96, size=size, person=1)[45:]
    clips, _ = clips_of(encode(tmp_path / "a.mp4", frames, milliseconds=times), faces=faces)
    assert starts(clips) == [0, 45]
    assert clips[0].track != clips[1].track


def test_a_forgery_that_flickers_is_no_jump():
    steady, seconds = np.full(31, 2.0), np.arange(32) / 30
    assert sudden_steps(np.where(np.isin(np.arange(31), [10, 12]), 20, steady), seconds) == []
    assert sudden_steps(np.where(np.arange(31) == 10, 20, steady), seconds) == [10]


def test_the_box_crop_is_upright_and_holds_the_face_throughout(tmp_path, faces):
    across = np.linspace(70, 130, 32)
    file = encode(tmp_path / "a.mp4", [scene((0, x, 72, 56)) for x in across])
    [clip], _ = clips_of(file, faces=faces, crop="box")
    assert clip.transform[0, 1] == clip.transform[1, 0] == 0
    assert -8 < (clip.transform @ [70 - 26, 72, 1])[0] < 40
    assert 184 < (clip.transform @ [130 + 26, 72, 1])[0] < 232


def test_max_clips_decodes_no_more_than_it_needs_and_only_appends(tmp_path):
    file = encode(tmp_path / "a.mp4", swaying(160))
    (few, outcome), (every, _) = clips_of(file, max_clips=2), clips_of(file)
    assert starts(few) == [0, 32] and len(every) == 5
    # A dissolve is looked for in the frames after a clip, and B-frames wait for the frame after them.
    assert outcome.max_clips == 2 and outcome.num_frames <= 64 + 8 + 5
    assert all(np.array_equal(a.frames, b.frames) for a, b in zip(few, every, strict=False))


def test_max_clips_also_bounds_a_video_with_cuts(tmp_path):
    colours = [(60 * shot, 200 - 50 * shot, 40 + shot % 2 * 200) for shot in range(4)]
    shots = [swaying(40, person=shot % 2, background=colour) for shot, colour in enumerate(colours)]
    clips, outcome = clips_of(
        encode(tmp_path / "a.mp4", [frame for shot in shots for frame in shot]), max_clips=2
    )
    assert starts(clips) == [0, 40] and outcome.num_frames < 80


def test_spread_clips_cover_the_video(tmp_path):
    frames = swaying(300)
    clips, outcome = clips_of(
        encode(tmp_path / "a.mp4", frames, options={"g": "45"}), max_clips=3, spread=True
    )
    assert starts(clips) == pytest.approx([0, 100, 200], abs=1)
    [person] = outcome.people
    assert {clip.track for clip in clips} == set(person.tracks)
    assert all(crop_error(clip, frames) < 2.5 for clip in clips)


@pytest.mark.parametrize("perturbation", [None, "compress:3"])
def test_only_about_one_clips_frames_are_ever_held(tmp_path, perturbation):
    file = encode(tmp_path / "a.mp4", swaying(200))
    gc.collect()
    held = [
        sum(type(thing) is Frame and bool(thing.planes) for thing in gc.get_objects())
        for _ in ClipStream(file, Settings(faces="cascade"), perturbation=perturbation)
    ]
    assert len(held) == 6 and 32 <= max(held) <= 42
