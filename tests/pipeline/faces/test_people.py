"""Who is one person, and which faces, clips and stills count."""

from dataclasses import replace

import numpy as np
import pytest
from stores import make_clip, make_still, write_store
from videos import scene

from dfpipe.pipeline.faces.people import STILL_PICTURE, TOO_SMALL, find_people, is_fit
from dfpipe.records import Entry

HEADS = [scene((person, 112, 112, 150), size=(224, 224)) for person in (0, 1)]
CLIP = make_clip(np.array([HEADS[0]] * 32))


def clip(motion, *, rate=30, **changes):
    return replace(CLIP, **{"motion": np.resize(motion, 31).tolist(), "end_seconds": 32 / rate} | changes)


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (clip([1]), True),
        (clip([1], face_width=31), False),
        (clip([0.05]), False),
        (clip([0] * 20 + [1] * 11), False),
        (clip([0] * 14 + [2]), False),
        (clip([0, 0, 0, 0, 2], rate=60), True),
        (make_still(HEADS[0], face_width=32), True),
        (make_still(HEADS[0], face_width=31), False),
    ],
    ids=["plain", "small", "poster", "mostly frozen", "slides", "slow call", "still", "small still"],
)
def test_which_clips_and_stills_are_fit(item, expected):
    assert is_fit(item) == expected


def test_twins_who_are_in_view_together_are_two_people():
    stills = [make_still(HEADS[0], track=track, frame=frame) for track, frame in enumerate([0, 0, 90])]
    assert sorted(len(person.tracks) for person in find_people(stills)) == [1, 2]


def test_a_portrait_of_someone_is_not_that_person():
    poster = clip([0], track=1, start_seconds=2, end_seconds=9, face_width=300)
    people = find_people([clip([1]), poster])
    assert [(person.tracks, person.reason) for person in people] == [((0,), None), ((1,), STILL_PICTURE)]


def test_a_video_in_which_nobody_counts_has_no_main_clips_or_stills(tmp_path):
    items = {"small": [clip([1], face_width=20)], "poster": [clip([0])], "picture": [make_still(HEADS[1])]}
    store = write_store(
        tmp_path / "store", [(Entry(name, "real", "train", name), it) for name, it in items.items()]
    )
    found = {
        video.path: (
            store.people(video)[0].reason,
            len(store.main_clips(video)),
            len(store.main_stills(video)),
        )
        for video in store.videos()
    }
    assert found == {"small": (TOO_SMALL, 0, 0), "poster": (STILL_PICTURE, 0, 0), "picture": (None, 0, 1)}
    fingerprint = store.footage(store.videos()[0]).fingerprint
    assert (len(fingerprint.thumbnail), fingerprint.motion) == (256, [])
