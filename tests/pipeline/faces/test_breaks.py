"""A break is a break in the face, not in the picture."""

import cv2
import numpy as np
import pytest
from videos import crop_error, encode, items_of, scene, swaying

from dfpipe.pipeline.faces.crops import TEMPLATE, clip_transform
from dfpipe.pipeline.faces.people import is_fit
from dfpipe.records import Clip, Still

FRAMES = swaying(64)
OTHER = swaying(120, person=1, background=(170, 150, 60))


def follow(tmp_path, frames, *, faces="cascade", **encoding):
    items, stream = items_of(encode(tmp_path / "a.mp4", frames, **encoding), faces=faces)
    clips, stills = ([item for item in items if isinstance(item, kind)] for kind in (Clip, Still))
    return clips, stills, stream.outcome


def assert_unbroken(tmp_path, frames, **options):
    clips, _, outcome = follow(tmp_path, frames, **options)
    assert [(clip.track, clip.start_frame) for clip in clips] == [(0, 0), (0, 32)]
    assert all(is_fit(clip) and crop_error(clip, frames) < 2.5 for clip in clips)
    assert ([person.reason for person in outcome.people], outcome.dropped_clips) == ([None], {})
    return clips


@pytest.mark.parametrize(
    "levels",
    [
        {20: 70, 31: 70, 45: 70},
        {31: 255, 32: 255},
        {20: 150, 21: 110, 22: 70, 23: 30},
        dict.fromkeys(range(40), 60),
    ],
    ids=["single", "white", "fading", "lasting"],
)
def test_flashes_break_nothing(tmp_path, levels):
    assert_unbroken(
        tmp_path, [cv2.convertScaleAbs(it, beta=levels.get(time, 0)) for time, it in enumerate(FRAMES)]
    )


def test_slides_that_change_behind_a_speaker_break_nothing(tmp_path):
    slides = np.random.default_rng(0).integers(0, 256, (4, 3, 4, 3), np.uint8).repeat(80, 1).repeat(80, 2)
    frames = slides.repeat(20, 0)[:64]
    frames[:, 130:230, 200:300] = np.array(FRAMES)[:, 22:122, 46:146]
    assert_unbroken(tmp_path, frames)


@pytest.mark.parametrize(("rate", "repeats"), [(60, 2), (60, 5), (30, 6)])
def test_a_slow_call_in_a_fast_recording_counts(tmp_path, rate, repeats):
    source = swaying(192)[::3]
    assert_unbroken(tmp_path, [source[time // repeats] for time in range(64)], rate=rate)


@pytest.mark.parametrize("is_frozen", [False, True], ids=["dropped", "frozen"])
def test_short_stutters_break_nothing(tmp_path, is_frozen):
    source, kept = swaying(90), [time for time in range(90) if time % 25 < 19]
    if is_frozen:
        assert_unbroken(tmp_path, [source[max(it for it in kept if it <= time)] for time in range(64)])
    else:
        assert_unbroken(tmp_path, [source[it] for it in kept[:64]], milliseconds=[33 * it for it in kept])


def test_long_gaps_are_counted_and_the_reason_names_them(tmp_path):
    clips, stills, outcome = follow(
        tmp_path, FRAMES, milliseconds=[33 * it + it // 20 * 900 for it in range(64)]
    )
    assert (clips, outcome.status, outcome.reason) == (
        [],
        "too_short",
        "gaps in time leave no 32 unbroken frames",
    )
    assert outcome.dropped_clips == {"gaps in time": 3} and len(stills) == 4


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_face_on_its_side_or_upside_down_gives_upright_crops(tmp_path, faces, turns):
    [plain], _, _ = follow(tmp_path, FRAMES[:32], faces=faces)
    [clip], stills, _ = follow(tmp_path, [np.rot90(it, turns).copy() for it in FRAMES[:32]], faces=faces)
    assert np.corrcoef(clip.frames[0].ravel(), plain.frames[0].ravel())[0, 1] > 0.8
    assert clip.face_width == pytest.approx(plain.face_width, rel=0.1)
    for item in (clip, *stills):
        angle = np.degrees(np.arctan2(item.transform[1, 0], item.transform[0, 0]))
        assert abs((angle - 90 * turns + 180) % 360 - 180) < 10


def test_the_box_crop_is_turned_upright_too():
    upright = np.vstack([[40, 30], [184, 194], TEMPLATE])
    turned = upright[:, ::-1] * [-1, 1] + [300, 0]
    turned[:2].sort(axis=0)
    expected, found = (
        cv2.transform(it[None, 2:], clip_transform(it.reshape(1, 14), "box")) for it in (upright, turned)
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def blend(kind, first, second, share):
    if kind == "wipe":
        return np.where(np.linspace(0, 0.99, 192)[:, None] < share, second, first)
    if kind == "fade":
        return cv2.convertScaleAbs(first if share < 0.5 else second, alpha=abs(1 - 2 * share))
    return cv2.addWeighted(first, 1 - share, second, share, 0)


@pytest.mark.parametrize(
    ("kind", "start", "length"),
    [
        ("dissolve", 40, 15),
        ("dissolve", 58, 15),
        ("dissolve", 36, 30),
        ("dissolve", 44, 4),
        ("fade", 40, 12),
        ("wipe", 40, 12),
    ],
)
def test_no_clip_or_track_spans_a_dissolve(tmp_path, kind, start, length):
    calm = [scene((0, 96 + 2 * np.sin(time / 9), 72, 60)) for time in range(start + length + 40)]
    other = [
        scene((1, 96, 72 + 2 * np.sin(time / 7), 60), background=(170, 150, 60)) for time in range(len(calm))
    ]
    shares = np.clip((np.arange(len(calm)) - start) / length, 0, 1)
    clips, stills, outcome = follow(
        tmp_path, [blend(kind, *it) for it in zip(calm, other, shares, strict=True)]
    )
    shown = [shares[clip.start_frame : clip.start_frame + 32] for clip in clips]
    limit = 0.4 if kind == "wipe" else 0.1  # a wipe has passed the face before it ends
    assert [round(it.mean()) for it in shown] == [0, 1] and all(np.ptp(it) < limit for it in shown)
    sides = [
        {round(shares[it.frame]) for it in stills if it.track in person.tracks} for person in outcome.people
    ]
    assert sorted(map(sorted, sides)) == [[0], [1]] and sum(outcome.dropped_clips.values()) == 1


@pytest.mark.parametrize(
    "between", [[], [np.full_like(FRAMES[0], 255)] * 2, [scene()] * 14], ids=["cut", "flash", "absence"]
)
def test_another_face_in_the_same_place_is_another_person(tmp_path, between):
    """The change comes just where one clip ends and the next would begin."""
    clips, _, outcome = follow(tmp_path, [*FRAMES[:32], *between, *swaying(34, person=1)])
    assert [clip.start_frame for clip in clips] == [0, 32 + len(between)]
    assert sorted(person.tracks for person in outcome.people) == [(clips[0].track,), (clips[1].track,)]


def test_a_person_is_known_again_after_another(tmp_path, faces):
    clips, _, outcome = follow(tmp_path, [*FRAMES[:32], *OTHER[:32], *FRAMES[32:]], faces=faces)
    first, second, third = (clip.track for clip in clips)
    assert [(person.number, person.tracks) for person in outcome.people] == [
        (0, (first, third)),
        (1, (second,)),
    ]
    assert np.array(outcome.people[0].spans) * 30 == pytest.approx(np.array([[0, 32], [64, 96]]), abs=0.01)
