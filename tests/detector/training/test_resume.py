"""Training that is stopped, killed, or shared among processes."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from training_data import PWTF, SPECTRAL, synthetic_store

from dfpipe import train
from dfpipe.detector.inference import load_detector
from dfpipe.detector.metrics import to_probabilities
from dfpipe.detector.runs import open_run
from dfpipe.detector.training import loop
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.step import TrainStep
from dfpipe.errors import DfpipeError

TWO_STAGES = {"model": "pwtf", "size": "tiny", "resume": True, "config": PWTF | {"checkpoint_minutes": 0}}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return synthetic_store(tmp_path_factory.mktemp("small") / "store.zarr", {"train": 4, "val": 1})


@pytest.fixture(scope="module")
def uninterrupted(store, tmp_path_factory):
    return train(store, out=tmp_path_factory.mktemp("runs") / "whole", **TWO_STAGES)


def losses(run):
    return [json.loads(line)["loss"] for line in (run.path / "log.jsonl").read_text().splitlines()]


def test_a_killed_run_resumes_to_the_same_weights(store, uninterrupted, tmp_path):
    script = f"""
import os, signal, torch
from pathlib import Path
from dfpipe import train

torch.set_num_threads({torch.get_num_threads()})
sync = os.fsync

def die_while_saving(file):
    written = Path(os.readlink(f"/proc/self/fd/{{file}}"))
    if "stages" not in written.parts and written.read_bytes().startswith(b"PK"):
        if torch.load(written)["state"]["step"] == 4:
            os.truncate(file, 1000)
            os.kill(os.getpid(), signal.SIGKILL)
    sync(file)

os.fsync = die_while_saving
train({str(store.path)!r}, out={str(tmp_path)!r}, **{TWO_STAGES!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    with pytest.raises(DfpipeError, match="not finished"):
        open_run(tmp_path)
    with pytest.raises(DfpipeError, match="is an unfinished run"):
        train(store, out=tmp_path, **TWO_STAGES | {"resume": False})
    first_stage = open_run(tmp_path / "stages" / "ftcn")
    resumed = train(store, out=tmp_path, **TWO_STAGES)
    assert (resumed.weights_sha256, losses(resumed)) == (uninterrupted.weights_sha256, losses(uninterrupted))
    assert open_run(tmp_path / "stages" / "ftcn") == first_stage
    assert not list(tmp_path.rglob("checkpoint*"))


def test_sigterm_saves_in_either_stage_and_no_step_is_repeated(store, uninterrupted, tmp_path, monkeypatch):
    options, handler = TWO_STAGES | {"config": PWTF, "out": tmp_path}, signal.getsignal(signal.SIGTERM)
    step, validate, steps, validations = TrainStep.step, loop.validate, [], []

    def counted_step(*arguments, **keywords):
        steps.append(None)
        if len(steps) in (1, 3):
            signal.raise_signal(signal.SIGTERM)
        return step(*arguments, **keywords)

    def counted_validation(*arguments, **keywords):
        validations.append(None)
        if len(validations) == 2:
            signal.raise_signal(signal.SIGTERM)
        return validate(*arguments, **keywords)

    monkeypatch.setattr(TrainStep, "step", counted_step)
    monkeypatch.setattr(loop, "validate", counted_validation)
    for place in ("step 1 of 2", "step 1 of 4", "step 4 of 4"):
        with pytest.raises(DfpipeError, match=f"stopped after {place}.*--resume"):
            train(store, **options)
    assert train(store, **options).weights_sha256 == uninterrupted.weights_sha256
    assert len(steps) == 6
    assert signal.getsignal(signal.SIGTERM) == handler


def test_a_checkpoint_that_torchrun_might_cut_off_is_warned_of(monkeypatch, capsys):
    context = DistributedContext(torch.device("cpu"))
    context.warn_if_slow_to_stop(20)
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "run")
    context.warn_if_slow_to_stop(5)
    assert not capsys.readouterr().err
    context.warn_if_slow_to_stop(20)
    assert "--shutdown-timeout" in capsys.readouterr().err
    monkeypatch.setenv("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "300")
    context.warn_if_slow_to_stop(20)
    assert not capsys.readouterr().err


def test_two_processes_take_the_steps_of_one_and_end_when_either_fails(store, tmp_path):
    """Each process has the clips of one of the lone process's passes, so BatchNorm sees the same."""
    config = SPECTRAL | {"batch_size": 4, "micro_batch": 2}
    script = f"""
import os
from dfpipe import train
from dfpipe.detector.training.step import TrainStep

run = train({str(store.path)!r}, model="spectral", size="tiny", config={config!r}, device="cpu", out="two")
open("rank" + os.environ["RANK"], "w").write(run.weights_sha256)
train({str(store.path)!r}, device="cpu", out="stages", **{TWO_STAGES!r})

if os.environ["RANK"] == "1":
    TrainStep.step = lambda *_, **__: 1 / 0
train({str(store.path)!r}, model="spectral", size="tiny", config={config!r}, device="cpu", out="failing")
"""
    (tmp_path / "script.py").write_text(script)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    result = subprocess.run(
        [*torchrun, *rendezvous, "script.py"],
        cwd=tmp_path,
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=180,
    )
    # The last run ends, though its first process was waiting for the gradients of the one that failed.
    assert result.returncode and "ZeroDivisionError" in result.stderr, result.stderr

    two = open_run(tmp_path / "two")
    one = train(store, model="spectral", size="tiny", config=config, device="cpu", out=tmp_path / "one")
    assert {(tmp_path / f"rank{rank}").read_text() for rank in (0, 1)} == {two.weights_sha256}
    assert losses(two) == pytest.approx(losses(one), abs=1e-3)
    for run in (two, open_run(tmp_path / "stages")):
        detector, videos = load_detector(run), [video for video in store.videos() if video.split == "val"]
        scores = {video.id: to_probabilities(detector.clip_logits(store.clips(video)))[0] for video in videos}
        assert {it.id: it.score for it in run.videos if it.score is not None} == pytest.approx(
            scores, abs=1e-5
        )
