"""Fitting batches to a GPU's memory. A model that runs out above some size stands in for the GPU."""

import json
import signal

import numpy as np
import pytest
import torch
from training_data import session_store

from dfpipe import train
from dfpipe.detector import inference
from dfpipe.detector.inference import Predictor
from dfpipe.detector.models.base import Config, Model
from dfpipe.detector.training import loop
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.step import TrainStep
from dfpipe.errors import DfpipeError

CPU = torch.device("cpu")


class Hungry(Model):
    inputs = ("spectrum",)
    room, sizes = 0, None

    def __init__(self, config):
        super().__init__(config)
        self.norm, self.head = torch.nn.BatchNorm1d(16), torch.nn.Linear(16, 1)

    def forward(self, batch):
        if len(batch["spectrum"]) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        self.sizes.append(len(batch["spectrum"]))
        return self.head(self.norm(batch["spectrum"][:, :, 0]).mean(2))


@pytest.fixture(autouse=True)
def gpu_with_memory(monkeypatch):
    monkeypatch.setattr(Hungry, "room", 0)
    monkeypatch.setattr(Hungry, "sizes", [])
    for module in (loop, inference):
        monkeypatch.setattr(module, "gpu_memory", lambda _: 1000)


@pytest.mark.parametrize(("room", "expected"), [(99, 6), (5, 3), (0, 1)])
def test_training_takes_the_fewest_passes_that_fit_and_the_trial_leaves_no_trace(room, expected):
    Hungry.room, stepper = room, TrainStep(Hungry(Config(batch_size=6)), DistributedContext(CPU))
    sample = {"spectrum": torch.rand(1, 16, 2, 2), "label": torch.ones(1)}
    stepper.fit_micro_batch(sample, spare_bytes=0, at_most=6)
    assert stepper.micro_batch == expected
    assert stepper.model.norm.num_batches_tracked == 0 and stepper.model.head.weight.grad is None


def test_a_run_resumed_on_a_larger_gpu_keeps_its_size_of_pass(tmp_path_factory, tmp_path, monkeypatch):
    config, step = {"batch_size": 8, "epochs": 1, "loader_workers": 0}, TrainStep.step
    options = {"model": Hungry, "config": config, "device": "cpu", "out": tmp_path, "resume": True}
    store, Hungry.room = session_store(tmp_path_factory), 5

    def stopped_step(*arguments, **keywords):
        signal.raise_signal(signal.SIGTERM)
        return step(*arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(DfpipeError, match="stopped after step 1 of 2"):
        patch.setattr(TrainStep, "step", stopped_step)
        train(store, **options)
    Hungry.room = 99
    train(store, **options)
    assert json.loads((tmp_path / "log.jsonl").read_text())["micro_batch"] == 4


def test_a_size_of_pass_that_the_user_chose_too_large_is_named(tmp_path_factory, tmp_path):
    store, config = session_store(tmp_path_factory), {"batch_size": 4, "micro_batch": 4, "loader_workers": 0}
    Hungry.room = 3
    with pytest.raises(DfpipeError, match="ran out of memory with micro_batch = 4"):
        train(store, model=Hungry, config=config, device="cpu", out=tmp_path)


@pytest.mark.parametrize(("room", "sizes"), [(99, [8, 3]), (3, [2, 2, 2, 2, 2, 1])])
def test_scoring_takes_batches_and_halves_those_that_do_not_fit(room, sizes):
    spectra, model = torch.rand(11, 16, 2, 2), Hungry(Config()).eval()
    Hungry.room = room
    predictions = Predictor(model, CPU).predict([{"spectrum": it} for it in spectra.numpy()], ["spectrum"])
    logits = [it["logit"] for it in predictions]
    assert Hungry.sizes == sizes
    Hungry.room = 99
    np.testing.assert_allclose(logits, model.logits({"spectrum": spectra}).detach(), atol=1e-6)


def test_a_gpu_with_no_room_for_one_clip_is_an_error_that_says_what_to_do():
    predictor = Predictor(Hungry(Config()).eval(), CPU)
    with pytest.raises(DfpipeError, match=r"too little free memory.*--device cpu"):
        list(predictor.predict([{"spectrum": np.ones((16, 2, 2), np.float32)}] * 3, ["spectrum"]))
