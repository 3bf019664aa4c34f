"""The store's format, and that damage never reads as data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from stores import make_clip, write_store

import dfpipe
from cli import main
from pipeline.records import Entry
from pipeline.store import index
from pipeline.store.staging import open_staging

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
    return [(clip.frames, clip.spectrum) for clip in store.clips(video)]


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
    for number in (0, 1, 8):
        ours = store.clips(video)[number]
        assert np.array_equal(ours.frames, frames[number]) and np.array_equal(crops[number], frames[number])
        assert np.array_equal(ours.spectrum, written[number].spectrum)
        assert np.array_equal(spectra[number], ours.spectrum)


def test_the_store_of_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "data" / "store-1.tar.xz", tmp_path)
    store = dfpipe.open_store(tmp_path / "store.zarr")
    real, fake, empty = store.videos()
    assert (real.id, real.label, real.split, real.status) == ("made/a.mp4", "real", "train", "ok")
    assert (fake.method, fake.original, fake.compression, fake.group) == ("swap", "a.mp4", "c23", "a")
    assert (empty.status, empty.reason, store.clips(empty)) == ("no_face", "no face found", [])
    assert [(clip.track, clip.start_frame) for clip in store.clips(fake)] == [(0, 0), (1, 40)]
    for clip, offset in zip([*store.clips(real), *store.clips(fake)], range(3), strict=True):
        assert np.array_equal(clip.frames, ramp(offset))
        np.testing.assert_allclose(clip.spectrum, dfpipe.spectrum(ramp(offset)), rtol=2e-3, atol=1e-3)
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
    "name", ["frames/c.0.0.0.0.0", "spectrum/c.0.0.0.0", "frames/zarr.json", "zarr.json"]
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


def test_a_newer_format_is_refused_with_both_versions(store):
    zarr.open_group(store.path).attrs["dfpipe"] = {"format_version": 7}
    with pytest.raises(dfpipe.DfpipeError, match=r"version 7.*up to 1"):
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


def test_the_main_face_is_neither_a_poster_nor_a_passer_by(tmp_path):
    still = np.zeros_like(NOISE)
    poster = [make_clip(still, track=0, start_frame=32 * n, face_width=300) for n in range(3)]
    speaker = [make_clip(ramp(n), track=1, start_frame=32 * n, face_width=100) for n in range(3)]
    passer_by = [make_clip(ramp(9), track=2, face_width=140)]
    store = write_store(tmp_path / "store.zarr", [(entry("a", "fake"), poster + speaker + passer_by)])
    [video] = store.videos()
    assert [clip.track for clip in store.main_clips(video)] == [1, 1, 1]
    assert len(store.clips(video)) == 7
