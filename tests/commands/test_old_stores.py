"""`train` and `report` give old videos their stills, but only for a model that reads them."""

from pathlib import Path

import pytest
from project import TINY, command, extract
from stores import as_format_1
from torch import nn

import dfpipe
from dfpipe.options import ExtractOptions
from dfpipe.pipeline.extraction import run

pytestmark = pytest.mark.usefixtures("project")


class Brightness(nn.Linear):
    inputs = ("stills",)

    def __init__(self):
        super().__init__(3, 1)

    def forward(self, batch):
        return super().forward(batch["stills"].float().mean((1, 2)) / 255)[:, 0]


def splits_with_stills():
    return {video.split for video in dfpipe.open_store("store.zarr").videos() if video.num_stills}


def test_stills_are_added_for_the_models_that_read_them(monkeypatch):
    monkeypatch.setattr(run, "ExtractOptions", lambda name: ExtractOptions(name, workers=0))
    as_format_1("store.zarr")
    dfpipe.train(**TINY)
    dfpipe.report("mine", run="runs/mine", shuffled=False)
    assert not splits_with_stills()
    stills = dfpipe.train(model=Brightness, config={"epochs": 1})
    assert splits_with_stills() == {"train", "val"}
    assert dfpipe.report("mine", run=stills).metrics["mine"]["videos"] == 2
    assert splits_with_stills() == {"train", "val", "test"}


def test_the_report_says_when_extractors_are_mixed():
    as_format_1("store.zarr")
    Path("two.csv").write_text("path,label,split\nvideos/real/3.mp4,real,test\n")
    extract("two.csv", redo=True)
    Path("two.csv").write_text("path,label,split\nvideos/real/3.mp4,real,test\nvideos/fake/3.mp4,fake,test\n")
    extract("two.csv")
    said = "Extractors are mixed: extractor 1 made 1 video and extractor 2 made 1 video."
    assert said in " ".join(command("report", "--split=two", "--no-shuffled", "--out=tables").output.split())
    assert said in Path("tables/report.html").read_text() and said in Path("tables/table.md").read_text()
