"""A linear read-out of fixed features."""

import torch
from torch import Tensor, nn


class Probe(nn.Module):
    """A logistic regression on standardised features, scaled so that one learning rate suits any number."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.mean, self.std = nn.Buffer(torch.zeros(features)), nn.Buffer(torch.ones(features))
        self.weight, self.bias = nn.Parameter(torch.zeros(features)), nn.Parameter(torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        standard = (features.float() - self.mean) / self.std
        return (standard * self.weight).sum(-1) / len(self.weight) ** 0.5 + self.bias

    def adapt(self, features: Tensor) -> None:
        std, mean = torch.std_mean(features.flatten(0, -2), dim=0)
        self.mean.copy_(mean)
        self.std.copy_(std.clamp(min=max(0.1 * float(std.mean()), 1e-3)))
