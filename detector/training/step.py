"""One optimiser step: mixed precision, accumulation over passes, and the sum over processes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detector.models.base import Batch, Model
from detector.training.team import Team

Item = TypeVar("Item")


class _Objective(nn.Module):
    """DistributedDataParallel follows only `forward`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        return self.model.losses(batch, epoch)


class Stepper:
    def __init__(self, model: Model, team: Team) -> None:
        self.model, self._team = model.to(team.device).train(), team
        self.optimizer = model.optimizer()
        self._rates = [group["lr"] for group in self.optimizer.param_groups]
        self._mixed = team.device.type == "cuda" and model.config.mixed_precision
        native_bfloat16 = self._mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        self._dtype = torch.float16 if self._mixed and not native_bfloat16 else torch.bfloat16
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=self._dtype == torch.float16)
        self._objective: nn.Module = _Objective(model)
        if team.size > 1:  # a warm-up leaves some parameters out of the loss
            self._objective = DistributedDataParallel(
                self._objective, broadcast_buffers=False, find_unused_parameters=True
            )

    def passes(self, batch: Sequence[Item]) -> list[Sequence[Item]]:
        """This process's share of a batch, in even pieces of at most `micro_batch`."""
        mine = batch[self._team.rank :: self._team.size]
        count = -(-len(mine) // self.model.config.micro_batch)
        return [mine[start::count] for start in range(count)]

    def step(self, passes: Iterable[Batch], *, epoch: int, progress: float) -> dict[str, float]:
        """Learn from one batch, given as its `passes`. Returns the loss's terms, as means over the batch."""
        config, team = self.model.config, self._team
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * self.model.rate_factor(progress)
        left = len(range(team.rank, config.batch_size, team.size))
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=team.device))
        for batch in passes:
            share = len(batch["label"]) / config.batch_size
            left -= len(batch["label"])
            shared = isinstance(self._objective, DistributedDataParallel)
            with self._objective.no_sync() if shared and left else nullcontext():  # type: ignore[operator]
                with torch.autocast(team.device.type, self._dtype, enabled=self._mixed):
                    terms = self._objective(batch, epoch)
                # The processes' gradients are averaged, hence their number.
                self.scaler.scale(sum(terms.values()) * share * team.size).backward()
            for name, term in terms.items():
                sums[name] += term.detach() * share
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return dict(zip(sums, team.total(*map(float, sums.values())), strict=True))
