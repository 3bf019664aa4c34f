"""The processes that train one run: this one alone, or those that `torchrun` started."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

from dfpipe.devices import choose_device
from dfpipe.errors import DfpipeError
from dfpipe.records import Device
from dfpipe.terminal import say

Value = TypeVar("Value")
_TIMEOUT = timedelta(hours=1)  # for the slowest process, as when it downloads weights
_SHUTDOWN_SECONDS = 30  # that torchrun waits by default between SIGTERM and SIGKILL


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    gradient_group: Any = None  # NCCL's, between GPUs; all else goes through the default group, on the CPU

    @property
    def is_main(self) -> bool:
        """Only the main process writes and speaks."""
        return self.rank == 0

    def say(self, text: str) -> None:
        if self.is_main:
            say(text)

    def warn_if_slow_to_stop(self, seconds: float) -> None:
        """`seconds` is how long it took to finish a step and save a checkpoint."""
        allowed = int(os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", _SHUTDOWN_SECONDS))
        if distributed.is_torchelastic_launched() and seconds > allowed / 2:
            self.say(
                f"A step and a checkpoint take {seconds:.0f} s here, and torchrun kills its processes "
                f"{allowed} s after a SIGTERM unless its --shutdown-timeout gives them longer. If that "
                "cuts a "
                "checkpoint off, --resume goes on from the one before."
            )

    def all_gather(self, value: Value) -> list[Value]:
        """Every process's value, in every process."""
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def all_reduce(self, *values: float) -> list[float]:
        """The sums over the processes."""
        sums = torch.tensor(values, dtype=torch.float64)
        if self.world_size > 1:
            distributed.all_reduce(sums)
        return sums.tolist()

    def on_main(self, work: Callable[[], Value]) -> Value:
        """The others wait for the main process to do `work`, and get its result or its refusal."""
        outcome: Any = None
        if self.is_main:
            try:
                outcome = work()
            except DfpipeError as error:
                outcome = error
        if isinstance(outcome := self.all_gather(outcome)[0], DfpipeError):
            raise outcome
        return outcome

    def broadcast(self, tensors: Iterable[torch.Tensor]) -> None:
        """Give every process the main process's values."""
        if self.world_size > 1:
            for tensor in tensors:
                distributed.broadcast(tensor, 0, self.gradient_group)


@contextmanager
def join_processes(device: Device) -> Iterator[DistributedContext]:
    if not distributed.is_torchelastic_launched() or int(os.environ["WORLD_SIZE"]) == 1:
        yield DistributedContext(torch.device(choose_device(device)))
        return
    chosen = torch.device(choose_device(device, int(os.environ["LOCAL_RANK"])))
    if not distributed.is_initialized():  # only once: a second group would read the first one's addresses
        distributed.init_process_group("gloo", timeout=_TIMEOUT)
    context = DistributedContext(chosen, distributed.get_rank(), distributed.get_world_size())
    if len(set(context.all_gather(chosen.type))) > 1:
        raise DfpipeError(
            "Only some of the processes have a GPU: start one for each GPU, or use --device cpu."
        )
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
        context = replace(context, gradient_group=_gpu_group())
    # Closing a group waits for the other processes. They would be waiting for one that has failed, so that
    # one just exits, and torchrun then ends them.
    atexit.unregister(distributed.destroy_process_group)
    yield context
    atexit.register(distributed.destroy_process_group)


@cache
def _gpu_group() -> Any:
    return distributed.new_group(backend="nccl", timeout=_TIMEOUT)
