"""The store's format, and that damage never reads as data."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from stores import make_clip, write_store
from videos import scene

import dfpipe
from dfpipe.cli import main
from dfpipe.pipeline.store import index
from dfpipe.pipeline.store.staging import open_staging
from dfpipe.records import Entry

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in the Zarr version 3")
NOISE = np.random.default_rng(0).integers(0, 256, (32, 224, 224, 3), np.uint8)


def ramp(offset):
    time, y, x, channel = np.ogrid[:32, :224, :224, :3]
    return ((offset + 5 * time + y + 2 * x + 40 * channel) % 256).astype(np.uint8)


def entry(name, label="real"):
    return Entry(f"{name}.mp4", label, "train", name)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "store.zarr"
    write_store(
        path, [(entry("a"), [make_clip(ramp(0))]), (entry("b"), [make_clip(ramp(1))]), (entry("c"), [])]
    )
    return path


@pytest.fixture
def store(sound, tmp_path):
    return dfpipe.open_store(shutil.copytree(sound, tmp_path / "store.zarr"))


def read_all(store, video):
    stills = [still.image for still in store.stills(video)]
    return [(clip.frames, clip.spectrum, stills) for clip in store.clips(video)]


@pytest.mark.filterwarnings("error:Object at")
def test_plain_zarr_reads_what_dfpipe_does(tmp_path):
    frames = [NOISE, np.zeros_like(NOISE), *map(ramp, range(7))]
    written = [make_clip(clip, start_frame=32 * number) for number, clip in enumerate(frames)]
    store = write_store(tmp_path / "store.zarr", [(entry("a"), written)])
    [video] = store.videos()
    members = dict(zarr.open_group(store.path, mode="r").members(max_depth=None))
    crops, spectra = members[f"{video.folder}/frames"], members[f"{video.folder}/spectrum"]
    assert crops.metadata.dimension_names == ("clip", "time", "y", "x", "rgb")
    assert (crops.shape[0], crops.chunks[0], crops.shards[0], spectra.dtype) == (9, 1, 8, np.float16)
    assert members[video.folder].attrs["clips"][8]["start_frame"] == 256
    stills = members[f"{video.folder}/stills"]
    assert (stills.shape, stills.attrs["stills"][17]["frame"]) == ((18, 256, 256, 3), 287)
    assert np.array_equal(stills[0], cv2.resize(NOISE[15], (256, 256)))
    assert all(np.array_equal(stills[number], store.stills(video)[number].image) for number in (0, 17))
    for number in (0, 1, 8):
        ours = store.clips(video)[number]
        assert np.array_equal(ours.frames, frames[number]) and np.array_equal(crops[number], frames[number])
        assert np.array_equal(ours.spectrum, written[number].spectrum)
        assert np.array_equal(spectra[number], ours.spectrum)


def test_the_store_of_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "data" / "store-1.tar.xz", tmp_path)
    store = dfpipe.open_store(tmp_path / "store.zarr")
    real, fake, empty = store.videos()
    assert (real.id, real.label, real.split, real.status) == ("made/a.mp4", "real", "train", "ok")
    assert (fake.method, fake.original, fake.compression, fake.group) == ("swap", "a.mp4", "c23", "a")
    assert (empty.status, empty.reason, store.clips(empty)) == ("no_face", "no face found", [])
    assert [(clip.track, clip.start_frame) for clip in store.clips(fake)] == [(0, 0), (1, 40)]
    for clip, offset in zip([*store.clips(real), *store.clips(fake)], range(3), strict=True):
        assert np.array_equal(clip.frames, ramp(offset))
        np.testing.assert_allclose(clip.spectrum, dfpipe.spectrum(ramp(offset)), rtol=2e-3, atol=1e-3)
    assert (fake.extractor, store.stills(fake)) == (1, [])
    assert sorted(track for person in store.people(fake) for track in person.tracks) == [0, 1]
    assert store.listings()["made"].protocol == {"real": 1, "swap": 1}
    assert dfpipe.info(store.path, verify=True).damaged == []


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[int(at * (len(data) - 1))] ^= 4
    file.write_bytes(data)


DAMAGE = {
    "first bit": lambda file: flip(file, 0),
    "middle bit": lambda file: flip(file, 0.5),
    "last bit": lambda file: flip(file, 1),
    "cut off": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "emptied": lambda file: file.write_bytes(b""),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "deleted": Path.unlink,
    "folder deleted": lambda file: shutil.rmtree(file.parent),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "name",
    [
        "frames/c.0.0.0.0.0",
        "spectrum/c.0.0.0.0",
        "stills/c.0.0.0.0",
        "frames/zarr.json",
        "stills/zarr.json",
        "zarr.json",
    ],
)
def test_damage_raises_and_verify_marks_it(store, name, damage):
    hurt, other, _ = store.videos()
    DAMAGE[damage](store.path / hurt.folder / name)
    with pytest.raises(dfpipe.DamagedStoreError, match=r"made/a\.mp4"):
        read_all(store, hurt)
    assert len(read_all(store, other)) == 1
    result = CliRunner().invoke(main, ["info", "--store", str(store.path), "--verify", "--json"])
    assert (result.exit_code, json.loads(result.stdout)["damaged"]) == (1, ["made/a.mp4"])
    assert [video.status for video in dfpipe.open_store(store.path).videos()] == ["failed", "ok", "no_face"]


@pytest.mark.parametrize("damage", ["middle bit", "deleted"])
@pytest.mark.parametrize("part", ["index", "catalogue"])
def test_a_damaged_list_of_videos_is_never_a_shorter_one(store, part, damage):
    DAMAGE[damage](next((store.path / part).glob("*/zarr.json")))
    with pytest.raises(dfpipe.DamagedStoreError, match="dfpipe extract"):
        store.videos()
    assert CliRunner().invoke(main, ["info", "--store", str(store.path), "--verify"]).exit_code == 1
    assert len(dfpipe.open_store(store.path).videos()) == 3


def test_a_deleted_catalogue_is_noticed(store):
    shutil.rmtree(next((store.path / "catalogue").glob("*/")))
    with pytest.raises(dfpipe.DamagedStoreError, match="catalogue of made"):
        store.videos()


def test_a_newer_format_is_refused_with_both_versions(store):
    zarr.open_group(store.path).attrs["dfpipe"] = {"format_version": 7}
    with pytest.raises(dfpipe.DfpipeError, match=r"version 7.*up to 2"):
        dfpipe.open_store(store.path)


def test_index_segments_merge_the_same_in_any_order(store):
    key = ("made", "a.mp4", "")
    row = index.read(store.path)[key]
    with open_staging(store.path) as stage:
        for revision in (3, 1, 2):
            index.append(stage, {key: row._replace(revision=revision, size=revision)})
        before = index.read(store.path)
        assert index.compact(stage) == before == index.read(store.path)
    assert before[key].size == 3 and len(list((store.path / "index").glob("*/"))) == 1


def main_tracks(tmp_path, *faces):
    """Each face is its crops, the starts of its clips, and its width."""
    clips = [
        make_clip(crops, track=track, start_frame=start, face_width=width)
        for track, (crops, starts, width) in enumerate(faces)
        for start in starts
    ]
    store = write_store(tmp_path / "store.zarr", [(entry("a", "fake"), clips)])
    return {clip.track for clip in store.main_clips(store.videos()[0])}


def head(person, *, talks=True, sway=6):
    crops = np.array(
        [scene((person, 112 + sway * np.sin(t / 4), 112, 150), size=(224, 224)) for t in range(32)]
    )
    for time, crop in enumerate(crops if talks else ()):
        cv2.ellipse(crop, (112, 152), (28, 2 + time % 13), 0, 0, 360, (40, 20, 20), -1)
    return crops


@pytest.mark.parametrize("sway", [0, 6], ids=["tripod", "handheld"])
def test_the_main_face_is_neither_a_poster_nor_a_passer_by(tmp_path, sway):
    poster = head(1, talks=False, sway=sway), [0, 32, 64], 300
    assert main_tracks(tmp_path, poster, (head(0), [0, 32, 64], 100), (head(1), [0], 140)) == {1}


def test_the_main_face_is_known_again_after_a_cut(tmp_path):
    subject = [(head(0), [start], 100) for start in (0, 40, 80)]
    assert main_tracks(tmp_path, *subject, (head(1), [120, 152], 100)) == {0, 1, 2}
