import csv
import json
import re
import shutil
import signal

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from stores import make_clip, write_store
from streams import Stream, files, scan

from dfpipe import train
from dfpipe.detector.inference import load_detector
from dfpipe.detector.metrics import Branch, branch_shares
from dfpipe.detector.models.fused.encoders import build_encoder, fetch_architecture
from dfpipe.detector.models.fused.flicker import NUM_MOTION_FEATURES, _fit_motion, motion_features, slopes
from dfpipe.detector.models.fused.model import Fused
from dfpipe.detector.report.build import build_report
from dfpipe.detector.report.selection import select
from dfpipe.detector.report.terminal import show_report
from dfpipe.detector.runs import publish_run
from dfpipe.detector.scan.terminal import show_json, show_scans
from dfpipe.detector.training.config import configure
from dfpipe.detector.training.step import TrainStep
from dfpipe.detector.weights import load_model, save_weights
from dfpipe.errors import DfpipeError
from dfpipe.options import ReportOptions, TrainOptions
from dfpipe.records import Entry

SMALL = {"encoder": "test_vit", "image_size": 32, "batch_size": 4, "self_blend": 0.2, "degrade": 0.1}
OPTIONS = {"model": "fused", "size": "tiny", "pretrained": False}


def drifting_face(seed, *, trembles, contrast=1.0):
    """A synthetic texture that sways slowly. A fake's also jumps a little in each frame."""
    random = np.random.default_rng(seed)
    picture = cv2.resize(random.normal(0, 25, (28, 28, 3)), (224, 224), interpolation=cv2.INTER_CUBIC)
    picture = (120 + contrast * picture).clip(0, 255).astype(np.uint8)
    path = 6 * np.sin(np.arange(32)[:, None] / 6 + random.uniform(0, 6, 2))
    path += random.normal(0, 0.7, path.shape) * trembles
    return make_clip(np.stack([cv2.warpAffine(picture, np.c_[np.eye(2), at], (224, 224)) for at in path]))


def slopes_of(clip):
    return slopes(torch.tensor(clip.frames[None]), torch.tensor(clip.spectrum[None]).float())[0]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    videos = [
        (
            Entry(f"{label}{number}", label, split, str(number), original=f"real{number}"),
            [drifting_face(number, trembles=label == "fake")],
        )
        for number, split in enumerate(["train", "train", "val", "test", "test"])
        for label in ("real", "fake")
    ]
    return write_store(tmp_path_factory.mktemp("fused") / "store.zarr", videos)


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    return train(store, out=tmp_path_factory.mktemp("runs") / "fused", epochs=4, config=SMALL, **OPTIONS)


def test_slopes_see_trembling_and_not_contrast():
    smooth = slopes_of(drifting_face(0, trembles=False))
    paler = slopes_of(drifting_face(0, trembles=False, contrast=0.7))
    trembling = slopes_of(drifting_face(0, trembles=True))
    assert (trembling - smooth).mean() > 3 * (paler - smooth).abs().mean()


def test_the_fitted_motion_is_the_shift_and_leaves_only_what_no_motion_explains():
    random = np.random.default_rng(0)
    picture = cv2.GaussianBlur(random.normal(0, 400, (224, 224)).astype(np.float32), (0, 0), 6)
    shifted = [cv2.warpAffine(picture, np.c_[np.eye(2), (step / 2, 0)], (224, 224)) for step in range(32)]
    gray = torch.nn.functional.avg_pool2d(torch.tensor(np.array([shifted])), 4)
    change, motion, left = _fit_motion(gray, 4)
    # Central differences understate the gradient of fine detail, and so overstate the shift a little.
    assert motion.mean((0, 1)).tolist() == pytest.approx([-0.5, 0, 0, 0, 0, 0], abs=0.1)
    assert left.abs().mean() < 0.2 * change.abs().mean()
    change, _, left = _fit_motion(gray[:, :1] + torch.tensor(random.normal(0, 1, gray.shape)).float(), 4)
    assert left.abs().mean() > 0.95 * change.abs().mean()


def test_a_blank_clip_has_no_motion_features():
    features = motion_features(torch.zeros(1, 32, 224, 224, 3, dtype=torch.uint8))
    assert features.tolist() == [pytest.approx([0] * NUM_MOTION_FEATURES, abs=1e-5)]


def test_the_logit_is_the_sum_of_branches_that_read_their_own_inputs(run, store):
    detector = load_detector(run)
    one, other = (store.clips(video)[0] for video in store.videos()[:2])
    [whole] = detector.predict([one.arrays], run.inputs)
    assert whole["logit"] == pytest.approx(whole["logit_spectrum"] + whole["logit_frames"])
    one.arrays = {"frames": one.frames, "spectrum": other.spectrum}
    [mixed] = detector.predict([one.arrays], run.inputs)
    assert mixed["logit_frames"] == whole["logit_frames"] != 0
    assert mixed["logit_spectrum"] != whole["logit_spectrum"]


def test_a_stopped_run_resumes_to_the_same_weights(run, store, tmp_path, monkeypatch):
    step = TrainStep.step
    with monkeypatch.context() as patch, pytest.raises(DfpipeError, match="stopped after step 1 "):
        patch.setattr(
            TrainStep, "step", lambda *it, **how: signal.raise_signal(signal.SIGTERM) or step(*it, **how)
        )
        train(store, out=tmp_path, epochs=4, config=SMALL, **OPTIONS)
    resumed = train(store, out=tmp_path, epochs=4, config=SMALL, resume=True, **OPTIONS)
    assert resumed.weights_sha256 == run.weights_sha256


def test_shares_keep_their_direction():
    face = [{"a": 4.0, "b": 0.0}, {"a": 2.0, "b": -2.0}]
    assert branch_shares(face) == {"a": Branch(3, 0.75), "b": Branch(-1, 0.25)}
    assert branch_shares([{"a": 0.0, "b": 0.0}])["a"].share == 0.5


def test_report_and_scan_show_the_same_shares(run, store, tmp_path, capsys):
    report = build_report(
        [run], store, select("made", store.listings()["made"], [run]), ReportOptions(shuffled=False)
    )
    show_report(report)
    assert report.metrics["made"]["auc"] == report.metrics["made"]["branches"]["spectrum"]["auc"] == 1
    assert "By branch" in report.page.read_text()
    assert "the frames branch's share is" in capsys.readouterr().out
    with (report.page.parent / "scores.csv").open() as file:
        [row] = (row for row in csv.DictReader(file) if row["path"] == "fake3")
    logit = float(row["spectrum_logit"]) + float(row["frames_logit"])
    assert 1 / (1 + np.exp(-logit)) == pytest.approx(float(row["score"]))

    bystander, forged = drifting_face(4, trembles=False), drifting_face(3, trembles=True)
    forged.track = 1
    [result] = scan(run, *files(tmp_path, {"a.mp4": Stream([bystander, forged])}), out=tmp_path)
    show_json([result])
    share = json.loads(capsys.readouterr().out)["branches"]["spectrum"]["share"]
    assert share == pytest.approx(float(row["spectrum_share"]))
    show_scans([result])
    assert f"spectrum {share:.0%} (towards fake)" in capsys.readouterr().out


def test_a_large_encoder_can_have_only_its_layer_norms_trained():
    changes = {
        "encoder": "vit_large_patch14_clip_224.openai",
        "encoder_training": "norms",
        "encoder_depth": 1.0,
    }
    with torch.device("meta"):
        encoder = Fused(configure("fused", Fused, "paper", TrainOptions(config=changes)).completed()).encoder
    norms = [it for it in encoder.modules() if isinstance(it, torch.nn.LayerNorm)]
    assert sum(it.numel() for it in encoder.parameters()) > 3e8
    assert {it for it in encoder.parameters() if it.requires_grad} == {
        p for it in norms for p in it.parameters()
    }


def test_an_encoder_in_transformers_format_trains_its_norms_and_is_kept_in_the_run(store, tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    shape = Dinov2Config(hidden_size=16, num_hidden_layers=4, num_attention_heads=2, image_size=56)
    source, folder = Dinov2Model(shape), tmp_path / "encoder"
    source.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_mean": [0.5, 0.5, 0.5], "image_std": [1, 1, 1]}'
    )
    config = SMALL | {"encoder": str(folder), "encoder_depth": 0.5, "encoder_training": "norms"}
    run = train(store, model="fused", size="tiny", out=tmp_path / "run", epochs=2, config=config)
    shutil.rmtree(folder)
    encoder, before = load_model(run).encoder, source.state_dict()
    changed = {key for key, it in encoder.network.state_dict().items() if not torch.equal(it, before[key])}
    assert changed == {
        f"encoder.layer.{i}.norm{j}.{p}" for i in (0, 1) for j in (1, 2) for p in ("weight", "bias")
    }
    assert encoder.mean.flatten().tolist() == [0.5] * 3
    assert np.isfinite(load_detector(run).clip_logits(store.clips(store.videos()[0]))).all()


def test_a_run_with_the_keys_of_transformers_4_gives_the_same_logits(store, tmp_path):
    from transformers import CLIPVisionConfig, CLIPVisionModel

    shape = CLIPVisionConfig(hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2)
    CLIPVisionModel(shape).save_pretrained(folder := tmp_path / "encoder")
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}')
    config = SMALL | {"encoder": str(folder), "encoder_depth": 1.0}
    run = train(store, model="fused", size="tiny", out=tmp_path / "run", epochs=1, config=config)
    clips = store.clips(store.videos()[0])
    expected = load_detector(run).clip_logits(clips)
    state = load_file(run.weights_path)
    save_weights(
        {re.sub(r"network\.(?!vision)", "network.vision_model.", k): it for k, it in state.items()}, run.path
    )
    assert load_detector(publish_run(run, run.videos)).clip_logits(clips) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["timm/test_resnet", "hf-hub:timm/test_vit.r160_in1k"])
def test_timm_encoders_go_by_their_hub_names_too(name):
    encoder = build_encoder(name, fetch_architecture(name), depth=0.6, side=64)
    count, rows, columns, channels = encoder(torch.rand(2, 3, 64, 64)).shape
    assert (count, rows, channels) == (2, columns, encoder.channels)


@pytest.mark.parametrize(
    ("name", "message"), [("no such name", "check the name"), ("resnet18.nonsense", "Invalid pretrained tag")]
)
def test_an_unknown_encoder_is_named_before_anything_is_written(name, message, store, tmp_path):
    with pytest.raises(DfpipeError, match=message):
        train(store, out=tmp_path / "run", config={"encoder": name}, **OPTIONS)
    assert not (tmp_path / "run").exists()
