"""PwTF (Kim et al., ICCV 2025): a frequency branch blended into a frozen FTCN, read by two encoders.

B clips, K parts, D = 16 x width, T = 16 steps of the 3D branch, H x W its pixels.
"""

from contextlib import nullcontext
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, binary_cross_entropy_with_logits

from dfpipe.detector.models.base import Batch, Config, Factor, Model, Rate
from dfpipe.detector.models.ftcn import model as ftcn
from dfpipe.detector.models.ftcn.backbone import Backbone, time_steps
from dfpipe.detector.models.ftcn.folded import FoldedBackbone
from dfpipe.detector.models.layers.encoders import SpatialEncoder, TemporalEncoder
from dfpipe.detector.models.layers.folding import fix_convolutions
from dfpipe.detector.models.layers.products import FastConvolutions
from dfpipe.detector.models.pwtf.frequency import Blend, Frequency, FrequencyBranch
from dfpipe.detector.models.pwtf.proposals import PartCutter, ProposalRule
from dfpipe.detector.numerics import without_autocast
from dfpipe.records import CROP_SIZE


class PwtfConfig(Config):
    ftcn: ftcn.FtcnConfig  # the first stage; its widths, heads, dropout and side are this model's too
    depth: Literal[14, 50]  # of the frequency ResNet
    parts: int = Field(ge=0, le=16)
    part_size: int = Field(ge=8)  # in the pixels that `ftcn.side` counts
    blend: Blend
    auxiliary_losses: tuple[Literal["global", "parts", "spatial"], ...]
    warm_up_epochs: NonNegativeInt  # on the auxiliary losses alone
    proposal_rule: ProposalRule
    proposal_gain: Factor  # scales the gradient of the parts' centres
    optimizer: Literal["sgd", "adamw"]
    temporal_learning_rate: Rate  # of the TTE and the head
    release_token_order: bool = False  # the authors' checkpoint needs it: see `_pixel_tokens`

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.part_size > self.ftcn.side:
            raise ValueError(f"part_size must be at most ftcn.side, which is {self.ftcn.side}")
        return self

    def stages(self) -> dict[str, Config]:
        return {"ftcn": self.ftcn}


PAPER = PwtfConfig(
    ftcn=ftcn.PAPER,
    depth=50,
    parts=5,
    part_size=88,
    blend="paper",
    auxiliary_losses=("global", "parts", "spatial"),
    warm_up_epochs=4,
    proposal_rule="paper",
    proposal_gain=1e-3,  # at 1 the parts cross a quarter of the crop in 20 steps
    optimizer="sgd",
    epochs=40,
    batch_size=8,
    learning_rate=1e-4,
    temporal_learning_rate=5e-5,
    weight_decay=1e-4,
)
TINY = PAPER.model_copy(
    update={
        "ftcn": ftcn.TINY,
        "depth": 14,
        "part_size": 33,  # strides of 2 sample 32 n + 1 pixels evenly; other sizes pull parts to the top left
        "proposal_rule": "weighted",
        "proposal_gain": 1.0,
        "warm_up_epochs": 2,
        "optimizer": "adamw",
        "epochs": 20,
        "validate_every": 4,
        "micro_batch": 8,
        "learning_rate": 1e-3,
        "temporal_learning_rate": 1e-3,
        "weight_decay": 0.01,
    }
)


class Outputs(NamedTuple):
    logit: Tensor  # B
    frequency: Frequency
    trunk: Tensor  # B D T H W
    spatial_token: Tensor  # B D
    spatial_embedding: Tensor  # B D
    temporal_embedding: Tensor  # B D


class Pwtf(Model):
    presets: ClassVar = {"paper": PAPER, "tiny": TINY}
    inputs = ("frames", "spectrum")
    fast_linears = True
    cpu_micro_batch = 2

    def __init__(self, config: PwtfConfig) -> None:
        super().__init__(config)
        shape, parts = config.ftcn, config.parts
        width, side = 16 * shape.width, shape.side
        cutter = PartCutter(config.part_size, config.proposal_rule, config.proposal_gain)
        self.frequency = FrequencyBranch(
            config.depth, shape.width, side=side, parts=parts, blend=config.blend, cutter=cutter
        )
        self.trunk: Backbone | FoldedBackbone = Backbone(shape.width, shape.blocks, side).requires_grad_(
            False
        )
        self.embed_global = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.tte = TemporalEncoder(width, heads=shape.heads, dropout=shape.dropout)
        self.ste = SpatialEncoder(
            width, side=side // 16, has_parts=parts > 0, heads=shape.heads, dropout=shape.dropout
        )
        self.head = nn.Linear(2 * width, 1)
        widths = {"global": width, "parts": 2 * width * parts, "spatial": width}
        used = {name: size for name, size in widths.items() if size and name in config.auxiliary_losses}
        self.auxiliary = nn.ModuleDict({name: nn.Linear(size, 1) for name, size in used.items()})
        self.register_load_state_dict_post_hook(Pwtf._forget_folded_trunk)
        self.train()

    def outputs(self, batch: Batch, *, fast: bool = False) -> Outputs:
        """Training takes the `fast` form, which has the values and the gradients of the plain network."""
        on_cpu = batch["spectrum"].is_cpu and not torch.is_autocast_enabled("cpu")
        with FastConvolutions() if fast and on_cpu else nullcontext():
            frequency = self.frequency(self._spectrum(batch))
        features = (self._folded_trunk if fast else self.trunk)(batch["frames"], frequency.blends)
        steps = time_steps(features) + self.embed_global(frequency.global_vector)[:, None]  # B T D
        temporal = self.tte(steps)
        token = self.ste(self._pixel_tokens(features), frequency.part_vectors, frequency.centres)
        spatial = self.ste.output(token)
        logit = self.head(torch.cat([temporal, spatial], dim=1)).squeeze(1)
        return Outputs(logit, frequency, features, token, spatial, temporal)

    def forward(self, batch: Batch) -> Tensor:
        return self.outputs(batch).logit

    def _spectrum(self, batch: Batch) -> Tensor:
        side = self.config.ftcn.side
        return batch["spectrum"] if side == CROP_SIZE else adaptive_avg_pool2d(batch["spectrum"], side)

    def _pixel_tokens(self, features: Tensor) -> Tensor:
        """B HW D. The authors' release reshapes where it should transpose, so its tokens are no positions."""
        maps = features.mean(dim=2).flatten(2)
        return maps.reshape(maps.mT.shape) if self.config.release_token_order else maps.mT

    # Training

    def load_pretrained(self) -> None:
        self.frequency.resnet.load_imagenet()

    def start_from(self, stage: Model) -> None:
        assert isinstance(stage, ftcn.Ftcn)
        self.trunk.load_state_dict(stage.trunk.state_dict())
        self.tte.load_state_dict(stage.tte.state_dict())
        self._forget_folded_trunk()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunk.eval()  # frozen, statistics and all
        self._forget_folded_trunk()  # the model may have moved to another device
        return self

    def losses(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        return self.losses_of(self.outputs(batch, fast=True), batch["label"], epoch)

    @cached_property
    def _folded_trunk(self) -> FoldedBackbone:
        """It is no submodule, so it is neither saved with the weights nor sent to other processes."""
        assert isinstance(self.trunk, Backbone)
        with without_autocast(self.head.weight.device):
            return FoldedBackbone(self.trunk)

    def _forget_folded_trunk(self, *_: object) -> None:
        vars(self).pop("_folded_trunk", None)

    def losses_of(self, outputs: Outputs, labels: Tensor, epoch: int) -> dict[str, Tensor]:
        features = {"global": outputs.frequency.global_vector, "spatial": outputs.spatial_token}
        if (part_vectors := outputs.frequency.part_vectors) is not None:
            features["parts"] = part_vectors.flatten(1)
        logits = {name: head(features[name]).squeeze(1) for name, head in self.auxiliary.items()}
        if epoch >= self.first_candidate_epoch():  # lambda goes from 0 to 1
            logits["final"] = outputs.logit
        return {name: binary_cross_entropy_with_logits(logit, labels) for name, logit in logits.items()}

    def first_candidate_epoch(self) -> int:
        """The warm-up always leaves the final head one epoch."""
        return min(self.config.warm_up_epochs, self.config.epochs - 1) if self.auxiliary else 0

    def optimizer(self) -> torch.optim.Optimizer:
        config = self.config
        spatial = nn.ModuleList([self.frequency, self.ste, self.auxiliary])
        temporal = nn.ModuleList([self.embed_global, self.tte, self.head])
        groups = [
            {"params": spatial.parameters(), "lr": config.learning_rate, "momentum": 0.9},
            {"params": temporal.parameters(), "lr": config.temporal_learning_rate, "momentum": 0.0},
        ]
        if config.optimizer == "adamw":
            return torch.optim.AdamW(groups, weight_decay=config.weight_decay)
        # The fused form goes through 170 million weights once, not four times. But it cannot start the
        # momentum of those that join after the warm-up, so every momentum starts here.
        optimizer = torch.optim.SGD(groups, weight_decay=config.weight_decay, fused=True)
        for parameter in spatial.parameters():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer

    def rate_factor(self, progress: float) -> float:
        return 1.0 if self.config.optimizer == "sgd" else super().rate_factor(progress)

    # Scoring

    def for_inference(self) -> Self:
        assert isinstance(self.trunk, Backbone)
        self.trunk = FoldedBackbone(self.trunk)
        fix_convolutions(self.eval().frequency)
        return super().for_inference()

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        outputs, side = self.outputs(batch), self.config.ftcn.side
        if outputs.frequency.centres is None:
            return {"logit": outputs.logit}
        left_top = self.frequency.cutter.corners(outputs.frequency.centres, side).flip(2)
        boxes = torch.cat([left_top, left_top + self.config.part_size], dim=2) * CROP_SIZE / side
        return {"logit": outputs.logit, "part_boxes": boxes}
