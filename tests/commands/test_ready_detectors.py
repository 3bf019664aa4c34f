"""`scan` and `calibrate` straight after the install. Only a small stand-in for gend can be fetched here."""

import json

import cv2
import pytest
from project import command, film

import dfpipe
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
