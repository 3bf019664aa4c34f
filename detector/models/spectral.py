"""The spectral model of PwTF's Table 1: an ImageNet ResNet-18 on the spectrum alone.

B clips, F = 16 frequency bins, H = W = 224 / shrink.
"""

from typing import ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from dfpipe.detector.models.base import Batch, Config, Model
from dfpipe.detector.models.layers.folding import fix_convolutions
from dfpipe.detector.models.layers.resnet import Depth, SpectrumResNet
from dfpipe.records import SPECTRUM_BINS


class SpectralConfig(Config):
    depth: Depth
    width: int = Field(gt=0, le=512, multiple_of=2)
    shrink: Literal[1, 2, 4]  # the spectrum is averaged over squares of this side


PAPER = SpectralConfig(
    depth=18,
    width=64,
    shrink=1,
    epochs=20,
    validate_every=2,
    batch_size=16,
    learning_rate=1e-3,
    weight_decay=0.01,
)
TINY = PAPER.model_copy(
    update={"depth": 10, "width": 16, "shrink": 2, "batch_size": 8, "learning_rate": 3e-3}
)


class Spectral(Model):
    presets: ClassVar = {"paper": PAPER, "tiny": TINY}
    inputs = ("spectrum",)

    def __init__(self, config: SpectralConfig) -> None:
        super().__init__(config)
        self.mean = nn.Buffer(torch.zeros(SPECTRUM_BINS, 1, 1))
        self.std = nn.Buffer(torch.ones(SPECTRUM_BINS, 1, 1))
        self.resnet = SpectrumResNet(config.depth, config.width)
        self.head = nn.Linear(self.resnet.num_features, 1)

    def forward(self, batch: Batch) -> Tensor:
        spectrum = (self._shrunk(batch) - self.mean) / self.std  # B F H W
        return self.head(self.resnet(spectrum)).squeeze(1)

    def load_pretrained(self) -> None:
        self.resnet.load_imagenet()

    def adapt(self, sample: Batch) -> None:
        """Standardise each bin: the first is many times the others, and the two residuals differ 48-fold."""
        std, mean = torch.std_mean(self._shrunk(sample), dim=(0, 2, 3))
        self.mean.copy_(mean.view_as(self.mean))
        self.std.copy_(std.clamp(min=1e-3).view_as(self.std))

    def for_inference(self) -> Self:
        fix_convolutions(self.eval())
        return self

    def _shrunk(self, batch: Batch) -> Tensor:
        # Channels last is faster. But there, oneDNN gives a strided 1 x 1 convolution a wrong gradient, and
        # writes out of bounds, when it has fewer channels than a vector register holds.
        layout = torch.channels_last if self.config.width % 16 == 0 else torch.contiguous_format
        spectrum = batch["spectrum"].contiguous(memory_format=layout)
        return avg_pool2d(spectrum, self.config.shrink) if self.config.shrink > 1 else spectrum
