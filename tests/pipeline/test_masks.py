"""`extract --masks`, on generated pairs whose altered region is known."""

import os
import shutil

import cv2
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from stores import make_clip
from videos import encode, swaying

import dfpipe
from dfpipe import cli
from dfpipe.pipeline.faces.crops import cut_crops
from dfpipe.pipeline.masks.compare import NO_FRAMES, OTHER_FOOTAGE, UNALTERED, UNREADABLE, make_masks
from dfpipe.pipeline.video.decode import open_video
from dfpipe.pipeline.video.shots import read_frames

REGION = np.s_[78:94, 84:108]  # the mouth
LEVELS = 40
LOSSLESS = {"codec": "libx264rgb", "pix_fmt": "rgb24", "options": {"crf": "0", "preset": "ultrafast"}}
ZOOM = np.array([[2.0, 0, -72], [0, 2, -28]])  # puts the region on whole patches
RIGHT = np.eye(2, 3, k=2)  # a shift by one pixel


def forge(frames, region=REGION):
    frames = np.array(frames)
    frames[:, *region] += LEVELS
    return frames


def wandering(num_frames, seed=0):
    """A texture on a random walk, which never shows one picture twice."""
    random = np.random.default_rng(seed)
    texture = cv2.resize(np.random.default_rng(0).integers(60, 200, (40, 40, 3), np.uint8), (320, 320))
    places = 60 + random.normal(0, 0.8, (num_frames, 2)).cumsum(0)
    return np.array([cv2.warpAffine(texture, np.c_[np.eye(2), -place], (192, 144)) for place in places])


def portrait(num_frames):
    return np.minimum(swaying(num_frames), 255 - LEVELS)


def true_mask(transform):
    region = np.zeros((144, 192), np.float32)
    region[REGION] = LEVELS / 255
    return cv2.warpAffine(region, transform, (224, 224)).reshape(14, 16, 14, 16).mean(axis=(1, 3))


def masks_of(folder, fake, original, *, transform=ZOOM, starts=(0,), **options):
    files = folder / "fake.mp4", folder / "original.mp4"
    for file, frames in zip(files, (fake, original), strict=True):
        encode(file, [np.ascontiguousarray(frame) for frame in frames], **LOSSLESS)
    with open_video(files[0]) as decoder:
        frames = list(read_frames(decoder))
    clips = [make_clip(cut_crops(frames[at : at + 32], transform), start_frame=at) for at in starts]
    for clip in clips:
        clip.transform = transform
    return make_masks(clips, *files, **options)


def assert_is_true_mask(mask, transform=ZOOM, within=0.01):
    assert mask.shape == (32, 14, 14)
    assert true_mask(transform).max() > 0.1
    assert np.abs(mask - true_mask(transform)).max() < within


@pytest.mark.parametrize(("left", "right"), [(0, 0), (11, 11), (3, 4), (4, 3), (0, 6)])
def test_a_known_region_gives_its_mask_however_the_fake_is_cut(tmp_path, left, right):
    original = wandering(32)
    fake = forge(original)[:, :, left : 192 - right]
    [mask] = masks_of(tmp_path, fake, original, transform=ZOOM + 2 * left * RIGHT)
    assert_is_true_mask(mask)


def test_the_strip_that_a_narrower_fake_lacks_is_no_forgery(tmp_path):
    original, whole = wandering(32), np.eye(2, 3)
    [mask] = masks_of(tmp_path, forge(original)[:, :, 16:-16], original, transform=whole + 16 * RIGHT)
    assert_is_true_mask(mask, whole)


def test_a_stretched_fake_is_compared_with_a_stretched_original(tmp_path):
    original = wandering(32)
    fake = [cv2.resize(frame, (288, 216)) for frame in forge(original)]
    transform = ZOOM @ [[2 / 3, 0, -1 / 6], [0, 2 / 3, -1 / 6], [0, 0, 1]]
    assert_is_true_mask(masks_of(tmp_path, fake, original, transform=transform)[0], within=0.02)


def test_each_frame_has_its_own_mask(tmp_path):
    original = wandering(32)
    [mask] = masks_of(tmp_path, [*original[:20], *forge(original[20:])], original)
    assert mask.any(axis=(1, 2)).tolist() == [False] * 20 + [True] * 12


def test_a_fake_that_starts_two_frames_late_is_put_in_step(tmp_path):
    original = wandering(34)
    assert_is_true_mask(masks_of(tmp_path, forge(original[2:]), original)[0])


@pytest.mark.parametrize("slip", [0, 1])
def test_face2face_plays_its_original_backwards_past_the_end(tmp_path, slip):
    original = wandering(56)
    fake = forge(original[[i if i < 56 else 2 * 56 - 3 + slip - i for i in range(128)]])
    *masks, beyond = masks_of(tmp_path, fake, original, starts=(0, 32, 64, 96), bounces=True)
    for mask in masks:
        assert_is_true_mask(mask)
    assert beyond == NO_FRAMES


def test_other_fakes_have_no_mask_past_the_end(tmp_path):
    footage = wandering(64)
    first, second = masks_of(tmp_path, forge(footage), footage[:63], starts=(0, 32))
    assert_is_true_mask(first)
    assert second == NO_FRAMES


def test_other_footage_is_no_original(tmp_path):
    footage = wandering(44)
    faint = 128 + footage // 3  # so close in level that only its movement gives it away
    for fake, original in [
        (footage[:32], 255 - footage),
        (footage[12:], footage),
        (faint[:32], 128 + wandering(32, seed=1) // 3),
        (footage[:32], [255 - footage[0]] * 32),
    ]:
        assert masks_of(tmp_path, forge(fake), original) == [OTHER_FOOTAGE]


def test_a_still_picture_can_be_forged(tmp_path):
    still = [wandering(1)[0]] * 32
    assert_is_true_mask(masks_of(tmp_path, forge(still), still)[0])


def test_a_copy_gets_no_zero_mask(tmp_path):
    assert masks_of(tmp_path, wandering(32), wandering(32)) == [UNALTERED]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder, footage = tmp_path_factory.mktemp("pair"), portrait(64)
    encode(folder / "original.mp4", footage, **LOSSLESS)
    encode(folder / "fake.mp4", list(forge(footage)), **LOSSLESS)
    return folder


class Project:
    """A CSV that lists only the fake, so that its original is on disk and not extracted."""

    def __init__(self, pair, folder):
        self.data, self.store = shutil.copytree(pair, folder / "data"), folder / "store.zarr"
        self.name_original("original.mp4")

    def name_original(self, original):
        (self.data / "mine.csv").write_text(f"path,label,original\nfake.mp4,fake,{original}\n")

    def extract(self, **options):
        options = {"masks": True, "workers": 0, "max_clips": 1} | options
        return dfpipe.extract(self.data / "mine.csv", out=self.store, faces="cascade", **options).masks

    def clips(self):
        store = dfpipe.open_store(self.store)
        return store.clips(store.videos()[0])

    def masked(self):
        return ["mask" in clip.arrays for clip in self.clips()]


@pytest.fixture
def project(pair, tmp_path):
    return Project(pair, tmp_path)


@pytest.mark.parametrize("crop", ["aligned", "box"])
def test_an_existing_store_gains_masks_once(project, crop):
    assert project.extract(masks=False, crop=crop) is None
    assert project.masked() == [False]
    assert project.extract().complete == ["mine/fake.mp4"]
    [clip] = project.clips()
    assert_is_true_mask(clip.arrays["mask"], clip.transform)
    files = {file: file.stat().st_mtime_ns for file in project.store.rglob("*") if file.is_file()}
    assert project.extract().num_compared == 0
    assert files == {file: file.stat().st_mtime_ns for file in project.store.rglob("*") if file.is_file()}


def test_more_clips_bring_more_masks_unasked(project):
    project.extract()
    project.extract(max_clips=2, masks=False)
    assert project.masked() == [True, True]


def test_masks_follow_the_original(project):
    encode(project.data / "wrong.mp4", list(wandering(32)))
    (project.data / "broken.mp4").write_text("not a video")
    for original, reason in [
        ("wrong.mp4", OTHER_FOOTAGE),
        ("broken.mp4", UNREADABLE),
        ("original.mp4", None),
        ("absent.mp4", "the original is not on disk"),
        ("original.mp4", None),
        ("", "the data set names no original"),
    ]:
        project.name_original(original)
        assert project.extract().without == ({reason: ["mine/fake.mp4"]} if reason else {})
        assert project.masked() == [not reason]
        assert project.extract().num_compared == 0


def test_a_changed_original_replaces_the_masks_and_a_deleted_one_leaves_them(project):
    project.extract()
    encode(project.data / "original.mp4", list(forge(portrait(32), np.s_[78:94, 84:96])), **LOSSLESS)
    project.extract()
    (project.data / "original.mp4").unlink()
    assert project.extract().complete == ["mine/fake.mp4"]
    [clip] = project.clips()
    assert clip.arrays["mask"].astype(float).mean() == pytest.approx(
        true_mask(clip.transform).mean() / 2, rel=0.1
    )


def test_an_extracted_original_is_known_by_its_content(project):
    with (project.data / "mine.csv").open("a") as file:
        file.write("original.mp4,real,\n")
    project.extract()
    os.utime(project.data / "original.mp4", (1, 1))
    assert project.extract().num_compared == 0


def test_a_perturbation_is_no_part_of_the_mask(project):
    project.extract(perturb="contrast:1", split=["train", "val", "test"])
    [clip] = project.clips()
    assert_is_true_mask(clip.arrays["mask"], clip.transform)


@pytest.mark.parametrize("name", ["c.0.0.0.0", "zarr.json"])
def test_verify_finds_a_damaged_mask_and_extract_mends_it(project, name):
    project.extract()
    [file] = project.store.glob(f"videos/*/*/mask/{name}")
    file.write_bytes(file.read_bytes()[:-9])
    assert len(dfpipe.info(project.store, verify=True).damaged) == 1
    project.extract(masks=False)
    assert project.masked() == [True]
    assert not dfpipe.info(project.store, verify=True).damaged


def test_the_command_counts_a_short_original_and_plain_zarr_sees_nan(project):
    encode(project.data / "original.mp4", portrait(40), **LOSSLESS)
    options = [
        "--dataset",
        project.data / "mine.csv",
        "--out",
        project.store,
        "--faces=cascade",
        "--workers=1",
    ]
    output = CliRunner().invoke(cli.main, ["extract", "--masks", *map(str, options)]).stdout
    assert "1 of 1 fakes have masks" in output
    assert f"1 lack some: {NO_FRAMES} (mine/fake.mp4)" in output
    assert project.masked() == [True, False]
    [folder] = project.store.glob("videos/*/*/mask")
    first, second = zarr.open_array(folder, mode="r")[:]
    assert np.array_equal(first, project.clips()[0].arrays["mask"])
    assert np.isnan(second).all()
    assert not dfpipe.info(project.store, verify=True).damaged


def test_neuraltextures_masks_lie_on_the_mouth_though_the_fake_is_narrower(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("DFPIPE_MODELS", str(shared / "models"))
    root = shared / "videos/FaceForensics++"
    fake = root / "manipulated_sequences/NeuralTextures/c23/videos/469_481.mp4"
    original = root / "original_sequences/youtube/c23/videos/469.mp4"
    (tmp_path / "one.csv").write_text(f"path,label,original\n{fake},fake,{original}\n")
    dfpipe.extract(tmp_path / "one.csv", out=tmp_path / "store.zarr", masks=True, max_clips=1, workers=0)
    store = dfpipe.open_store(tmp_path / "store.zarr")
    mask = store.clips(store.videos()[0])[0].arrays["mask"].astype(float).mean(axis=0)
    assert mask[8:12, 5:9].mean() > 3 * mask[:6].mean()
