"""FTCN (Zheng et al., ICCV 2021): the 3D branch, the temporal encoder and a linear layer.

B clips, T = 16 steps, D = 16 x width.
"""

from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from dfpipe.detector.models.base import Batch, Config, Count, Model
from dfpipe.detector.models.ftcn.backbone import Backbone, time_steps
from dfpipe.detector.models.ftcn.folded import FoldedBackbone
from dfpipe.detector.models.layers.encoders import TemporalEncoder
from dfpipe.records import CROP_SIZE

Share = Annotated[float, Field(ge=0, le=1)]


class FtcnConfig(Config):
    width: int = Field(gt=0, le=512, multiple_of=2)  # of s1
    blocks: tuple[Count, Count, Count]  # of s2, s3 and s4
    heads: PositiveInt
    dropout: Share
    side: int = Field(ge=64, le=CROP_SIZE, multiple_of=16)  # how many rows and columns it reads
    erase: Share  # of the training clips get a black rectangle
    optimizer: Literal["sgd", "adamw"]

    @model_validator(mode="after")
    def _heads_divide_the_tokens(self) -> Self:
        if 16 * self.width % self.heads:
            raise ValueError(f"heads must divide 16 x width, which is {16 * self.width}")
        return self


PAPER = FtcnConfig(
    width=64,
    blocks=(3, 4, 6),
    heads=16,
    dropout=0.1,
    side=CROP_SIZE,
    erase=0.5,
    optimizer="sgd",
    epochs=100,
    batch_size=16,
    learning_rate=0.1,
    weight_decay=1e-4,
)
TINY = FtcnConfig(
    width=8,
    blocks=(1, 1, 1),
    heads=4,
    dropout=0.1,
    side=64,
    erase=0,
    optimizer="adamw",
    epochs=24,
    validate_every=4,
    batch_size=8,
    micro_batch=8,
    learning_rate=2e-3,
    weight_decay=0.01,
)


class Ftcn(Model):
    presets: ClassVar = {"paper": PAPER, "tiny": TINY}
    inputs = ("frames",)
    fast_linears = True
    cpu_micro_batch = 2

    def __init__(self, config: FtcnConfig) -> None:
        super().__init__(config)
        self.trunk: Backbone | FoldedBackbone = Backbone(config.width, config.blocks, config.side)
        self.tte = TemporalEncoder(16 * config.width, heads=config.heads, dropout=config.dropout)
        self.head = nn.Linear(16 * config.width, 1)

    def forward(self, batch: Batch) -> Tensor:
        steps = time_steps(self.trunk(batch["frames"]))
        return self.head(self.tte(steps)).squeeze(1)

    def losses(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        return super().losses({**batch, "frames": erased(batch["frames"], self.config.erase)}, epoch)

    def optimizer(self) -> torch.optim.Optimizer:
        """The default schedule is the paper's: 0.01 to 0.1 over a tenth of the epochs, then a cosine."""
        if self.config.optimizer == "adamw":
            return super().optimizer()
        rate, decay = self.config.learning_rate, self.config.weight_decay
        return torch.optim.SGD(self.parameters(), rate, momentum=0.9, weight_decay=decay)

    def for_inference(self) -> Self:
        assert isinstance(self.trunk, Backbone)
        self.trunk = FoldedBackbone(self.trunk)
        return super().for_inference()


def erased(frames: Tensor, share: float) -> Tensor:
    """One black rectangle, the same in every frame, with sides of 20 to 60 % of the crop's."""
    frames = frames.clone() if share else frames
    for clip in frames:
        if torch.rand(()) < share:
            height, width = torch.randint(CROP_SIZE // 5, 3 * CROP_SIZE // 5, (2,)).tolist()
            top, left = (int(torch.randint(CROP_SIZE - extent + 1, ())) for extent in (height, width))
            clip[:, top : top + height, left : left + width] = 0
    return frames
