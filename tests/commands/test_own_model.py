"""A researcher's own model and the frame baselines, through every command."""

import json
import os
import traceback
from pathlib import Path

import pytest
import torch
from project import command, edit, scores
from torch import nn

import dfpipe
from dfpipe.detector.models.custom import custom_class
from dfpipe.detector.models.frames import PAPER, Frames
from dfpipe.detector.runs import open_run
from dfpipe.detector.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("project")
QUICK = {"epochs": 1, "set": "batch_size=4"}

# It has what makes saving, copying and resuming hard.
NET = """
import torch
from layers import squash
from torch import nn

class Net(nn.Module):
    inputs = ("spectrum",)

    def __init__(self):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(16), nn.Dropout(0.2)
        self.first, self.second, self.head = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 1)
        self.second.weight = self.first.weight
        self.register_buffer("drawn", torch.rand(16))
        self.register_buffer("fixed", torch.arange(16.0), persistent=False)

    def forward(self, batch):
        self.features = self.first(self.norm(squash(batch["spectrum"].mean((2, 3)))))
        return self.head(self.second(self.drop(self.features)) * self.drawn + self.fixed / 99).squeeze()
"""


def write_net(folder=".", squash="log1p"):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "layers.py").write_text(f"from torch import {squash} as squash\n")
    Path(folder, "net.py").write_text(NET)


def scored(report):
    return {path: float(row["score"]) for (_, path), row in scores(report).items()}


def test_a_file_goes_through_every_command_and_is_never_loaded_unasked():
    write_net()
    assert (
        command("train", "--model", "net.py:Net", "--epochs", 1, "--set", "batch_size=4").stdout
        == "runs/Net\n"
    )
    validated = {video.path: video.score for video in open_run("runs/Net").videos if video.score}
    assert scored(dfpipe.report("mine:val", model="net.py:Net", shuffled=False)) == pytest.approx(validated)
    scan = command("scan", "videos/fake/2.mp4", "--json", "--model", "net.py:Net")
    assert json.loads(scan.stdout)["score"] == pytest.approx(validated["videos/fake/2.mp4"])
    assert "changed" not in scan.stderr

    edit("net.py", "/ 99", "/ 9")
    for asked in (
        ["report"],
        ["scan", "videos"],
        ["calibrate", "videos/real"],
        ["train", "--init", "runs/Net"],
    ):
        result = command(*asked)
        assert result.exit_code == 1 and "add --model net.py:Net" in result.stderr
    changed = dfpipe.report("mine:val", model="net.py:Net", shuffled=False)
    assert scored(changed) != pytest.approx(validated)
    assert "net.py:Net has changed" in changed.page.with_name("table.md").read_text()
    result = command("calibrate", "videos/real/3.mp4", "--model", "net.py:Net")
    assert "has changed" in result.stderr and "set on 1 genuine video" in result.stdout


def test_it_resumes_exactly_but_not_with_a_changed_file(monkeypatch):
    write_net()
    options = QUICK | {"model": "net.py:Net", "epochs": 2}
    whole = dfpipe.train(**options)

    def interrupt(*arguments, step=TrainStep.step, **keywords):
        os.kill(os.getpid(), 15)
        return step(*arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(dfpipe.DfpipeError, match="--resume"):
        patch.setattr(TrainStep, "step", interrupt)
        dfpipe.train(**options, out="cut")
    edit("net.py", "0.2", "0.3")
    with pytest.raises(dfpipe.DfpipeError, match="was started with code"):
        dfpipe.train(**options, out="cut", resume=True)
    edit("net.py", "0.3", "0.2")
    assert dfpipe.train(**options, out="cut", resume=True).weights_sha256 == whole.weights_sha256
    assert dfpipe.train(**options, init=whole.path).started_from == str(whole.path.resolve())


def test_two_files_of_one_name_each_import_their_own_neighbours():
    write_net("v1", "log1p")
    write_net("v2", "sqrt")
    first, second = (custom_class(f"{folder}/net.py:Net")(None).network for folder in ("v1", "v2"))
    assert first.forward.__globals__["squash"] is torch.log1p
    assert second.forward.__globals__["squash"] is torch.sqrt


def test_a_class_from_a_notebook_is_scored_again_once_it_is_redefined():
    def cell(factor):
        class Net(nn.Module):
            __module__ = "notebook"
            inputs = ("stills",)

            def __init__(self):
                super().__init__()
                self.head = nn.Linear(3, 1)

            def forward(self, batch):
                assert set(batch) == {"stills"}
                return factor * self.head(batch["stills"].float().mean((1, 2)) / 255)

        return Net

    run = dfpipe.train(model=cell(1), **QUICK)
    first = scored(dfpipe.report(run=run))
    flipped = scored(dfpipe.report(run=run.path, model=cell(-1)))
    assert flipped == pytest.approx({path: 1 - score for path, score in first.items()})


@pytest.mark.parametrize(
    ("old", "new", "sentence"),
    [
        (".squeeze()", ".expand(-1, 2)", r"Net.forward gave a tensor of shape \(4, 2\) for 4 samples"),
        ('("spectrum",)', '("spectrum")', "Net must say what it reads"),
        ("def forward", "def run", "Net has no forward"),
        ("__init__(self)", "__init__(self, width)", "needs the argument width"),
        ("class Net", "class Other", "has no class Net: choose from Other"),
        ("Net(nn.Module)", "Net", "not a subclass of torch.nn.Module"),
        ("Net(nn.Module):", 'Net(__import__("dfpipe").Model):\n    Config = dict', "dfpipe.Model.Config"),
    ],
)
def test_a_slip_gets_a_sentence(old, new, sentence):
    write_net()
    edit("net.py", old, new)
    with pytest.raises(dfpipe.DfpipeError, match=sentence):
        dfpipe.train(model="net.py:Net", **QUICK)


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [("torch.rand(16)", "torch.load('gone.pt')", FileNotFoundError), ("(2, 3)", "(1, 2)", RuntimeError)],
)
def test_an_error_in_the_users_code_keeps_its_traceback(old, new, kind):
    write_net()
    edit("net.py", old, new)
    with pytest.raises(kind) as caught:
        command("train", "--model", "net.py:Net")
    assert any(
        new in frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename.endswith("/net.py")
    )


def test_a_timm_network_trains_on_genuine_videos_alone_and_init_takes_its_model_and_size():
    rows = Path("mine.csv").read_text().splitlines()
    Path("mine.csv").write_text("\n".join(row for row in rows if "fake" not in row or "test" in row))
    options = ["train", "--model", "timm:test_resnet", "--size", "tiny", "--no-pretrained", "--epochs", 1]
    assert "--set self_blend=1" in command(*options).stderr
    first = command(
        *options, "--set", "self_blend=1", "--set", "image_size = 32", "--set", "flip=False"
    ).stdout.strip()
    assert {video.label for video in open_run(first).videos} == {"real"}
    genuine = dfpipe.ClipDataset("store.zarr", dataset="mine", split="val", arrays=["stills"])
    assert [video.path for video in genuine.videos] == ["videos/real/2.mp4"]
    second = dfpipe.train(init=first, set=["learning_rate=.5e-3"], out="second")
    assert (second.model, second.size) == ("timm:test_resnet", "tiny")
    assert second.config == open_run(first).config | {"learning_rate": 0.0005}
    assert (second.config["image_size"], second.config["flip"]) == (32, False)
    assert dfpipe.report(run=second).metrics["mine"]["auc_by_frame"] is not None


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        ("--model timm:efficientnet-b4", "did you mean efficientnet_b4"),
        ("--model timm:hf-hub:someone/net", "timm has no network"),
        ("--model timm:resnet18 --set network=resnet50", "--model timm:resnet50"),
        ("--model timm:resnet18 --set epochs", "write it as"),
        ("--model timm:resnet18 --set lr=0.1", "no setting 'lr': choose from"),
        ("--model timm:resnet18 --set learning_rate=0,1", "learning_rate = '0,1'"),
        ("--model nothing.py:Net", "There is no file"),
    ],
)
def test_a_wrong_model_or_setting_gets_a_sentence(arguments, sentence):
    result = command("train", *arguments.split())
    assert result.exit_code == 1 and sentence in result.stderr


def test_xception_is_fed_as_it_was_pretrained_under_its_old_name_too(monkeypatch):
    monkeypatch.setattr("timm.create_model", lambda *name, **options: nn.Flatten())
    model = Frames(PAPER.model_copy(update={"network": "xception"}))
    sizes = []
    model.network.register_forward_hook(lambda module, inputs, output: sizes.append(inputs[0].shape[-1]))
    white = model({"stills": torch.full((1, 256, 256, 3), 255, dtype=torch.uint8)})
    assert (sizes, float(white)) == ([299], pytest.approx(1))
