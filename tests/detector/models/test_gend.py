"""GenD's network, its download and its recipe. The authors' real file is not used."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from ready import address_of, small_gend
from safetensors.torch import load, save_file

import dfpipe
from dfpipe.detector.hub import fetch_checked
from dfpipe.detector.models.gend import AUTHORS_FILE
from dfpipe.detector.models.gend.model import Gend
from dfpipe.detector.runs import open_run
from dfpipe.detector.threshold import load_calibration

MEAN, STD = np.array([0.48145466, 0.4578275, 0.40821073]), np.array([0.26862954, 0.26130258, 0.27577711])


def test_a_file_of_the_published_shape_gives_the_logits_of_the_authors_code(shared, tmp_path, monkeypatch):
    file = tmp_path / "model.safetensors"
    subprocess.run([sys.executable, shared / "tools/seeded_gend.py", "0", file], check=True)
    assert file.stat().st_size == AUTHORS_FILE.num_bytes
    run = dfpipe.import_weights(file, out=tmp_path / "run")
    file.unlink()
    monkeypatch.syspath_prepend(shared / "tools")
    from seeded_gend import pictures

    logits = dfpipe.load_detector(run, device="cpu").still_logits(pictures(0))
    run.weights_path.unlink()
    expected = json.loads((shared / "reference/gend_outputs.json").read_text())["logits"]["0"]
    assert logits == pytest.approx(expected, abs=1e-3)
    assert (run.seen_splits, load_calibration(run)) == (open_run("gend").seen_splits, None)


def test_it_is_fetched_once_and_gives_the_logits_of_transformers(ready, hub, capsys):
    images = np.random.default_rng(0).integers(0, 256, (3, 28, 28, 3), np.uint8)
    logits = dfpipe.load_detector("gend", device="cpu").still_logits(images)
    with torch.no_grad():
        expected = small_gend()[1](torch.tensor((images / 255 - MEAN) / STD).float().movedim(3, 1))
    assert logits == pytest.approx(expected[:, 0].numpy(), abs=1e-5)
    said = capsys.readouterr().err
    assert "1.2 GB" in said and "MIT" in said
    assert {path for _, path in hub.requests} == {address_of(AUTHORS_FILE)}
    hub.requests.clear()
    dfpipe.load_detector("gend")
    assert not hub.requests and not capsys.readouterr().err


def test_a_download_that_is_cut_off_or_wrong_is_never_used(ready, hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's attempts
    whole = hub.files[address_of(AUTHORS_FILE)]
    hub.cut_off = 1000
    with pytest.raises(dfpipe.DfpipeError, match="cannot be fetched"):
        fetch_checked(AUTHORS_FILE)
    hub.cut_off, hub.files[address_of(AUTHORS_FILE)] = None, whole[:-1] + b"?"
    with pytest.raises(dfpipe.DfpipeError, match="wrong SHA-256"):
        fetch_checked(AUTHORS_FILE)
    hub.files[address_of(AUTHORS_FILE)] = whole
    path = fetch_checked(AUTHORS_FILE)
    assert path.read_bytes() == whole
    path.write_bytes(whole[:-1] + b"?")
    with pytest.raises(dfpipe.DfpipeError, match="wrong SHA-256"):
        fetch_checked(AUTHORS_FILE)


def test_offline_nothing_is_asked_of_the_network(ready, hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(dfpipe.DfpipeError, match=r"HF_HUB_OFFLINE is set.*hf download yermandy"):
        dfpipe.load_detector("gend")
    assert not hub.requests


def test_a_file_of_another_shape_is_not_imported(tmp_path):
    save_file(load(small_gend()[0]), tmp_path / "model.safetensors")
    with pytest.raises(dfpipe.DfpipeError, match="does not fit gend"):
        dfpipe.import_weights(tmp_path / "model.safetensors", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_recipe_has_the_papers_terms_and_trains_only_norms_and_head():
    torch.manual_seed(0)
    model, labels = Gend(Gend.preset("tiny")), torch.tensor([0.0, 0, 1])
    stills = torch.randint(256, (3, 56, 56, 3), dtype=torch.uint8)
    terms, (a, b, c) = model.losses({"stills": stills, "label": labels}, 0), model.features(stills)
    squares = torch.stack([a - b, a - c, b - c]).square().sum(1)
    torch.testing.assert_close(terms["alignment"], 0.1 * squares[0])
    torch.testing.assert_close(terms["uniformity"], 0.5 * (-2 * squares).exp().mean().log())
    assert all(
        ("norm" in name or "head" in name) == it.requires_grad for name, it in model.named_parameters()
    )
