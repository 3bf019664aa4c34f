"""`report` finds or makes a store for each run, and needs none for another tool's scores."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from project import command, film, scores

import dfpipe
from dfpipe.detector import ready, runs, weights
from dfpipe.detector.runs import open_run, publish_run

pytestmark = pytest.mark.usefixtures("project")


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_runs_with_other_crops_each_get_a_store_and_the_scores_that_scan_gives():
    mine = open_run("runs/mine")
    box = replace(
        mine, path=shutil.copytree(mine.path, Path("box")), settings=replace(mine.settings, crop="box")
    )
    publish_run(replace(box, store=Path("/elsewhere/store.zarr")), mine.videos)
    before = files("store.zarr")
    result = dfpipe.report("mine", run=["box", "runs/mine"], shuffled=False)
    assert files("store.zarr") == before
    assert [video.split for video in dfpipe.open_store("store-box-wrapped-cascade.zarr").videos()] == [
        "test"
    ] * 2
    [scanned] = dfpipe.scan("videos/fake/3.mp4", run=["box", "runs/mine"])
    reported = [
        row for row in result.page.with_name("scores.csv").read_text().splitlines() if "fake/3" in row
    ]
    assert scanned.detectors[0].score != scanned.detectors[1].score
    for row, finding in zip(reported, scanned.detectors, strict=True):
        assert f",{finding.name}," in row and f",{finding.score}," in row
    assert result.metrics["mine"]["differences"][0]["videos"] == 2

    both = ["--run", "box", "--run", "runs/mine", "--no-shuffled", "--store", "store.zarr"]
    assert "needs box crops" in command("report", *both).stderr
    again = command("report", *both, "--store", "store-box-wrapped-cascade.zarr")
    assert again.exit_code == 0 and "Scoring" not in again.stderr


def test_a_run_travels_and_still_knows_what_it_has_seen(tmp_path, monkeypatch):
    expected = scores(dfpipe.report("mine.csv", shuffled=False))["mine.csv", "videos/fake/3.mp4"]["score"]
    shutil.copytree("runs/mine", tmp_path / "theirs", ignore=shutil.ignore_patterns("*.sqlite"))
    for source, target in [("real/0.mp4", "real/seen.mp4"), ("fake/3.mp4", "fake/new.mp4")]:
        (tmp_path / "clips" / target).parent.mkdir(parents=True)
        shutil.copy(f"videos/{source}", tmp_path / "clips" / target)
    shutil.rmtree("store.zarr")
    monkeypatch.chdir(tmp_path)
    assert command("report", "--run", "theirs", "--split", "celebfd").exit_code == 1
    assert not Path("store.zarr").exists()
    result = dfpipe.report("clips", run="theirs")
    assert dfpipe.open_store("store.zarr").settings == open_run("theirs").settings
    assert result.metrics["clips"]["refused"] == 1
    assert scores(result)["clips", "fake/new.mp4"]["score"] == expected


def test_a_ready_detector_needs_no_store_and_writes_nothing_into_the_package(tmp_path, monkeypatch):
    """A tiny run stands in for the download."""
    tiny = dfpipe.train(model="gend", size="tiny", epochs=1, pretrained=False, out=tmp_path / "package/gend")
    shipped = open_run("gend")
    publish_run(replace(tiny, store=None, seed=None, seen_splits=shipped.seen_splits), [])
    shutil.copy(shipped.path / "calibration.json", tiny.path)
    monkeypatch.setattr(runs, "_READY_FOLDER", tmp_path / "package")
    monkeypatch.setattr(runs, "user_data_path", lambda name: tmp_path / "user" / name)
    for module in (weights, ready):
        monkeypatch.setattr(module, "fetch_checked", lambda file: tiny.weights_path)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    paths = {
        "seen": "original_sequences/youtube/c23/videos/001.mp4",
        "real": "original_sequences/youtube/c23/videos/000.mp4",
    }
    paths["fake"] = "manipulated_sequences/Deepfakes/c23/videos/000_003.mp4"
    for seed, path in enumerate(paths.values(), 40):
        film(f"data/FaceForensics++/{path}", seed, num_frames=20 if path == paths["fake"] else 40)
    package = files(tmp_path / "package")

    assert "--split" in command("report", "--run", "gend").stderr
    result = command("report", "--run", "gend", "--split", "ff++:all")
    assert "Refused 1 of 3" in result.stdout and "validation parts of Celeb-DF++" in result.stdout
    assert files(tmp_path / "package") == package
    assert [path.name for path in files(tmp_path / "user")] == ["scores.sqlite"]
    split = json.loads(Path("reports/gend/metrics.json").read_text())["ff++:all"]
    assert (split["videos"], split["threshold"], split["robustness"], split["auc_by_clip"]) == (
        2,
        0.9,
        {},
        None,
    )
    assert split["auc_by_frame"] is not None and ",still," in Path("reports/gend/clips.csv").read_text()
    assert "Celeb-DF++" in Path("reports/gend/table.tex").read_text()
    [scanned] = dfpipe.scan(f"data/FaceForensics++/{paths['fake']}", run="gend")
    assert f",{scanned.score}," in Path("reports/gend/scores.csv").read_text()


def test_scores_alone_need_no_run_and_no_store():
    for folder in ("runs", "store.zarr"):
        shutil.rmtree(folder)
    rows = [
        f"{label}/{number};{score},5" for label, score in [("real", 0), ("fake", 7)] for number in range(3)
    ]
    Path("theirs.csv").write_text("\n".join(["Video;Score", *rows, "fake/9;1"]))
    Path("inverted.csv").write_text(Path("theirs.csv").read_text().replace(";7", ";-7"))
    result = command(
        "report", "--scores", "theirs.csv", "--scores", "inverted.csv", "--split", "mine.csv:all"
    )
    assert "theirs lacks 2 of 8 videos" in result.stdout and "such as fake/9" in result.stdout
    assert "inverted scores genuine videos higher" in result.stdout
    split = json.loads(Path("reports/theirs/metrics.json").read_text())["mine.csv:all"]
    assert (split["run"], split["auc"], split["videos"], split["unscored"]) == ("theirs", 1, 6, 2)
    assert not Path("store.zarr").exists()
