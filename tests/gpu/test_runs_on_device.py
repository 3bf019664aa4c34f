"""Whole runs on the device that `make test-gpu` names, through the loader, validation and checkpoints."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from training_data import PWTF, session_store

from dfpipe import load_detector, train
from dfpipe.detector.metrics import to_probabilities
from dfpipe.detector.runs import open_run
from dfpipe.detector.training.step import TrainStep
from dfpipe.errors import DfpipeError

# With no `micro_batch`, it is fitted to the GPU's memory.
CONFIG = PWTF | {"micro_batch": None, "deterministic": True, "loader_workers": 2}


@pytest.fixture(scope="module")
def store(named_device, tmp_path_factory):
    return session_store(tmp_path_factory)


@pytest.fixture(scope="module")
def options(named_device):
    return {"model": "pwtf", "size": "tiny", "config": CONFIG, "device": named_device.type, "resume": True}


@pytest.fixture(scope="module")
def run(store, options, tmp_path_factory):
    return train(store, out=tmp_path_factory.mktemp("runs") / "whole", **options)


def check_validation_scores(run, store):
    """Those that training has recorded must be the ones that the CPU gives with the run's weights."""
    detector = load_detector(run, device="cpu")
    videos = [video for video in store.videos() if video.split == "val"]
    scores = {video.id: to_probabilities(detector.clip_logits(store.clips(video)))[0] for video in videos}
    assert {it.id: it.score for it in run.videos if it.score is not None} == pytest.approx(scores, abs=1e-4)


def test_a_run_scores_on_the_device_as_on_the_cpu(run, store, named_device):
    check_validation_scores(run, store)
    clips = [store.clips(video)[0] for video in store.videos()][:11]
    there, here = (load_detector(run, device=name).clip_logits(clips) for name in (named_device.type, "cpu"))
    np.testing.assert_allclose(there, here, atol=1e-4)


def test_a_deterministic_run_resumes_to_the_same_weights(run, store, options, tmp_path, monkeypatch):
    step, steps = TrainStep.step, []

    def counted_step(*arguments, **keywords):
        steps.append(None)
        if len(steps) in (2, 7):
            signal.raise_signal(signal.SIGTERM)
        return step(*arguments, **keywords)

    monkeypatch.setattr(TrainStep, "step", counted_step)
    for place in ("step 2 of 4", "step 3 of 8"):
        with pytest.raises(DfpipeError, match=f"stopped after {place}"):
            train(store, out=tmp_path, **options)
    assert train(store, out=tmp_path, **options).weights_sha256 == run.weights_sha256


def test_two_devices_share_a_run(store, options, named_device, tmp_path, monkeypatch):
    if named_device.type == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    script = tmp_path / "script.py"
    script.write_text(f"import dfpipe\ndfpipe.train({str(store.path)!r}, out='run', **{options!r})")
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo" if sys.platform == "linux" else "lo0")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    subprocess.run([*torchrun, *rendezvous, script], cwd=tmp_path, check=True, timeout=240)
    check_validation_scores(open_run(tmp_path / "run"), store)
