import json
import math
import shutil
from dataclasses import replace

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from timm import create_model
from training_data import FTCN, PWTF, SPECTRAL, held_out_auc, session_store

from dfpipe import train
from dfpipe.detector.data.sampler import BatchSampler
from dfpipe.detector.inference import load_detector
from dfpipe.detector.metrics import to_probabilities
from dfpipe.detector.models import model_class
from dfpipe.detector.models.base import Config, Model
from dfpipe.detector.models.spectral import PAPER, TINY, Spectral
from dfpipe.detector.run_folder import lock_folder
from dfpipe.detector.runs import publish_run
from dfpipe.detector.threshold import load_calibration
from dfpipe.detector.training.config import configure
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.step import TrainStep
from dfpipe.detector.training.validation import Validation
from dfpipe.detector.weights import load_model
from dfpipe.errors import DfpipeError
from dfpipe.options import TrainOptions


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return session_store(tmp_path_factory)


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    return train(store, size="tiny", epochs=8, out=tmp_path_factory.mktemp("runs") / "spectral")


def quick(store, out=None, *, config=None, **options):
    return train(store, size="tiny", out=out, config=SPECTRAL | {"epochs": 1} | (config or {}), **options)


def test_the_spectral_model_separates_videos_that_it_has_not_seen(run, store):
    assert held_out_auc(load_detector(run), store) >= 0.95


def test_the_progress_line_moves_during_validation(store, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("dfpipe.terminal.LOG_INTERVAL_SECONDS", 0)
    quick(store, tmp_path / "run")
    count = sum(video.split == "val" for video in store.videos())
    assert f"validating video {count} of {count}" in capsys.readouterr().err


def test_a_run_records_what_made_it(run, store):
    assert (run.model, run.store, run.settings, run.datasets) == (
        "spectral",
        store.path,
        store.settings,
        ("made",),
    )
    assert run.config == TINY.model_dump(mode="json") | {"epochs": 8}
    assert {(v.id, v.role) for v in run.videos} == {
        (v.id, v.split) for v in store.videos() if v.split != "test"
    }
    log = [json.loads(line) for line in (run.path / "log.jsonl").read_text().splitlines()]
    assert [line["epoch"] for line in log] == list(range(1, 9))
    best = max(
        (line for line in log if "val_auc" in line), key=lambda line: (line["val_auc"], -line["val_loss"])
    )
    assert (run.epoch, run.validation_auc) == (best["epoch"], best["val_auc"])
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("train/loss")] == list(range(1, 17))


def test_validation_scores_and_threshold_are_those_of_the_kept_weights(run, store):
    detector, videos = load_detector(run), [video for video in store.videos() if video.split == "val"]
    scores = {video.id: to_probabilities(detector.clip_logits(store.clips(video)))[0] for video in videos}
    assert {it.id: it.score for it in run.videos if it.score is not None} == pytest.approx(scores, abs=1e-6)
    highest_real = max(scores[video.id] for video in videos if video.label == "real")
    assert load_calibration(run).operating_point().threshold == pytest.approx(highest_real, abs=1e-6)


def test_equal_aucs_go_to_the_lower_loss():
    assert Validation(1.0, 0.2).beats(Validation(1.0, 0.3))
    assert not Validation(0.9, 0.1).beats(Validation(1.0, 0.3))


@pytest.mark.parametrize("width", [4, 6, 16])
def test_narrow_spectral_models_get_the_gradients_of_float64(width):
    torch.manual_seed(0)
    model = Spectral(Spectral.presets["tiny"].model_copy(update={"width": width, "shrink": 4}))
    spectrum = torch.rand(8, 16, 224, 224)
    fast, exact = (
        torch.autograd.grad(
            model.to(dtype)({"spectrum": spectrum.to(dtype)}).square().sum(), model.parameters()
        )
        for dtype in (torch.float32, torch.float64)
    )
    for ours, right in zip(fast, exact, strict=True):
        assert (ours - right).norm() <= 0.02 * right.norm() + 1e-5


def test_the_seed_decides_the_run_and_default_folders_never_collide(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second, other = quick(store), quick(store), quick(store, seed=1)
    assert first.weights_sha256 == second.weights_sha256 != other.weights_sha256
    assert [run.path.name for run in (first, second)] == ["spectral-tiny", "spectral-tiny-2"]
    assert quick(store, seed=1, resume=True) == other


def test_nothing_is_overwritten_unasked(run, store, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "log.jsonl").write_text("mine")
    for folder, options, message in [
        (out, {}, "is a finished run"),
        (out, {"resume": True}, "was started with epochs = 8, not 1"),
        (out, {"overwrite": True, "init": out}, "holds the run of --init"),
        (tmp_path / "thesis", {"overwrite": True}, "is not a run"),
    ]:
        with pytest.raises(DfpipeError, match=message):
            quick(store, folder, **options)
    with lock_folder(out), pytest.raises(DfpipeError, match="Another command"):
        quick(store, out, overwrite=True)
    assert (out / "weights.safetensors").read_bytes() == run.weights_path.read_bytes()
    assert quick(store, out, overwrite=True).weights_sha256 != run.weights_sha256
    assert (out / "notes.txt").read_text() == "mine"


def test_a_loss_that_is_not_finite_stops_the_run(store, tmp_path):
    with pytest.raises(DfpipeError, match=r"The loss became (nan|inf) at step 2"):
        quick(store, tmp_path, config={"learning_rate": 1e30})
    assert not (tmp_path / "run.json").exists()


def test_pwtf_takes_the_ftcn_of_init_and_leaves_it_frozen(store, run, tmp_path):
    ftcn = train(store, model="ftcn", size="tiny", config=FTCN, out=tmp_path / "ftcn")
    config = {key: value for key, value in PWTF.items() if key != "ftcn"}
    pwtf = train(
        store, model="pwtf", size="tiny", config=config, epochs=1, init=ftcn.path, out=tmp_path / "pwtf"
    )
    assert pwtf.config["ftcn"] == ftcn.config
    assert not (pwtf.path / "stages").exists()
    torch.testing.assert_close(
        load_model(pwtf).trunk.state_dict(), load_model(ftcn).trunk.state_dict(), rtol=0, atol=0
    )
    boxed = replace(
        ftcn, path=shutil.copytree(ftcn.path, tmp_path / "box"), settings=replace(ftcn.settings, crop="box")
    )
    for options, message in [
        ({"size": "tiny", "init": run}, "give --init a run of pwtf or ftcn"),
        ({"init": ftcn, "size": "paper"}, "give --size tiny"),
        (
            {"size": "tiny", "init": publish_run(boxed, ftcn.videos)},
            "needs box crops",
        ),
        ({"size": "tiny", "init": pwtf, "config": {"parts": 3}}, "do not fit"),
    ]:
        with pytest.raises(DfpipeError, match=message):
            train(store, model="pwtf", out=tmp_path / "refused", **options)
    assert not (tmp_path / "refused").exists()


def test_going_on_from_a_run_keeps_its_weights_and_the_videos_that_it_has_seen(run, store, tmp_path):
    earlier = shutil.copytree(run.path, tmp_path / "earlier")
    renamed = [replace(video, id=video.id.replace("made/real/0.", "old/0.")) for video in run.videos]
    publish_run(replace(run, path=earlier), renamed)
    later = train(store, init=earlier, epochs=1, config={"learning_rate": 1e-12}, out=tmp_path / "later")
    torch.testing.assert_close(load_model(later).head.weight, load_model(run).head.weight)
    assert {video.id for video in later.videos} == {video.id for video in run.videos} | {"old/0.mp4"}


def test_epochs_are_balanced_and_hold_every_video(store):
    reals = [video for video in store.videos() if video.label == "real"][:3]
    fakes = [video for video in store.videos() if video.label == "fake"][:12]
    drawn = [
        draw.video
        for batch in BatchSampler(reals + fakes, Config(batch_size=8), seed=0).epoch(0)
        for draw in batch
    ]
    assert [drawn.count(video) for video in reals + fakes] == [4] * 3 + [1] * 12


class Line(Model):
    def __init__(self, config):
        super().__init__(config)
        self.weight = torch.nn.Parameter(torch.tensor([0.5, -1.0]))

    def forward(self, batch):
        return batch["x"] @ self.weight

    def optimizer(self):
        return torch.optim.SGD(self.parameters(), 1.0)


@pytest.mark.parametrize("micro_batch", [1, 3, 8])
def test_accumulation_takes_the_step_of_the_whole_batch(micro_batch):
    x, labels = torch.randn(8, 2, generator=torch.Generator().manual_seed(0)), torch.arange(8.0) % 2
    model = Line(Config(epochs=1, batch_size=8, micro_batch=micro_batch, learning_rate=1, weight_decay=0))
    expected = model.weight.detach() - (torch.sigmoid(x @ model.weight.detach()) - labels) @ x / 8
    stepper = TrainStep(model, DistributedContext(torch.device("cpu")))
    passes = stepper.passes(list(range(8)))
    assert len(passes) == math.ceil(8 / micro_batch)
    stepper.step(({"x": x[rows], "label": labels[rows]} for rows in passes), epoch=0, progress=0.1)
    torch.testing.assert_close(model.weight.detach(), expected)


def pwtf_config(**options):
    return configure("pwtf", model_class("pwtf"), "paper", TrainOptions(**options))


def test_set_changes_single_keys_after_the_config():
    typed = [
        "parts=3",
        "ftcn.learning_rate = .5",
        "blend=add",
        "flip=False",
        "perturbations=[noise:3, blur:1]",
    ]
    config = pwtf_config(config={"parts": 4, "batch_size": 6}, set=typed)
    assert (config.parts, config.batch_size, config.ftcn.learning_rate) == (3, 6, 0.5)
    assert (config.blend, config.flip, config.perturbations) == ("add", False, ("noise:3", "blur:1"))
    with pytest.raises(DfpipeError, match="no key and value"):
        pwtf_config(set="parts")


def test_a_config_file_changes_only_its_keys(tmp_path):
    file = tmp_path / "config.toml"
    file.write_bytes(b'\xef\xbb\xbfparts = 3\r\nblend = "add"\r\n[ftcn]\r\nepochs = 7\r\n')
    config = pwtf_config(config=file, epochs=2)
    assert (config.parts, config.blend, config.epochs, config.batch_size) == (3, "add", 2, 8)
    assert (config.ftcn.epochs, config.ftcn.batch_size) == (7, 16)
    assert pwtf_config(epochs=2).ftcn.epochs == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("part = 3", "no setting 'part': choose from .*parts"),
        ("[ftcn]\nparts = 3", "no setting 'ftcn.parts': choose from .*erase"),
        ("blend = 'mix'", "blend = 'mix': input should be 'paper'"),
        ("learning_rate = nan", "finite"),
        ("parts = true", "parts = True: input should be a valid integer"),
        ("[ftcn]\nheads = 7", "heads must divide"),
        ("parts: 3", "is not TOML"),
    ],
)
def test_a_wrong_config_is_refused(text, message, tmp_path):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(DfpipeError, match=message):
        pwtf_config(config=tmp_path / "config.toml")


def test_the_default_on_a_cpu_is_builtin_unless_it_is_to_be_tiny(store, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(DfpipeError, match="hf download timm/vit_base_patch16_clip_224"):
        train(store, device="cpu", out=tmp_path / "run")
    assert train(store, device="cpu", size="tiny", epochs=1, out=tmp_path / "run").model == "spectral"


def test_pretrained_weights_come_from_the_cache_or_are_an_error(store, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(DfpipeError, match=r"hf download timm/resnet18.a1_in1k .*--no-pretrained"):
        train(store, model="spectral", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()

    cached, imagenet = tmp_path / "hub" / "models--timm--resnet18.a1_in1k", create_model("resnet18")
    (cached / "snapshots" / "0").mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("0")
    save_file(imagenet.state_dict(), cached / "snapshots" / "0" / "model.safetensors")
    model = Spectral(PAPER)
    model.load_pretrained()
    assert torch.equal(model.resnet.layer4[1].conv2.weight, imagenet.layer4[1].conv2.weight)
    torch.testing.assert_close(model.resnet.conv1.weight[:, 12:15], imagenet.conv1.weight * 3 / 16)
