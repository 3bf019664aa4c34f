"""Which kernel computes a worker's spectra, and how workers share a GPU."""

import ctypes.util
import getpass
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from dfpipe.errors import DfpipeError
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.records import Clip, Device, Residual, Still

# Each process on a GPU holds a CUDA context and a batch. Further workers use the CPU kernel.
WORKERS_PER_GPU = 4
BATCH_CLIPS = 4
_held_slots: list[BaseFileLock] = []


def with_spectra(items: Iterable[Clip | Still], residual: Residual, device: Device) -> Iterator[Clip | Still]:
    """The items in their order, with a spectrum added to each clip."""
    gpu = claim_gpu_slot(device)
    for batch in _batches(items, BATCH_CLIPS if gpu else 1):
        clips = [item for item in batch if isinstance(item, Clip)]
        spectra = _on_gpu([clip.frames for clip in clips], residual, gpu) if gpu and clips else None
        for place, clip in enumerate(clips):
            values = spectrum(clip.frames, residual=residual) if spectra is None else spectra[place]
            clip.arrays = {**clip.arrays, "spectrum": values}
        yield from batch


def _batches(items: Iterable[Clip | Still], num_clips: int) -> Iterator[list[Clip | Still]]:
    """Stills wait only behind a clip, and never many of them."""
    batch: list[Clip | Still] = []
    for item in items:
        batch.append(item)
        if sum(isinstance(it, Clip) for it in batch) in (0, num_clips) or len(batch) > 8 * num_clips:
            yield batch
            batch = []
    yield batch


@cache
def count_gpus(device: Device) -> int:
    """Imports torch only where there is a driver for it to find."""
    found = 0
    if device != "cpu" and (ctypes.util.find_library("cuda") or ctypes.util.find_library("nvcuda")):
        import torch

        found = torch.cuda.device_count()
    if device == "cuda" and not found:
        raise DfpipeError(
            "--device cuda needs a GPU that torch can use, and there is none: use --device cpu."
        )
    return found


@cache
def claim_gpu_slot(device: Device) -> str | None:
    """A torch device, this process's until it ends. Slots are counted for the whole host."""
    gpus = count_gpus(device)
    for slot in range(gpus * WORKERS_PER_GPU):
        lock = FileLock(Path(tempfile.gettempdir(), f"dfpipe-gpu-{getpass.getuser()}-{slot}.lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        _held_slots.append(lock)
        return f"cuda:{slot % gpus}"
    return None


def _on_gpu(clips: list[np.ndarray], residual: Residual, gpu: str) -> np.ndarray | None:
    """None where another program has filled the GPU."""
    import torch

    from dfpipe.pipeline.spectrum.gpu import spectrum_torch

    try:
        return spectrum_torch(torch.from_numpy(np.stack(clips)).to(gpu), residual=residual).cpu().numpy()
    except RuntimeError as error:
        if "out of memory" not in str(error):  # a context that does not fit is no OutOfMemoryError
            raise
        return None
