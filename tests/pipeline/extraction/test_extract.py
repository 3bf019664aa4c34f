"""What `extract` does again, what it leaves alone, and what it refuses."""

import errno
import json
import os
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from videos import crop_error, encode, make_folder, scene, swaying

import dfpipe
from dfpipe.cli import main
from dfpipe.pipeline.clips import ClipStream
from dfpipe.pipeline.store.arrays import ArrayWriter
from dfpipe.pipeline.synthetic import head_frames, write_video


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    make_folder(folder / "mine", num_pairs=1, num_frames=96)
    dfpipe.extract(folder / "mine", out=folder / "store.zarr", faces="cascade", workers=0, max_clips=1)
    return folder


@pytest.fixture
def decoded(template, tmp_path, monkeypatch):
    """Works in a folder with `mine` and its store, and lists the videos that are decoded from now on."""
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "work"))
    extract()  # the store follows the copy
    names, iterate = [], ClipStream.items
    monkeypatch.setattr(ClipStream, "items", lambda self: names.append(self.path.name) or iterate(self))
    return names


def extract(dataset="mine", **options):
    return dfpipe.extract(dataset, **{"workers": 0, "max_clips": 1} | options)


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def stored_folders():
    return sorted(f.name.partition(".")[2] for f in dfpipe.open_store("store.zarr").path.glob("videos/*/*/"))


def test_a_second_run_does_nothing(decoded):
    result = extract()
    assert (result.num_missing, decoded) == (0, [])
    assert [(v.label, v.status, v.num_clips) for v in result.videos] == [("fake", "ok", 1), ("real", "ok", 1)]


def test_a_moved_copied_or_relabelled_data_set_is_not_decoded(decoded):
    shutil.copytree("mine", "elsewhere/mine", copy_function=shutil.copy)  # with new times
    shutil.move("elsewhere/mine/real/r.mp4", "elsewhere/mine/fake/r.mp4")
    assert [video.label for video in extract("elsewhere/mine").videos] == ["fake", "fake"]
    assert len(dfpipe.open_store("store.zarr").videos()) == 2
    assert len(extract(shutil.copytree("mine", "twin")).videos) == 2
    assert decoded == [] and len(stored_folders()) == 2


def test_a_changed_or_mended_video_is_extracted_again(decoded, tmp_path):
    file = tmp_path / "work/mine/real/r.mp4"
    file.write_bytes(b"")
    assert extract().videos[1].reason == "the file is empty"
    assert extract().num_missing == 0
    encode(file, [scene()] * 32)
    assert extract().videos[1].status == "no_face"
    assert decoded == ["r.mp4", "r.mp4"] and stored_folders() == ["all", "first1"]


def test_raising_max_clips_adds_clips_under_a_readers_feet(decoded):
    reader = dfpipe.open_store("store.zarr")
    [clip] = reader.clips(reader.videos()[0])
    before = clip.frames
    assert [video.num_clips for video in extract(max_clips=2).videos] == [2, 2]
    assert [video.num_clips for video in extract(max_clips=0).videos] == [3, 3]
    assert extract(max_clips=2).num_missing == 0 and stored_folders() == ["all", "all"]
    assert np.array_equal(clip.frames, before) and len(reader.clips(reader.videos()[1])) == 1


def test_a_video_that_verify_marks_is_extracted_again(decoded):
    store = dfpipe.open_store("store.zarr")
    video = store.videos()[0]
    before = store.clips(video)[0].frames
    os.truncate(store.path / video.folder / "frames/c.0.0.0.0.0", 1000)
    assert run("info", "--verify").exit_code == 1
    assert extract().videos[0].status == "ok" and decoded == ["f.mp4"]
    assert run("info", "--verify").exit_code == 0
    assert np.array_equal(store.clips(video)[0].frames, before)


@pytest.mark.parametrize("part", ["index", "catalogue"])
@pytest.mark.parametrize("spare_too", [False, True])
def test_a_damaged_index_is_rebuilt_without_decoding(decoded, tmp_path, part, spare_too):
    for file in tmp_path.glob(f"work/store.zarr/{part}/*/{'**/' * spare_too}zarr.json"):
        file.write_text("{")
    extract("mine" if spare_too else shutil.copytree("mine", "twin"))
    assert [video.status for video in dfpipe.open_store("store.zarr").videos("mine")] == ["ok", "ok"]
    assert decoded == []


def test_a_passing_failure_loses_no_clip(decoded, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr("dfpipe.pipeline.clips.open_video", fail)
    assert [(video.status, video.num_clips) for video in extract(max_clips=2).videos] == [("ok", 1)] * 2


def test_a_poster_that_uses_up_max_clips_is_not_taught_as_fake(decoded, tmp_path):
    encode(tmp_path / "work/poster.mp4", [scene((0, 96, 72, 60))] * 70)
    for seed, name in enumerate(["real/rr", "fake/ff", "real/rrr", "fake/fff"]):
        write_video(tmp_path / f"work/more/{name}.mp4", head_frames(seed, num_frames=32))
    rows = [
        f"more/{label}/{label[0] * n}.mp4,{label},{split}"
        for label in ("real", "fake")
        for n, split in [(2, "train"), (3, "val")]
    ]
    (tmp_path / "work/set.csv").write_text("\n".join(["path,label,split", "poster.mp4,fake,train", *rows]))
    extract("set.csv")
    assert [video.path for video in dfpipe.ClipDataset("store.zarr", dataset="set").videos] == [
        "more/fake/ff.mp4",
        "more/real/rr.mp4",
    ]


def test_a_known_data_set_can_come_part_by_part(decoded, tmp_path):
    for part, source in enumerate(["real/r.mp4", "fake/f.mp4"]):
        folder = tmp_path / "data" / "dfdc" / f"dfdc_train_part_{part}"
        folder.mkdir(parents=True)
        shutil.copy(f"mine/{source}", folder / f"v{part}.mp4")
        (folder / "metadata.json").write_text(
            json.dumps({f"v{part}.mp4": {"label": "REAL", "split": "train"}})
        )
        extract("dfdc", root=tmp_path / "data")
        shutil.rmtree(folder)
    assert len(dfpipe.open_store("store.zarr").videos("dfdc")) == 2


def test_perturbed_videos_live_beside_the_clean_ones(decoded, tmp_path):
    (tmp_path / "work/set.csv").write_text(
        "path,label,split\nmine/real/r.mp4,real,test\nmine/fake/f.mp4,fake,train\n"
    )
    extract("set.csv")
    extract("set.csv", perturb=["contrast:3", "compress:1"])
    store = dfpipe.open_store("store.zarr")
    videos = {(video.label, video.perturbation): video for video in store.videos("set")}
    assert set(videos) == {("fake", None), ("real", None), ("real", "contrast:3"), ("real", "compress:1")}
    dark = [cv2.convertScaleAbs(frame, alpha=0.6) for frame in swaying(96)]
    assert crop_error(store.clips(videos["real", "contrast:3"])[0], dark) < 2.5
    noisy = [extract("set.csv", perturb="noise:1", out=out, faces="cascade") for out in "ab"]
    first, second = (dfpipe.open_store(it.store).clips(it.videos[0])[0].frames for it in noisy)
    assert np.array_equal(first, second)


def test_a_full_disk_stops_the_run_and_leaves_a_store_that_opens(decoded, monkeypatch):
    append, calls = ArrayWriter.append, iter(range(100))

    def fill_up(writer, values):
        if next(calls) > 13:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(writer, values)

    monkeypatch.setattr(ArrayWriter, "append", fill_up)
    result = run("extract", "--dataset=mine", "--workers=0", "--max-clips=0")
    assert result.exit_code == 1 and "free some space" in result.stderr
    info = dfpipe.info(verify=True)
    assert ([video.num_clips for video in info.videos], info.damaged) == ([3, 1], [])


def test_work_that_will_not_fit_is_refused_and_a_dry_run_changes_nothing(decoded, monkeypatch, tmp_path):
    options = "extract", "--dataset=mine", "--out=new.zarr", "--faces=cascade"
    assert "2 of 2 videos to extract" in (plan := run(*options, "--dry-run").stdout)
    assert "6 clips, 19.2 MB and 22 files" in plan
    for blocks, files in [(10, 10**6), (10**9, 10)]:
        disk = SimpleNamespace(f_bavail=blocks, f_frsize=4096, f_favail=files, f_files=10**6)
        monkeypatch.setattr(os, "statvfs", lambda _, disk=disk: disk)
        result = run(*options)
        assert result.exit_code == 1 and "--split" in result.stderr and "--max-clips" in result.stderr
    assert not (tmp_path / "work/new.zarr").exists()


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("extract --dataset ff++ --root nowhere", "--root"),
        ("extract --dataset empty", "empty"),
        (
            "extract --dataset mine --residual signed",
            "--residual wrapped, which cannot be mixed with --residual signed",
        ),
        ("extract --dataset mine --faces insightface", "--faces cascade"),
        ("extract --dataset mine --out mine", "not a dfpipe store"),
        ("extract --dataset mine --out mine/real/r.mp4", "not a dfpipe store"),
        ("extract --dataset mine --perturb noise:9", "1 to 5"),
        ("info --store nowhere", "dfpipe extract"),
        ("info --sheet sheet.jpg", ".png"),
    ],
)
def test_a_mistake_gets_one_sentence_and_changes_nothing(decoded, tmp_path, arguments, remedy):
    (tmp_path / "work/empty").mkdir()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    result = run(*arguments.split())
    assert result.exit_code == 1 and remedy in result.stderr and len(result.stderr.splitlines()) == 1
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_the_summary_counts_by_reason_and_exits_1_only_with_no_clip(decoded, tmp_path):
    (tmp_path / "work/bad").mkdir()
    (tmp_path / "work/bad/\x1b[2J[bold]x.mp4").touch()
    result = run("extract", "--dataset=bad", "--workers=0")
    assert result.exit_code == 1 and r"1 failed: the file is empty (bad/\x1b[2J[bold]x.mp4)" in result.stdout
    shutil.copy("mine/real/r.mp4", "bad")
    assert run("extract", "--dataset=bad", "--workers=0", "--max-clips=1").exit_code == 0
    counts = json.loads(run("info", "--json").stdout)
    assert (counts["statuses"], counts["datasets"]["mine"]["labels"]) == (
        {"ok": 3, "failed": 1},
        {"real": 1, "fake": 1},
    )


def test_the_sheet_shows_each_videos_crops(decoded):
    assert run("info", "--sheet=sheet.png").exit_code == 0
    store, sheet = dfpipe.open_store("store.zarr"), cv2.imread("sheet.png", cv2.IMREAD_COLOR_RGB)
    for place, video in enumerate(store.videos()):
        crop = cv2.resize(store.clips(video)[0].frames[0], (112, 112), interpolation=cv2.INTER_AREA)
        assert np.array_equal(sheet[4:116, 4 + 344 * place :][:, :112], crop)
