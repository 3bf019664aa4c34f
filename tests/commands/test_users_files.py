"""No command overwrites or deletes what dfpipe did not write, and no result is lost to a failure."""

import errno
import json
import os
import sys
from pathlib import Path

import pytest
from project import TINY, command, edit
from training_data import SPECTRAL

import dfpipe
from dfpipe.detector.runs import open_run
from dfpipe.detector.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("project")
TRAIN = "train --model spectral --size tiny --no-pretrained"


def contents(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        (["proj/videos/real/01.mp4"], "demo --out proj"),
        (["proj/run/notes.txt"], "demo --out proj"),
        (["proj/plan.json", "proj/log.jsonl", "proj/tensorboard/a"], f"{TRAIN} --out proj"),
        (["proj/plan.json", "proj/log.jsonl"], f"{TRAIN} --out proj --overwrite --resume"),
        (["proj/scores.csv"], "report --out proj"),
        (["proj/report.html", "proj/metrics.json"], "report --out proj"),
        (["photo.png"], "info --sheet photo.png"),
    ],
)
def test_the_users_files_are_left_alone(files, arguments):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text('{"mine": 1}')
    before = contents()
    result = command(*arguments.split())
    assert result.exit_code == 1 and files[0].partition("/")[0] in result.stderr
    assert contents() == before


def test_dfpipes_own_results_are_replaced_until_the_user_edits_one():
    for _ in range(2):
        assert (
            command("report", "--out", "tables").exit_code
            == command("info", "--sheet", "a.png").exit_code
            == 0
        )
    edit("tables/scores.csv", "score", "my score")
    assert "tables/scores.csv" in command("report", "--out", "tables").stderr


def test_a_run_is_replaced_only_once_its_successor_is_whole(monkeypatch):
    dfpipe.report()
    Path("runs/mine/notes.txt").write_text("mine")
    before, options = contents("runs"), TINY | {"out": "runs/mine", "overwrite": True}
    with pytest.raises(dfpipe.DfpipeError, match="learning_rate"):
        dfpipe.train(**options | {"config": SPECTRAL | {"learning_rate": 1e30}})
    assert contents("runs") == before

    def interrupt(*arguments, step=TrainStep.step, **keywords):
        os.kill(os.getpid(), 15)
        return step(*arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(dfpipe.DfpipeError, match="--resume"):
        patch.setattr(TrainStep, "step", interrupt)
        dfpipe.train(**options, seed=1)
    assert open_run("runs/mine").seed == 0
    assert dfpipe.train(**TINY, out="runs/mine", seed=1, resume=True).seed == 1
    left = {path.name for path in Path("runs/mine").iterdir()}
    assert "notes.txt" in left and not {"report", "scores.sqlite", ".successor"} & left


def test_a_full_disk_at_the_end_loses_no_training(monkeypatch):
    replace = Path.replace

    def full(source, target):
        if Path(target).name == "weights.safetensors":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    with (
        monkeypatch.context() as patch,
        pytest.raises(dfpipe.DfpipeError, match=r"runs/new/weights.*--resume"),
    ):
        patch.setattr(Path, "replace", full)
        dfpipe.train(**TINY, out="runs/new")
    monkeypatch.setattr(TrainStep, "step", None)
    assert (
        dfpipe.train(**TINY, out="runs/new", resume=True).weights_sha256
        == open_run("runs/mine").weights_sha256
    )


@pytest.mark.parametrize(
    ("arguments", "setting", "cause"),
    [
        ("extract --dataset mine.csv --out s3://bucket/store.zarr", "", "address"),
        (f"{TRAIN} --out gs://bucket/run", "", "address"),
        ("report --out https://example.invalid/a", "", "address"),
        (f"{TRAIN} --seed {10**22}", "", "seed"),
        (f"{TRAIN} --config a.toml", "learning_rate = 1e39", "learning_rate"),
        (f"{TRAIN} --config a.toml", "weight_decay = 1e39", "weight_decay"),
        (f"{TRAIN} --config a.toml", "width = 1000000", "width"),
        ("train --model lttd --config a.toml", "width = 6144\ndepths = [200, 200, 200]", "GB"),
        ("report --false-alarms 1e-320", "", "0.05 or 5%"),
    ],
)
def test_a_slip_gets_one_sentence_and_changes_nothing(arguments, setting, cause):
    Path("a.toml").write_text(setting)
    before = set(Path().rglob("*"))
    result = command(*arguments.split())
    assert result.exit_code and cause in result.stderr.splitlines()[-1]
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize("width", ["wide", 6, 10**9])
def test_an_altered_record_is_named(width):
    record = json.loads(Path("runs/mine/run.json").read_text())
    record["config"]["width"] = width
    Path("runs/mine/run.json").write_text(json.dumps(record))
    assert "run.json does not describe" in command("report").stderr


def test_windows_gets_a_sentence(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(dfpipe.DfpipeError, match="WSL"):
        patch.setattr(sys, "platform", "win32")
        dfpipe.extract("mine.csv")
