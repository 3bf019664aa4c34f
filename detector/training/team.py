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

from detector.inference import choose_device
from pipeline.console import say
from pipeline.errors import DfpipeError
from pipeline.settings import Device

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes and speaks."""
        return self.rank == 0

    @property
    def loader_threads(self) -> int:
        if self.device.type == "cpu":  # the model needs the cores, and is far slower than one reader
            return 1
        return max(2, min(8, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))

    def say(self, text: str) -> None:
        if self.leads:
            say(text)

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, in every process."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def total(self, *values: float) -> list[float]:
        """The sums over the processes."""
        sums = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            distributed.all_reduce(sums)
        return sums.tolist()

    def by_leader(self, work: Callable[[], Value]) -> Value:
        """The others wait for the leader to do `work`, and get its result or its refusal."""
        outcome: Any = None
        if self.leads:
            try:
                outcome = work()
            except DfpipeError as error:
                outcome = error
        if isinstance(outcome := self.gather(outcome)[0], DfpipeError):
            raise outcome
        return outcome

    def share(self, tensors: Iterable[torch.Tensor]) -> None:
        """Give every process the leader's values."""
        if self.size > 1:
            for tensor in tensors:
                distributed.broadcast(tensor, 0)

    def sum_gradients(self, parameters: Sequence[torch.nn.Parameter]) -> None:
        """A parameter that no process has used, as in a warm-up, stays without a gradient."""
        if self.size > 1:
            users = self.total(*(parameter.grad is not None for parameter in parameters))
            sums = []
            for parameter in compress(parameters, users):
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                sums.append(distributed.all_reduce(parameter.grad, async_op=True))
            for pending in sums:
                pending.wait()


def join_team(device: Device) -> Team:
    chosen = choose_device(device)
    if not distributed.is_torchelastic_launched() or int(os.environ["WORLD_SIZE"]) == 1:
        return Team(chosen)
    if chosen.type == "cuda":
        chosen = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(chosen)
    if (
        not distributed.is_initialized()
    ):  # once a process: a second group would read the first one's addresses
        backend = "cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(hours=1))
        atexit.register(distributed.destroy_process_group)
    return Team(chosen, distributed.get_rank(), distributed.get_world_size())
