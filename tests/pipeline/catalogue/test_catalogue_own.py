"""A user's own folder or manifest, and the search for video files."""

import random
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from dfpipe.errors import DfpipeError
from dfpipe.pipeline.catalogue.files import find_videos
from dfpipe.pipeline.catalogue.listing import list_dataset


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def listed(folder, **options):
    return {entry.path: entry for entry in list_dataset(folder, **options).entries}


def test_find_videos_skips_what_is_no_video_and_survives_loops(tmp_path):
    wanted = ["a.MP4", "b/[1] 영상 100%.mkv"]
    top = touch(tmp_path / "top", *wanted, "._a.mp4", "__MACOSX/b/c.mp4", "notes.txt", ".Trash/d.mp4")
    touch(tmp_path, "elsewhere/e.webm", "unrelated/f.mp4", "odd.bin")
    for name, target in [
        ("alias", "b"),
        ("b/up", ".."),
        ("above", ".."),
        ("link", "../elsewhere"),
        ("x", "x"),
    ]:
        (top / name).symlink_to(target)
    found = find_videos([top, top / "a.MP4", tmp_path / "odd.bin"])
    assert found == [*(top / path for path in [*wanted, "link/e.webm"]), tmp_path / "odd.bin"]


def test_nothing_to_find_is_an_error(tmp_path):
    with pytest.raises(DfpipeError, match="no video in"):
        find_videos([tmp_path])
    with pytest.raises(DfpipeError, match="does not exist"):
        find_videos([tmp_path / "gone.mp4"])
    with pytest.raises(DfpipeError, match="no video in"):
        list_dataset(tmp_path)
    with pytest.raises(DfpipeError, match="one video; give its folder"):
        list_dataset(touch(tmp_path, "a.mp4") / "a.mp4")


def test_labels_come_from_real_and_fake_in_any_case(tmp_path):
    folder = touch(tmp_path / "fake" / "mine", "REAL/a.mp4", "Fake/x/b.mov", "c.mp4", "REAL/fake/d.mp4")
    listing = list_dataset(str(folder))
    labels = {entry.path: entry.label for entry in listing.entries}
    assert labels == {"REAL/a.mp4": "real", "Fake/x/b.mov": "fake", "c.mp4": None, "REAL/fake/d.mp4": None}
    assert all((entry.split is None) == (entry.label is None) for entry in listing.entries)
    assert (listing.name, listing.source, listing.official_split) == ("mine", str(folder), False)
    assert "c.mp4" in listing.notes[0]


@pytest.mark.parametrize(
    ("real", "fake"),
    [
        ("0000", "0000_fake"),
        ("a", "A"),
        ("real_7", "fake-7"),
        ("000", "Deepfakes/000_003"),
        ("id0_0000", "id0_id16_0000"),
        ("01__kitchen_pan", "01_02__kitchen_pan__YVGY8LOK"),
    ],
)
def test_names_that_plainly_pair(tmp_path, real, fake):
    entries = listed(touch(tmp_path, f"real/{real}.mp4", f"fake/{fake}.mp4", "real/00.mp4", "fake/001.mp4"))
    assert entries[f"fake/{fake}.mp4"].original == f"real/{real}.mp4"
    assert entries[f"fake/{fake}.mp4"].group == entries[f"real/{real}.mp4"].group
    assert len({entry.group for entry in entries.values()}) == 3


def test_copies_of_an_original_stay_with_its_fake(tmp_path):
    entries = listed(touch(tmp_path, "real/c23/000.mp4", "real/c40/000.mp4", "fake/000_003.mp4"))
    assert len({entry.group for entry in entries.values()}) == 1


def test_one_name_in_many_folders_is_many_groups(tmp_path):
    paths = [f"{label}/{label[0]}{number}/video.mp4" for label in ("real", "fake") for number in range(5)]
    assert len({entry.group for entry in listed(touch(tmp_path, *paths)).values()}) == 10


def test_the_hashed_split_is_60_20_20_and_never_moves(tmp_path):
    paths = [path for n in range(500) for path in (f"real/{n:04}.mp4", f"fake/{n:04}_fake.mp4")]
    whole = listed(touch(tmp_path / "whole", *paths))
    shares = Counter(entry.split for entry in whole.values())
    assert shares == pytest.approx({"train": 600, "val": 200, "test": 200}, abs=60)
    assert all(
        entry.split == whole[entry.original].split for entry in whole.values() if entry.label == "fake"
    )
    part = listed(touch(tmp_path / "renamed", *random.Random(0).sample(paths, 200)))
    assert all(entry.split == whole[path].split for path, entry in part.items())


def test_split_folders_are_obeyed_short_of_a_leak(tmp_path):
    touch(tmp_path, "train/real/1.mp4", "train/real/2.mp4", "val/real/1.mp4", "test/fake/1.mp4")
    listing = list_dataset(touch(tmp_path, "test/fake/2_fake.mp4"))
    assert {entry.path: entry.split for entry in listing.entries} == {
        "train/real/1.mp4": "train",
        "train/real/2.mp4": None,
        "val/real/1.mp4": "val",
        "test/fake/1.mp4": "test",
        "test/fake/2_fake.mp4": "test",
    }
    assert listing.official_split and listing.protocol == {"fake": 2}


def test_a_folder_named_like_a_known_data_set_stays_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(touch(tmp_path, "ff++/real/000.mp4"))
    monkeypatch.delenv("DFPIPE_DATA", raising=False)
    for dataset in ("./ff++", Path("ff++")):
        listing = list_dataset(dataset)
        assert (listing.name, listing.entries[0].group) == ("ff++-folder", "ff++-folder/000")
    with pytest.raises(DfpipeError, match=r"write \./ff\+\+"):
        list_dataset("ff++")


MANIFEST = """
[[videos]]
folders = ["camera"]
label = "real"

[[videos]]
folders = ["forged/{method}"]
names = ["{source}-*"]
label = "fake"
group = "{source}"
original = "camera/{source}.mp4"

[split]
val = ["bob"]
test = ["eve"]
"""


def test_a_users_manifest(tmp_path):
    touch(tmp_path, "videos/camera/ann.mp4", "videos/camera/eve.MOV", "videos/forged/swap/eve-1.mp4")
    (tmp_path / "lab.toml").write_text(MANIFEST)
    listing = list_dataset(tmp_path / "lab.toml")
    assert (listing.name, listing.root, listing.source) == (
        "lab",
        tmp_path / "videos",
        f"{tmp_path}/lab.toml",
    )
    assert [(e.label, e.split, e.group, e.method, e.original) for e in listing.entries] == [
        ("real", "train", "lab/ann", None, None),
        ("real", "test", "lab/eve", None, None),
        ("fake", "test", "lab/eve", "swap", "camera/eve.MOV"),
    ]


@pytest.mark.parametrize("group", ["", 'group = "{name}"'])
def test_a_manifest_cannot_part_a_fake_from_its_original(tmp_path, group):
    touch(tmp_path, "camera/ann.mp4", "camera/eve.mp4", "forged/swap/eve-1.mp4", "forged/swap/eve-2.mp4")
    (tmp_path / "lab.toml").write_text(MANIFEST.replace('group = "{source}"', group))
    groups = [entry.group for entry in list_dataset(tmp_path / "lab.toml").entries]
    assert groups == ["lab/ann", "lab/eve", "lab/eve", "lab/eve"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("folders =", "foldres =", "videos.1.foldres: unknown key"),
        ('"real"', '"genuine"', "videos.1.label"),
        ('"{source}"', '"{person}"', "uses {person}"),
        ("{source}-*", "{source-*", "brace"),
        ('"bob"', '"eve"', "eve is in both"),
        ("[split]", "[fields]\nsource = '('\n[split]", "not a regular expression"),
        ("[split]", "[split", "not valid TOML"),
        ("\n", "format = 2\nnew_key = 1\n", "format 2, and this dfpipe reads format 1"),
        ("\n", "reals_from = { dataset = 'nope' }\n", "choose from"),
    ],
)
def test_a_faulty_manifest_is_explained(tmp_path, old, new, message):
    (tmp_path / "lab.toml").write_text(MANIFEST.replace(old, new, 1))
    with pytest.raises(DfpipeError, match=message):
        list_dataset(tmp_path / "lab.toml")


def test_animations_are_videos_and_what_is_not_read_is_named(tmp_path, capsys):
    top = touch(tmp_path / "top", "real/a.mp4", "real/notes.txt", "real/.DS_Store", "real/b.heic")
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue")]
    for name in ("moves.gif", "moves.webp", "rests.gif", "rests.webp", "rests.png"):
        frames[0].save(
            top / "real" / name, save_all=True, append_images=frames[1:] * name.startswith("moves")
        )
    listing = list_dataset(top)
    assert [entry.path for entry in listing.entries] == ["real/a.mp4", "real/moves.gif", "real/moves.webp"]
    notes = " ".join(listing.notes)
    assert all(name in notes for name in ("rests.gif", "rests.webp", "rests.png", "notes.txt", "b.heic"))
    assert "DS_Store" not in notes

    assert len(find_videos([top])) == 6
    said = capsys.readouterr().err
    assert "notes.txt" in said and "b.heic" in said and "rests" not in said
