"""`train` and `report` use what the user's files say now, and the store alone where those are gone."""

import shutil
from pathlib import Path

import pytest
from project import TINY, command, edit, extract, film, scores

import dfpipe
from dfpipe.pipeline.extraction.refresh import Catalogue
from dfpipe.pipeline.store import listings
from dfpipe.pipeline.store.staging import open_staging

pytestmark = pytest.mark.usefixtures("project")


def trained_on(**options):
    return {video.path for video in dfpipe.train(**TINY | options).videos if video.role == "train"}


def stored():
    return {
        name: len(listing.entries) for name, listing in dfpipe.open_store("store.zarr").listings().items()
    }


def test_two_data_sets_of_one_name_stay_apart():
    for tool, seed in [("toolA", 11), ("toolB", 12)]:
        film(f"{tool}/eval/real/r.mp4", 10)
        film(f"{tool}/eval/fake/a.mp4", seed, forged=True)
    extract("toolA/eval")
    rows = scores(dfpipe.report(["toolA/eval", "toolB/eval"], shuffled=False))
    assert rows["toolA/eval", "fake/a.mp4"]["score"] != rows["toolB/eval", "fake/a.mp4"]["score"]
    assert rows["toolA/eval", "real/r.mp4"]["score"] == rows["toolB/eval", "real/r.mp4"]["score"]
    Path("toolA/mine.csv").write_text("path,label\n../videos/real/0.mp4,real\n")
    extract("toolA/mine.csv")
    assert stored() == {"mine": 8, "eval": 2, "toolB-eval": 2, "toolA-mine": 1}
    shutil.rmtree("toolB")
    assert scores(dfpipe.report(["toolA/eval", "toolB/eval"], shuffled=False)) == rows


def test_a_replaced_video_and_a_corrected_label_reach_the_report():
    extract(perturb="blur:1")
    before = scores(dfpipe.report("mine.csv"))
    film("videos/real/3.mp4", 20)
    edit("mine.csv", "3.mp4,fake", "3.mp4,real")
    after = scores(dfpipe.report("mine"))
    assert after["mine", "videos/real/3.mp4"]["score"] != before["mine.csv", "videos/real/3.mp4"]["score"]
    assert after["mine", "videos/fake/3.mp4"]["label"] == "real"
    versions = [it for it in dfpipe.open_store("store.zarr").videos() if it.path == "videos/real/3.mp4"]
    assert len(versions) == 2 and len({video.sha256 for video in versions}) == 1


def test_rows_that_are_moved_deleted_or_added_reach_training():
    edit("mine.csv", "1.mp4,real,train", "1.mp4,real,test")
    film("videos/real/new.mp4", 21)
    edit("mine.csv", "videos/fake/1.mp4,fake,train", "videos/real/new.mp4,real,train")
    assert trained_on() == {"videos/real/0.mp4", "videos/fake/0.mp4", "videos/real/new.mp4"}
    film("videos/real/0.mp4", 22)
    with pytest.raises(dfpipe.DfpipeError, match=r"videos/real/0\.mp4 .* changed"):
        dfpipe.ClipDataset("store.zarr", dataset="mine")
    edit("mine.csv", ",train", ",trian")
    with pytest.raises(dfpipe.DfpipeError, match="trian"):
        trained_on()


def test_the_store_serves_for_files_that_are_gone():
    Path("videos/real/0.mp4").unlink()
    assert dfpipe.report("mine.csv").metrics["mine.csv"]["videos"] == 2
    assert extract().num_missing == 0 and len(trained_on()) == 4
    shutil.rmtree("videos")
    edit("mine.csv", "videos/fake/0.mp4,fake,train\n", "")
    assert len(trained_on()) == 3
    Path("mine.csv").unlink()
    assert len(trained_on()) == 3 and dfpipe.report("mine.csv").metrics["mine.csv"]["videos"] == 2


def test_in_a_folder_a_moved_video_follows_and_an_emptied_part_keeps_its_clips():
    for number, split in enumerate(["train", "train", "val", "test"]):
        for label in ("real", "fake"):
            Path(f"own/{split}/{label}").mkdir(parents=True, exist_ok=True)
            shutil.copy(f"videos/{label}/{number}.mp4", f"own/{split}/{label}")
    extract("own", out="own.zarr")
    for label in ("real", "fake"):
        Path(f"own/train/{label}/1.mp4").rename(f"own/test/{label}/1.mp4")
    shutil.rmtree("own/train")
    assert trained_on(store="own.zarr") == {"train/real/0.mp4", "train/fake/0.mp4"}


def test_editions_share_a_store():
    for seed, folder in enumerate(["Celeb-DF-v2", "Celeb-DF"], 30):
        film(f"data/{folder}/Celeb-real/id0_0000.mp4", seed)
        Path(f"data/{folder}/List_of_testing_videos.txt").write_text("1 Celeb-real/id0_0000.mp4\n")

    def score(name):
        return scores(dfpipe.report(name))[name, "Celeb-real/id0_0000.mp4"]["score"]

    extract("celeb-df-v1")
    # Release 0.1.0 stored every edition under the bare name.
    old = dfpipe.open_store("store.zarr").listings()["celebdf-v1"]
    first = score("celeb-df-v1")
    second = score("Celeb-DF")
    assert first != second == score("celeb-df-v2")
    shutil.rmtree("data")
    assert (score("celeb-df-v1"), score("celebdf")) == (first, second)
    with open_staging(Path("old.zarr")) as stage:
        old.name = old.source = "celebdf"
        listings.write(stage, old)
    catalogue = Catalogue(Path("old.zarr"))
    assert catalogue.lookup("celeb-df-v1").name == "celebdf" and not catalogue.lookup("celeb-df-v2")


def test_a_report_that_scored_nothing_fails_and_says_where_to_look():
    Path("broken/real").mkdir(parents=True)
    Path("broken/real/a.mp4").write_text("no video")
    result = command("report", "--split", "broken")
    assert result.exit_code == 1 and "broken" in result.stderr and "unscored.csv" in result.stderr
