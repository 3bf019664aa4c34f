"""`report`, `scan` and `calibrate` as users call them, on generated video files."""

import csv
import json
import os
from dataclasses import replace

import pytest
from click.testing import CliRunner
from judging import fresh_run

import dfpipe
from dfpipe.cli import main
from dfpipe.detector.runs import publish_run
from dfpipe.pipeline.synthetic import head_frames, write_video
from dfpipe.records import Settings


def command(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A Celeb-DF download with two of its three test videos, beside a folder that is in the store."""
    data = tmp_path_factory.mktemp("data")
    download = data / "Celeb-DF-v2"
    write_video(download / "Celeb-real/id0_0000.mp4", head_frames(0, num_frames=66))
    write_video(download / "Celeb-synthesis/id1_id2_0000.mp4", head_frames(1, forged=True, num_frames=34))
    write_video(data / "mine/real/a.mp4", head_frames(2, num_frames=34))
    (download / "List_of_testing_videos.txt").write_text(
        "1 Celeb-real/id0_0000.mp4\n0 Celeb-synthesis/id1_id2_0000.mp4\n1 Celeb-real/id9_0000.mp4\n"
    )
    dfpipe.extract(data / "mine", out=data / "store.zarr", faces="cascade", workers=0)
    return data


@pytest.fixture
def run(tmp_path_factory, data, monkeypatch):
    run = fresh_run(tmp_path_factory, "runs/x")
    monkeypatch.chdir(run.path.parents[1])
    monkeypatch.delenv("DFPIPE_DATA", raising=False)
    return publish_run(
        replace(run, settings=Settings(faces="cascade"), store=data / "store.zarr"), run.videos
    )


def test_report_extracts_what_is_missing_and_scan_gives_the_same_scores(run, data, tmp_path):
    first = command("report", "--split", "Celeb-DF", "--out", tmp_path)
    assert "lacks 2 videos of celebdf" in first.stderr
    assert "3 listed, 2 found, 2 scored" in first.stdout
    assert json.loads((tmp_path / "metrics.json").read_text())["Celeb-DF"]["auc"] is not None
    with (tmp_path / "scores.csv").open() as file:
        reported = {
            str(data / "Celeb-DF-v2" / row["path"]): float(row["score"]) for row in csv.DictReader(file)
        }
    lines = command("scan", data / "Celeb-DF-v2", "--json").stdout.splitlines()
    assert {line["path"]: line["score"] for line in map(json.loads, lines)} == reported

    (tmp_path / "names.txt").write_text("id0_0000\n")
    second = command("report", "--split", "celebdf", "--videos", tmp_path / "names.txt")
    assert "1 listed, 1 found, 1 scored" in second.stdout
    assert "extracting" not in second.stderr


def test_bad_files_do_not_stop_a_scan(run, data, tmp_path, monkeypatch):
    monkeypatch.setenv("DFPIPE_STALL_SECONDS", "3")
    frames = list(head_frames(3, num_frames=34))
    write_video(tmp_path / "still.mp4", [frames[0]] * 34)
    write_video(tmp_path / "short.mp4", frames[:10])
    write_video(tmp_path / "wall.mp4", [frames[0] * 0] * 34)
    (tmp_path / "text.mp4").write_text("no video")
    os.mkfifo(tmp_path / "hangs")
    expected = {
        "hangs": "unreadable",
        "text.mp4": "unreadable",
        "still.mp4": "still picture",
        "short.mp4": "too short",
        "wall.mp4": "no face",
        "gone.mp4": "does not exist",
    }
    good = data / "Celeb-DF-v2/Celeb-real/id0_0000.mp4"
    scans = dfpipe.scan([*(tmp_path / name for name in expected), good], out=tmp_path / "pages", max_clips=1)
    results = {result.path: result for result in scans}
    assert len(results.pop(str(good)).faces[0].clips) == 1
    for name, reason in expected.items():
        result = results[str(tmp_path / name)]
        assert (result.verdict, result.score) == ("cannot_assess", None)
        assert reason in result.reason
    assert len(list((tmp_path / "pages").iterdir())) == 7 + 1


def test_a_calibration_video_is_no_test_even_when_encoded_again(run, data, tmp_path):
    write_video(tmp_path / "genuine/holiday.mp4", (frame // 2 * 2 for frame in head_frames(2, num_frames=34)))
    said = command("calibrate", tmp_path / "genuine", "--false-alarms", "10%").stdout
    assert "set on 1 genuine video of the folder genuine: at most 95.0%" in said
    assert "for the 10% asked for, which takes 29" in said
    split = dfpipe.report("mine").metrics["mine"]
    assert (split["videos"], split["refused"], split["auc"]) == (0, 1, None)


@pytest.mark.parametrize(
    ("arguments", "status", "remedy"),
    [
        (["report", "--split", "dfd"], 1, "DFPIPE_DATA"),
        (["report", "--split", "celebfd"], 1, "did you mean celebdf"),
        (["report", "--split", "mine", "--videos", "nothing.txt"], 1, "check --videos"),
        (["scan", "nothing.mp4"], 1, "give a video file"),
        (["scan", "a.mp4", "--false-alarms", "5"], 2, "0.05 or 5%"),
    ],
)
def test_mistakes_get_their_remedy(run, arguments, status, remedy):
    result = command(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert remedy in result.stderr


def test_videos_extracted_with_too_few_clips_are_pointed_out(run, data, tmp_path):
    folder, store = data / "Celeb-DF-v2/Celeb-real", tmp_path / "store.zarr"
    dfpipe.extract(folder, out=store, faces="cascade", workers=0, max_clips=1)
    [note] = dfpipe.report(str(folder), store=store).metrics[str(folder)]["notes"]
    assert "extract them with --max-clips 0" in note
