"""Whether there is a GPU that works. Every command asks here, and torch loads only where there may be one."""

import ctypes
import sys
import warnings
from functools import cache
from typing import TYPE_CHECKING, get_args

from dfpipe.errors import DfpipeError
from dfpipe.records import Device
from dfpipe.terminal import say

if TYPE_CHECKING:
    import torch

# cuDNN, cuBLAS and a new context raise no OutOfMemoryError, so only the words tell.
_OUT_OF_MEMORY = ("out of memory", "ALLOC_FAILED")


@cache
def choose_device(device: Device, gpu: int | None = None) -> str:
    """The name of the torch device to work on: "cpu", or a GPU on which a small operation has succeeded.

    `gpu` is the number of the GPU to try, in place of torch's current one. Where a machine has a GPU that
    does not work, "auto" says why, once, and "cuda" raises a DfpipeError.
    """
    if device not in get_args(Device):
        raise DfpipeError(f"There is no device {device!r}: choose from auto, cpu, cuda.")
    if device == "cpu" or (device == "auto" and not _may_have_gpu()):
        return "cpu"
    name = "cuda" if gpu is None else f"cuda:{gpu}"
    if not (problem := _try_operation(name)):
        return name
    remedy = "install a driver and a build of PyTorch that suit the GPU"
    if device == "cuda":
        raise DfpipeError(f"PyTorch cannot use a CUDA GPU here ({problem}): use --device cpu, or {remedy}.")
    say(f"Using the CPU, since PyTorch cannot use a GPU here ({problem}). To use one, {remedy}.")
    return "cpu"


def gpu_memory(device: "torch.device") -> int:
    """All of the GPU's memory in bytes, or 0 for the CPU."""
    import torch

    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0


def is_out_of_memory(error: RuntimeError) -> bool:
    return any(words in str(error) for words in _OUT_OF_MEMORY)


def _may_have_gpu() -> bool:
    if "torch" in sys.modules:
        import torch

        if torch.cuda.device_count():  # this also finds AMD's, whose driver has another name
            return True
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _try_operation(name: str) -> str | None:
    """Returns what went wrong. torch counts a GPU even if the driver is too old or it has no code for it."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):  # they would repeat the error, at length
            torch.ones(1, device=name).add(1).item()
    except (AssertionError, RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0] or type(error).__name__
    return None
