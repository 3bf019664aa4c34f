"""Which videos train. The store is a stand-in here: only its catalogue matters."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dfpipe.detector.data.selection import select_videos
from dfpipe.detector.leakage import Exposure
from dfpipe.errors import DfpipeError
from dfpipe.footage import Footage
from dfpipe.records import Entry, Listing, Video


def video(path, label, split, *, dataset="mine", group=None, sha256=None, clips=1, **more):
    fields = {"method": None, "original": None, "compression": None, "perturbation": None} | more
    return Video(
        dataset, path, label, split, group or f"{dataset}/{path}", **fields,
        status="ok" if clips else "no_face", reason=None, num_clips=clips,
        sha256=sha256 or f"{dataset}/{path}", folder="whole.all",
    )  # fmt: skip


def basics(dataset="mine", **more):
    pairs = [(label, split) for label in ("real", "fake") for split in ("train", "val")]
    return [video(f"{label}-{split}", label, split, dataset=dataset, **more) for label, split in pairs]


def catalogue(videos, unextracted=()):
    entries = [Entry(v.path, v.label, v.split, v.group) for v in [*videos, *unextracted]]
    listings = {"all": Listing("all", Path(), entries, "all")}
    return SimpleNamespace(
        path=Path("store.zarr"),
        videos=lambda: videos,
        listings=lambda: listings,
        main_clips=lambda it: [None] * it.num_clips,
        footage=lambda it: Footage(it.group, it.sha256),
    )


def paths(videos):
    return {video.path for video in videos}


def test_ffpp_at_c23_is_the_default():
    c40 = video("c40", "fake", "train", dataset="ff++", compression="c40")
    store = catalogue([*basics(), *basics("ff++", compression="c23"), c40])
    assert {(v.dataset, v.compression) for v in select_videos(store).train} == {("ff++", "c23")}
    assert c40 in select_videos(store, compressions=["c23", "c40"]).train
    assert select_videos(catalogue(basics("a") + basics("b"))).datasets == ("a", "b")


def test_a_method_left_out_neither_trains_nor_validates():
    others = [video(f"other-{split}", "fake", split, method="FaceSwap") for split in ("train", "val")]
    selection = select_videos(catalogue(basics(method="Deepfakes") + others), methods=["deepfakes"])
    assert paths(selection.train + selection.val) == paths(basics())
    assert selection.methods == ("Deepfakes",)


def test_perturbed_videos_train_only_when_asked_and_never_validate():
    store = catalogue(basics() + basics(perturbation="noise:3"))
    assert not any(video.perturbation for video in select_videos(store).train)
    asked = select_videos(store, perturbations=["noise:3"])
    assert (len(asked.train), len(asked.val)) == (4, 2)


def test_what_is_left_out_is_counted_by_reason():
    extra = [
        video("faceless", "real", "train", clips=0),
        video("unlabelled", None, "train"),
        video("z-copy", "real", "train", sha256="mine/real-train"),
        video("both-a", "real", "train", sha256="both"),
        video("both-b", "fake", "train", sha256="both"),
        video("copy-of-val", "real", "train", sha256="mine/real-val"),
        video("copy-of-test", "real", "train", sha256="tested", group="g"),
        video("fake-of-that-copy", "fake", "train", group="g"),
        video("of-a-test-to-come", "fake", "val", group="later"),
        video("test", "real", "test", dataset="other", sha256="tested"),
    ]
    selection = select_videos(catalogue(basics() + extra, [video("later", "real", "test", group="later")]))
    assert paths(selection.train + selection.val) == paths(basics())
    assert selection.left_out == {
        "with no clip": 1,
        "that are copies of another": 1,
        "that are labelled both real and fake": 2,
        "that share footage with a validation video": 1,
        "that share footage with a test video": 3,
    }


def test_what_an_earlier_run_trained_on_does_not_validate():
    seen = Exposure("trained on", "old/x", Footage("old/x", "same"))
    store = catalogue([*basics(), video("renamed", "real", "val", sha256="same")])
    assert "renamed" in paths(select_videos(store).val)
    assert "renamed" not in paths(select_videos(store, seen=[seen]).val)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["train", "val", "test"]), st.integers(0, 7), st.integers(0, 7))))
def test_no_group_or_file_is_on_two_sides(rows):
    videos = [
        video(str(n), "real", split, group=f"g{g}", sha256=f"s{s}") for n, (split, g, s) in enumerate(rows)
    ]
    selection = select_videos(catalogue(basics() + videos))
    sides = selection.train, selection.val, [video for video in videos if video.split == "test"]
    train, val, test = ({v.group for v in side} | {v.sha256 for v in side} for side in sides)
    assert not (train & val or train & test or val & test)


@pytest.mark.parametrize(
    ("videos", "options", "message"),
    [
        ([], {}, "no labelled training video"),
        (basics()[:2], {}, "no usable fake training video of mine"),
        (basics()[::2], {}, "no usable fake or real validation video"),
        (basics(), {"datasets": ["ff++"]}, "give --dataset one of mine"),
        (basics(method="Deepfakes"), {"methods": ["Swap"]}, "give --method one of Deepfakes"),
        (basics(compression="c40"), {}, "'c23'.*give --compression one of c40"),
        (basics(), {"perturbations": ["blur:1"]}, "'blur:1': extract them"),
    ],
)
def test_refusals_name_the_remedy(videos, options, message):
    with pytest.raises(DfpipeError, match=message):
        select_videos(catalogue(videos), **options)
