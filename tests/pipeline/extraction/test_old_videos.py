"""Videos of an older extractor get stills, and keep their clips until `--redo`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from stores import as_format_1
from videos import encode, scene, swaying

import dfpipe
from dfpipe.cli import main
from dfpipe.pipeline.extraction import run
from dfpipe.pipeline.extraction.refresh import Catalogue


def extract(dataset="mine", **options):
    return dfpipe.extract(dataset, **{"workers": 0, "max_clips": 1, "faces": "cascade"} | options)


def output(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False).output


def clip_files():
    files = Path("store.zarr/videos").rglob("*")
    return {file: file.stat().st_mtime_ns for file in files if file.is_file() and "stills" not in file.parts}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    encode(folder / "mine/long.mp4", swaying(66))
    encode(folder / "mine/short.mp4", swaying(5, person=1))
    as_format_1(extract(folder / "mine", out=folder / "store.zarr").store)
    return folder


@pytest.fixture(autouse=True)
def work(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "work"))


def test_extract_adds_stills_and_touches_no_clip():
    before, old = clip_files(), dfpipe.open_store("store.zarr").videos()
    long, short = extract().videos
    assert clip_files() == before and [long.folder, short.folder] == [video.folder for video in old]
    assert (long.extractor, long.num_clips, short.status, short.num_stills) == (1, 1, "too_short", 1)
    store = dfpipe.open_store("store.zarr")
    assert [(still.track, still.frame) for still in store.main_stills(long)] == [(0, 15), (0, 31)]
    assert len(store.main_stills(short)) == 1 and store.fingerprint(short).thumbnail
    assert json.loads(Path("store.zarr/zarr.json").read_text())["attributes"]["dfpipe"]["format_version"] == 2
    assert extract().num_missing == 0 and dfpipe.info(verify=True).damaged == []


@pytest.mark.parametrize("stills", [True, False])
def test_reports_and_training_add_the_stills_whose_sources_are_at_hand(monkeypatch, stills):
    monkeypatch.setattr(run, "ExtractOptions", lambda name: dfpipe.options.ExtractOptions(name, workers=0))
    catalogue = Catalogue(Path("store.zarr").absolute())
    listing = catalogue.list("mine")
    Path("mine/short.mp4").unlink()
    run.bring_up_to_date(
        catalogue, listing, listing.entries, required=[], max_clips=None, device="cpu", stills=stills
    )
    assert [video.num_stills for video in dfpipe.open_store("store.zarr").videos()] == [2 * stills, 0]


def test_more_clips_need_redo_which_replaces_the_folder(capsys):
    [old, _] = extract(max_clips=0).videos
    assert (old.extractor, old.num_clips) == (1, 1) and "--redo" in capsys.readouterr().err
    [new, _] = extract(max_clips=0, redo=True).videos
    assert (new.extractor, new.num_clips) == (2, 2) and new.folder != old.folder
    assert len(list(Path("store.zarr").glob("videos/*/*/"))) == 2 and "extractor" not in output("info")
    assert extract(max_clips=0, redo=True).num_missing == 0


def test_redo_leaves_another_data_sets_old_clips_and_info_says_that_they_are_mixed():
    Path("twin.csv").write_text("path,label\nmine/long.mp4,real\n")
    [shared] = extract("twin.csv").videos
    extract(redo=True)
    store = dfpipe.open_store("store.zarr")
    assert [video.extractor for video in store.videos()] == [2, 2, 1] and store.clips(shared)[0].frames.any()
    assert "Extractors are mixed" in output("info")
    assert json.loads(output("info", "--json"))["extractors"] == {"1": 1, "2": 2}


@pytest.mark.parametrize("name", ["c.0.0.0.0", "zarr.json"])
def test_damaged_stills_do_not_cost_the_old_clips(name):
    long, _ = extract().videos
    before, image = clip_files(), dfpipe.open_store("store.zarr").stills(long)[0].image
    os.truncate(f"store.zarr/{long.folder}/stills/{name}", 100)
    assert len(dfpipe.info(verify=True).damaged) == 1
    assert extract().videos[0] == long and clip_files() == before
    assert np.array_equal(dfpipe.open_store("store.zarr").stills(long)[0].image, image)


def test_a_csvs_pictures_get_stills_and_the_summary_counts_dropped_clips():
    Image.fromarray(scene((0, 96, 72, 60))).save("a.jpg")
    encode(Path("cut.mp4"), [*swaying(20), *swaying(32, person=1, background=(200, 180, 90))])
    Path("set.csv").write_text("path,label\na.jpg,real\ncut.mp4,fake\n")
    summary = output("extract", "--dataset=set.csv", "--workers=0")
    assert (
        "1 too_short: it is a single picture (set/a.jpg)" in summary and "dropped: 1 (1 at cuts)" in summary
    )
    store = dfpipe.open_store("store.zarr")
    assert [len(store.stills(video)) for video in store.videos("set")] == [1, 3]
