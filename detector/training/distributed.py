"""The processes that train one run: this one alone, or those that `torchrun` started."""

import atexit
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import compress
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

from dfpipe.detector.inference import choose_device
from dfpipe.errors import DfpipeError
from dfpipe.records import Device
from dfpipe.terminal import say

Value = TypeVar("Value")


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process writes and speaks."""
        return self.rank == 0

    @property
    def loader_threads(self) -> int:
        if self.device.type == "cpu":  # the model needs the cores, and is far slower than one reader
            return 1
        return max(2, min(8, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))

    def say(self, text: str) -> None:
        if self.is_main:
            say(text)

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
                distributed.broadcast(tensor, 0)

    def sum_gradients(self, parameters: Sequence[torch.nn.Parameter]) -> None:
        """A parameter that no process has used, as in a warm-up, stays without a gradient."""
        if self.world_size > 1:
            users = self.all_reduce(*(parameter.grad is not None for parameter in parameters))
            sums = []
            for parameter in compress(parameters, users):
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                sums.append(distributed.all_reduce(parameter.grad, async_op=True))
            for pending in sums:
                pending.wait()


def init_distributed(device: Device) -> DistributedContext:
    chosen = choose_device(device)
    if not distributed.is_torchelastic_launched() or int(os.environ["WORLD_SIZE"]) == 1:
        return DistributedContext(chosen)
    if chosen.type == "cuda":
        chosen = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(chosen)
    if (
        not distributed.is_initialized()
    ):  # once a process: a second group would read the first one's addresses
        backend = "cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(hours=1))
        atexit.register(distributed.destroy_process_group)
    return DistributedContext(chosen, distributed.get_rank(), distributed.get_world_size())
