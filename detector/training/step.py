"""One optimiser step: mixed precision, accumulation over passes, and the mean over processes."""

import copy
import gc
import math
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dfpipe.detector.models.base import Batch, Model
from dfpipe.detector.models.layers.linear import use_fast_linears
from dfpipe.detector.training.distributed import DistributedContext

Item = TypeVar("Item")


class _Losses(nn.Module):
    """A model's losses as a `forward`, since that is the only method that DistributedDataParallel runs."""

    def __init__(self, model: Model, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self._dtype = model, dtype

    def forward(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        with torch.autocast(batch["label"].device.type, self._dtype, enabled=self._dtype != torch.float32):
            return self.model.losses(batch, epoch)


class TrainStep:
    """Trains a model on the context's device. `dtype` overrides the precision that it would choose."""

    def __init__(self, model: Model, context: DistributedContext, dtype: torch.dtype | None = None) -> None:
        self.model, self._context = model.to(context.device).train(), context
        if model.fast_linears:
            use_fast_linears(model)
        self.micro_batch: int = model.config.micro_batch or model.cpu_micro_batch
        self.dtype = dtype or (_fast_dtype(context.device) if model.config.mixed_precision else torch.float32)
        self.optimizer = model.optimizer()
        self.scaler = torch.amp.GradScaler(context.device.type, enabled=self.dtype == torch.float16)
        self._rates = [group["lr"] for group in self.optimizer.param_groups]
        self._losses: nn.Module = _Losses(model, self.dtype)
        if context.world_size > 1:  # PwTF's warm-up leaves parameters unused, and so may a user's model
            self._losses = DistributedDataParallel(
                self._losses, process_group=context.gradient_group, find_unused_parameters=True
            )

    def fit_micro_batch(self, sample: Batch, *, spare_bytes: int, at_most: int) -> None:
        """Takes the fewest passes that leave `spare_bytes` free. It tries sizes on copies of `sample`."""
        share = math.ceil(self.model.config.batch_size / self._context.world_size)
        sizes = sorted(
            {min(math.ceil(share / count), at_most) for count in range(1, share + 1)}, reverse=True
        )
        for size in sizes:
            fits = size == 1 or self._fits(sample, size, spare_bytes)
            gc.collect()
            torch.cuda.empty_cache()
            if fits:
                break
        self.micro_batch = min(self._context.all_gather(size))

    def passes(self, batch: Sequence[Item]) -> list[Sequence[Item]]:
        """This process's share of a batch, in even pieces of at most `micro_batch`."""
        mine = batch[self._context.rank :: self._context.world_size]
        count = math.ceil(len(mine) / self.micro_batch)
        return [mine[start::count] for start in range(count)]

    def step(self, passes: Iterable[Batch], *, epoch: int, progress: float) -> dict[str, float]:
        """Learn from one batch, given as its `passes`. Returns the loss's terms, as means over the batch."""
        config, context = self.model.config, self._context
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * self.model.rate_factor(progress)
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=context.device))
        last = len(self.passes(range(config.batch_size)))
        no_sync = self._losses.no_sync if isinstance(self._losses, DistributedDataParallel) else nullcontext
        for number, batch in enumerate(passes, 1):
            share = len(batch["label"]) / config.batch_size
            with no_sync() if number < last else nullcontext():
                terms = self._losses(batch, epoch)
                # The processes' gradients are averaged, and their shares must add up.
                self.scaler.scale(share * context.world_size * _total(terms)).backward()
            for name, term in terms.items():
                sums[name] += share * term.detach()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        shares = context.all_gather({name: value.item() for name, value in sums.items()})
        return {name: sum(share.get(name, 0.0) for share in shares) for name in ChainMap(*shares)}

    def _fits(self, sample: Batch, size: int, spare_bytes: int) -> bool:
        """The trial runs on a copy, so that it leaves no trace in the model's BatchNorm statistics."""
        trained = sum(it.nbytes for it in self.model.parameters() if it.requires_grad)
        try:
            # Training will also hold the gradients of earlier passes, and up to two states of the optimiser.
            _held = torch.empty(spare_bytes + 3 * trained, dtype=torch.uint8, device=self._context.device)
            batch = {name: torch.cat([tensor[:1]] * size) for name, tensor in sample.items()}
            losses = _Losses(copy_model(self.model), self.dtype)
            _total(losses(batch, self.model.config.epochs - 1)).backward()
        except RuntimeError:
            # cuDNN has many errors for a lack of memory. Any other fault shows again in the first step.
            return False
        return True


def copy_model(model: Model) -> Model:
    # A user's model may hold results of its last pass, as `weight_norm` does, and torch will not copy those.
    held = [it for module in model.modules() for it in vars(module).values() if isinstance(it, Tensor)]
    return copy.deepcopy(model, {id(it): it.detach() for it in held if not it.is_leaf})


def _total(terms: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(terms.values())).sum()


def _fast_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
