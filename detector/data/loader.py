"""Reading training batches ahead of the model, with torch's DataLoader and its worker processes."""

import math
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dfpipe.detector.data.batches import on_device, read_batch
from dfpipe.detector.data.sampler import Sample
from dfpipe.detector.models.base import Batch
from dfpipe.errors import DfpipeError
from dfpipe.pipeline.store.arrays import ARRAYS
from dfpipe.pipeline.store.reader import Store

_MOST_WORKERS = 12  # for each process that trains, unless the user asks for more
_BATCHES_AHEAD = 2  # for each worker


def load_batches(
    store: Store,
    batches: Iterable[Sequence[Sample]],
    inputs: Sequence[str],
    *,
    device: torch.device,
    workers: int,
) -> Generator[Batch]:
    """The batches on the device, in order. A sample holds its own seed, so no pixel depends on `workers`."""
    loader = DataLoader(
        _Batches(store, inputs),
        batch_size=None,
        sampler=batches,
        num_workers=workers,
        prefetch_factor=_BATCHES_AHEAD if workers else None,
        pin_memory=device.type == "cuda",
        # Any other way to start a worker runs the user's script again, or cannot find a notebook's classes.
        multiprocessing_context="fork" if workers else None,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # or it would take a draw from the step that happens to start it
    )
    for batch in loader:
        if isinstance(batch, DfpipeError):
            raise batch
        yield on_device(batch, device)


def spare_cores(device: torch.device) -> int:
    """How many workers this process can start without taking a core from any model on this machine."""
    if not can_have_workers():
        return 0
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if device.type == "cpu":  # one worker reads faster than a CPU trains
        return int(cores > torch.get_num_threads())
    return max(1, min(cores - 1, _MOST_WORKERS))


def can_have_workers() -> bool:
    """Forking is unsafe on macOS, and Python forbids it in a daemon, such as a worker of a Pool."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def workers_with_room(inputs: Sequence[str], batch_size: int) -> int:
    """For how many workers' batches the shared memory has room. Docker gives only 64 MB by default."""
    sample = sum(math.prod(ARRAYS[name].shape) * np.dtype(ARRAYS[name].dtype).itemsize for name in inputs)
    free = shutil.disk_usage("/dev/shm").free if os.access("/dev/shm", os.W_OK) else 0
    batches = free // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) // (sample * batch_size)
    return max(0, batches - 2) // _BATCHES_AHEAD  # the model holds up to two more


@dataclass
class _Batches(Dataset[dict[str, Tensor] | DfpipeError]):
    store: Store
    inputs: Sequence[str]

    def __getitem__(self, samples: Sequence[Sample]) -> dict[str, Tensor] | DfpipeError:
        try:
            return read_batch(self.store, samples, self.inputs)
        except DfpipeError as error:  # raised here, it would reach the user with a traceback in its message
            return error


def _start_worker(_: int) -> None:
    # Ctrl-C, torchrun and SLURM signal every process. A worker that died of it would cost the checkpoint.
    # This comes first, since only later threads inherit it, and limiting OpenBLAS starts that library's.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    cv2.setNumThreads(0)  # 1 would wait for threads that only the parent has
    threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Ends the worker when the process that trains tells it to, or has died."""
    parent = multiprocessing.parent_process()
    while parent and os.getppid() == parent.pid:
        if (received := signal.sigtimedwait({signal.SIGTERM}, 0.1)) and received.si_pid == parent.pid:
            break
    os._exit(0)
