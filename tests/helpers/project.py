"""A user's small project: generated videos, a CSV of them, its store and a tiny run."""

import csv
import functools
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from training_data import SPECTRAL

import dfpipe
from dfpipe.cli import main
from dfpipe.pipeline.synthetic import head_frames, write_video

SPLITS = ["train", "train", "val", "test"]
TINY = {"model": "spectral", "size": "tiny", "pretrained": False, "config": SPECTRAL}


def film(path, seed, **options):
    write_video(Path(path), head_frames(seed, **{"num_frames": 72} | options))


def command(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)


def extract(dataset="mine.csv", **options):
    return dfpipe.extract(dataset, **{"faces": "cascade", "workers": 0} | options)


def scores(report):
    with report.page.with_name("scores.csv").open() as file:
        return {(row["split"], row["path"]): row for row in csv.DictReader(file)}


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


@functools.cache
def _template(folder):
    rows = ["path,label,split"]
    for number, split in enumerate(SPLITS):
        for label in ("real", "fake"):
            film(folder / f"videos/{label}/{number}.mp4", number, forged=label == "fake")
            rows.append(f"videos/{label}/{number}.mp4,{label},{split}")
    (folder / "mine.csv").write_text("\n".join(rows) + "\n")
    store = extract(folder / "mine.csv", out=folder / "store.zarr").store
    dfpipe.train(store, out=folder / "runs/mine", **TINY)
    return shutil.copytree(folder, folder.with_name("project-template"))


@pytest.fixture
def project(tmp_path_factory, monkeypatch):
    """Works in a fresh copy. It is always at one path, since stores and runs remember where their data is."""
    folder = tmp_path_factory.getbasetemp() / "project"
    template = _template(folder)
    shutil.rmtree(folder)
    monkeypatch.chdir(shutil.copytree(template, folder))
    monkeypatch.delenv("DFPIPE_DATA", raising=False)
    return folder
