"""torch's process-wide switches for a GPU's arithmetic. Each is put back as the caller had it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Computes in fp32. By default cuDNN rounds to TF32, which has ten bits and would shift PwTF's parts."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        # Not `cudnn.flags`, which raises once anyone has set `fp32_precision`. The first scope covers the
        # others unless the caller has set them, and setting one would cut it off from the first for good.
        for scope in (backends.cudnn, backends.cudnn.conv, backends.cuda.matmul):
            if scope.fp32_precision != "ieee":
                _set(stack, scope, "fp32_precision", "ieee")
        stack.enter_context(without_autocast(device))
        yield


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Leaves mixed precision, for layers that 16 bits are too coarse for."""
    known = torch.amp.is_autocast_available(device.type)  # the meta device has none, and would raise
    return torch.autocast(device.type, enabled=False) if known else nullcontext()


@contextmanager
def deterministic() -> Iterator[None]:
    """Makes torch add up in a fixed order, and raise an error for an operation that cannot."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # older releases of torch insist on it
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    with ExitStack() as stack:
        stack.callback(torch.use_deterministic_algorithms, enabled, warn_only=warn_only)
        torch.use_deterministic_algorithms(True)  # if it only warns, attention keeps its faster kernels
        _set(stack, torch.backends.cudnn, "benchmark", False)  # it would choose kernels by their timings
        yield


def _set(stack: ExitStack, owner: object, name: str, value: object) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
