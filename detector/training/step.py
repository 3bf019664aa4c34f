"""One optimiser step: mixed precision, accumulation over passes, and the sum over processes."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from dfpipe.detector.models.base import Batch, Model
from dfpipe.detector.training.distributed import DistributedContext

Item = TypeVar("Item")


class TrainStep:
    def __init__(self, model: Model, context: DistributedContext) -> None:
        self.model, self._context = model.to(context.device).train(), context
        self.optimizer = model.optimizer()
        self._rates = [group["lr"] for group in self.optimizer.param_groups]
        self._mixed = context.device.type == "cuda" and model.config.mixed_precision
        native_bfloat16 = self._mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        self._dtype = torch.float16 if self._mixed and not native_bfloat16 else torch.bfloat16
        self.scaler = torch.amp.GradScaler(context.device.type, enabled=self._dtype == torch.float16)
        context.broadcast(model.state_dict().values())

    def passes(self, batch: Sequence[Item]) -> list[Sequence[Item]]:
        """This process's share of a batch, in even pieces of at most `micro_batch`."""
        mine = batch[self._context.rank :: self._context.world_size]
        count = -(-len(mine) // self.model.config.micro_batch)
        return [mine[start::count] for start in range(count)]

    def step(self, passes: Iterable[Batch], *, epoch: int, progress: float) -> dict[str, float]:
        """Learn from one batch, given as its `passes`. Returns the loss's terms, as means over the batch."""
        config, context = self.model.config, self._context
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * self.model.rate_factor(progress)
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=context.device))
        for batch in passes:
            share = len(batch["label"]) / config.batch_size
            with torch.autocast(context.device.type, self._dtype, enabled=self._mixed):
                terms = self.model.losses(batch, epoch)
            self.scaler.scale(share * torch.stack(list(terms.values())).sum()).backward()
            for name, term in terms.items():
                sums[name] += share * term.detach()
        context.sum_gradients(list(self.model.parameters()))
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        shares = context.all_gather({name: float(value) for name, value in sums.items()})
        return {name: sum(share.get(name, 0.0) for share in shares) for name in ChainMap(*shares)}
