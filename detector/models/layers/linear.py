"""A CPU's fastest form of a linear layer, for scoring and for training."""

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.utils.weak import WeakTensorKeyDictionary

from dfpipe.detector.models.layers import onednn

_LEAST_PRODUCTS = 1 << 22  # for fewer, a call of oneDNN costs more than it saves
_LEAST_WIDTH = 256  # of a layer whose gradient repays the transposed copies that oneDNN makes
_MANY_WEIGHTS = 1 << 23  # the allocator takes more than 32 MB afresh from the system each time
_free_buffers = WeakTensorKeyDictionary()  # for each such layer's gradient


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As torch's. The weight may be a convolution's, whose dimensions after the first count as one."""
    if not onednn.takes(x) or x.numel() * len(weight) < _LEAST_PRODUCTS:
        return nn.functional.linear(x, weight.flatten(1), bias)
    return _Linear.apply(x, weight, bias)


class FastLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def use_fast_linears(model: nn.Module) -> None:
    """In place. The layers keep their parameters, so an optimiser or a checkpoint notices nothing."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = FastLinear


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if weight.requires_grad else None, weight)
        return onednn.linear(x, weight.flatten(1), bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        x, weight = context.saved_tensors
        needs_x, needs_weight, needs_bias = context.needs_input_grad
        rows = gradient.flatten(0, -2) if gradient.ndim > 1 else gradient[None]
        return (
            _to_input(gradient, weight.flatten(1)) if needs_x else None,
            _to_weight(rows, x.reshape(len(rows), -1), weight).view_as(weight) if needs_weight else None,
            rows.sum(0) if needs_bias else None,
        )


def _to_input(gradient: Tensor, weight: Tensor) -> Tensor:
    return onednn.linear(gradient, weight.T) if weight.numel() < _MANY_WEIGHTS else gradient @ weight


def _to_weight(gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """A large layer's goes into memory that it keeps. Fresh pages would cost more than the product."""
    if weight.numel() < _MANY_WEIGHTS:
        is_wide = min(len(weight), x.shape[1]) >= _LEAST_WIDTH
        return onednn.linear(gradient.T, x.T) if is_wide else gradient.T @ x
    free = _free_buffers.setdefault(weight, [])
    buffer = free.pop() if free else np.empty(weight.numel(), np.float32)
    lent = buffer.reshape(len(weight), -1)
    weakref.finalize(lent, free.append, buffer)  # the memory comes back once no tensor uses it
    return torch.mm(gradient.T, x, out=torch.from_numpy(lent))
