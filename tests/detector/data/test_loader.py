"""The loader's worker processes."""

import multiprocessing
import os
import shutil
import signal
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from threadpoolctl import threadpool_limits
from training_data import session_store

from dfpipe.detector.data import loader
from dfpipe.detector.data.sampler import BatchSampler, Sample
from dfpipe.detector.data.selection import select_videos
from dfpipe.detector.models.base import Config
from dfpipe.errors import DfpipeError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked, which needs Linux")


@pytest.fixture
def load(tmp_path_factory):
    store, config = session_store(tmp_path_factory), Config(batch_size=1, self_blend=0.5, degrade=0.3)
    batches = BatchSampler(select_videos(store).train, config, seed=0).epoch(0)[:7]
    assert any(it.blend for [it] in batches) and any(it.degrade for [it] in batches)
    return lambda workers: loader.load_batches(
        store, batches, ["frames", "stills"], device=torch.device("cpu"), workers=workers
    )


def test_workers_give_the_same_batches_and_outlive_the_signals_that_ask_for_a_checkpoint(load):
    others, batches = set(multiprocessing.active_children()), load(2)
    with threadpool_limits(2):  # as users have it: OpenBLAS then starts threads in each worker
        read = [next(batches), next(batches)]  # one from each worker, so both have started
    workers = set(multiprocessing.active_children()) - others
    # From a third process, as from torchrun or a terminal. A worker does obey the process that started it.
    sender = multiprocessing.get_context("fork").Process(
        target=lambda: [os.kill(it.pid, sent) for it in workers for sent in (signal.SIGTERM, signal.SIGINT)]
    )
    sender.start()
    sender.join()
    torch.testing.assert_close([*read, *batches], list(load(0)), rtol=0, atol=0)
    assert sender.exitcode == 0 and [it.exitcode for it in workers] == [0, 0]


def test_a_mirrored_sample_has_each_of_its_arrays_mirrored(tmp_path_factory, monkeypatch):
    store, widths = session_store(tmp_path_factory), {"frames": 2, "spectrum": 2, "mask": 2, "stills": 1}
    fake = next(video for video in store.videos() if video.label == "fake")
    [clip], mask = store.clips(fake), torch.rand(32, 14, 14).half().numpy()
    monkeypatch.setattr(
        type(store), "main_clips", lambda *_: [replace(clip, arrays={**clip.arrays, "mask": mask})]
    )
    batch = loader.read_batch(store, [Sample(fake, 0, flip) for flip in (False, True)], list(widths))
    for name, axis in widths.items():
        plain, mirrored = batch[name]
        assert torch.equal(mirrored, plain.flip(axis)) and not torch.equal(mirrored, plain)


def test_a_workers_refusal_reaches_the_user_in_its_own_words(load, monkeypatch):
    def refuse(*_):
        raise DfpipeError("The clip is damaged: extract it again.")

    monkeypatch.setattr(loader, "read_batch", refuse)
    with pytest.raises(DfpipeError, match=r"^The clip is damaged: extract it again\.$"):
        next(load(1))


@pytest.mark.parametrize(("megabytes", "workers"), [(64, 0), (1024, 9)])
def test_there_are_no_more_workers_than_the_shared_memory_has_room_for(megabytes, workers, monkeypatch):
    """Eight clips with their spectra take 51 MB. Each worker holds two batches, and so does the model."""
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=megabytes << 20))
    assert loader.workers_with_room(["frames", "spectrum"], 8) == workers
