"""`scan` and `calibrate` straight after the install. Only a small stand-in for gend can be fetched here."""

import json
import tomllib

import cv2
import pytest
from project import command, film

import dfpipe
from dfpipe.detector.runs import open_run
from dfpipe.detector.threshold import Kind, load_calibration
from dfpipe.pipeline.catalogue.manifest import MANIFESTS
from dfpipe.pipeline.synthetic import head_frames


@pytest.fixture(autouse=True)
def empty_folder(ready, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_with_no_run_the_ready_detectors_judge_and_one_that_cannot_be_fetched_is_named_first(tmp_path):
    film("short.mp4", 0, num_frames=20)
    cv2.imwrite("shot.png", next(head_frames(1))[..., ::-1])
    result = command("scan", "short.mp4", "shot.png", "--out", "pages")
    assert "Downloading yermandy/GenD_CLIP_L_14" in result.stderr
    assert result.stdout.startswith("The detector builtin did not run.")
    assert result.stdout.count("gend: no_sign") == 2
    assert "No face was judged" not in result.stdout
    assert "2 files: 2 no_sign" in result.stdout
    assert all("builtin could not be fetched" in page.read_text() for page in tmp_path.glob("pages/sh*"))


def test_a_users_thresholds_are_kept_apart_from_the_shipped_ones(ready, tmp_path):
    film("genuine/a.mp4", 0, num_frames=20)
    shipped = {path: path.read_bytes() for path in ready.rglob("*.*")}
    calibration = dfpipe.calibrate("genuine", run="gend")
    assert len(calibration.videos[0].reencoded) > 1
    line = json.loads(command("scan", "genuine", "--run", "gend", "--json").stdout)
    assert "1 genuine video of the folder genuine" in line["calibration"]
    assert {path: path.read_bytes() for path in ready.rglob("*.*")} == shipped
    assert len(list(tmp_path.glob("data/dfpipe/gend-*/calibration.json"))) == 1


def test_stills_stand_for_the_whole_time_in_view_and_no_longer():
    film("a.mp4", 0, num_frames=50)
    [result] = dfpipe.scan("a.mp4", run="gend")
    [face] = result.faces
    assert face.clips[0].start_seconds == 0 and face.clips[-1].end_seconds <= result.duration_seconds
    assert result.warnings == []


def test_builtin_is_small_and_its_thresholds_can_accuse_at_each_usual_quality(ready):
    assert sum(path.stat().st_size for path in (ready / "builtin").iterdir()) < 3e6
    run = open_run("builtin")
    calibration = load_calibration(run)
    for quality in (None, -2.2, -3.0, -3.5):
        for stills_only in (False, True):
            point = calibration.operating_point(kind=Kind(quality=quality, stills_only=stills_only))
            assert point.num_sources >= 59 and point.false_alarms <= 0.1
    trained = {video.group for video in run.videos if video.role == "train"}
    assert trained.isdisjoint(video.group for video in calibration.videos)
    tests = {f"ff++/{it}" for it in tomllib.loads((MANIFESTS / "ffpp.toml").read_text())["split"]["test"]}
    assert any(group.startswith("ff++/") for group in trained)
    assert not any(it.group in tests or "celeb-df" in it.path.lower() for it in run.videos)
