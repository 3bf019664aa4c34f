"""LTTD: "Delving into Sequential Patches for Deepfake Detection". docs/lttd.md lists what we had to choose.

B clips, T = 16 frames, N = 196 positions, P = 16 pixels a side, D width.
"""

from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import batch_norm, binary_cross_entropy_with_logits, logsigmoid, normalize

from dfpipe.detector.models.base import Batch, Config, Count, Factor, Model, Width
from dfpipe.detector.models.layers.transformer import Block
from dfpipe.detector.models.lttd.local import FRAMES, PATCH, LocalSequenceTransformer, learned
from dfpipe.records import CLIP_FRAMES, CROP_SIZE

GRID = CROP_SIZE // PATCH
POSITIONS = GRID * GRID
_CPU_TILE = 7  # sequences; at the paper's size each is 1 MB after the first convolution
MARGIN = 0.1
# A mask that spans fewer gray levels than this may be compression noise, and is not stretched all the way.
_LEAST_SPAN = 4 / 255


class LttdConfig(Config):
    width: Width
    heads: PositiveInt
    depths: tuple[Count, ...] = Field(min_length=1, max_length=3)  # blocks in each local stage
    aggregation_depth: Count
    channels: Count  # of the low-level path
    stride: Literal[1, 2]  # of its first convolution, in space
    inconsistency_weight: Factor
    # Not in the paper: what lets the tiny size learn in minutes.
    detail: bool  # the low-level path reads `fine_detail`, not the colours
    head_batch_norm: bool  # in place of the last LayerNorm
    training_positions: int = Field(ge=2, le=POSITIONS)  # drawn anew for each pass

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads, which is {self.heads}")
        if self.stride == 2 and len(self.depths) == 3:
            raise ValueError("three stages in depths need stride = 1, since each halves the patch")
        return self


PAPER = LttdConfig(
    width=384,
    heads=6,
    depths=(3, 3, 3),
    aggregation_depth=3,
    channels=64,
    stride=1,
    inconsistency_weight=1e-3,
    detail=False,
    head_batch_norm=False,
    training_positions=POSITIONS,
    epochs=30,
    batch_size=8,
    learning_rate=1e-4,
    weight_decay=0,
)
TINY = PAPER.model_copy(
    update={
        "width": 32,
        "heads": 1,
        "depths": (1, 1),
        "aggregation_depth": 1,
        "channels": 16,
        "stride": 2,
        "detail": True,
        "head_batch_norm": True,
        "training_positions": 32,
        "epochs": 40,
        "validate_every": 10,
        "micro_batch": 8,
        "learning_rate": 1e-3,
    }
)


class HeadBatchNorm(nn.BatchNorm1d):
    """A mean over patches and frames differs little between clips; this brings the difference out."""

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return super().forward(x)
        return batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)


class CrossPatchAggregation(nn.Module):
    def __init__(self, width: int, *, heads: int, depth: int, head_batch_norm: bool) -> None:
        super().__init__()
        self.class_token = learned(1, 1, width)
        self.blocks = nn.ModuleList(Block(width, heads=heads, mlp_width=4 * width) for _ in range(depth))
        self.norm = HeadBatchNorm(width) if head_batch_norm else nn.LayerNorm(width)
        self.head = nn.Linear(width, 1)

    def forward(self, temporal_tokens: Tensor) -> Tensor:
        """B N D to the logit, (B,)."""
        tokens = torch.cat([self.class_token.expand(len(temporal_tokens), -1, -1), temporal_tokens], 1)
        for block in self.blocks:
            tokens = block(tokens, first_only=block is self.blocks[-1])
        return self.head(self.norm(tokens[:, 0])).squeeze(1)


class Lttd(Model):
    presets: ClassVar = {"paper": PAPER, "tiny": TINY}
    inputs = ("frames",)
    fast_linears = True
    cpu_micro_batch = 2

    def __init__(self, config: LttdConfig) -> None:
        super().__init__(config)
        self.local = LocalSequenceTransformer(
            config.width,
            heads=config.heads,
            depths=config.depths,
            channels=config.channels,
            stride=config.stride,
            detail=config.detail,
        )
        self.aggregation = CrossPatchAggregation(
            config.width,
            heads=config.heads,
            depth=config.aggregation_depth,
            head_batch_norm=config.head_batch_norm,
        )

    def forward(self, batch: Batch) -> Tensor:
        """The mean of the two halves' probabilities, as a logit: the paper averages its 16-frame clips."""
        halves = (cut_patches(half) for half in batch["frames"].split(FRAMES, dim=1))
        logits = torch.stack(
            [self.aggregation(self.tokens(it, temporal_only=True)[:, :, 0]) for it in halves]
        )
        return logsigmoid(logits).logsumexp(0) - logsigmoid(-logits).logsumexp(0)

    def tokens(self, patches: Tensor, *, temporal_only: bool = False) -> Tensor:
        """B N T P P 3 to B N 1+T D. All the sequences of all the clips are one batch."""
        return self.local(patches.flatten(0, 1), temporal_only=temporal_only).unflatten(0, patches.shape[:2])

    def adapt(self, sample: Batch) -> None:
        self.local.adapt(
            cut_patches(sample["frames"][:, :FRAMES], torch.arange(0, POSITIONS, 15)).flatten(0, 1)
        )

    def training_inputs(self) -> tuple[str, ...]:
        return (*self.inputs, "mask") if self.config.inconsistency_weight else self.inputs

    def losses(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        weight = self.config.inconsistency_weight
        starts = torch.randint(CLIP_FRAMES - FRAMES + 1, (len(batch["label"]),)).tolist()
        positions = torch.randperm(POSITIONS)[: self.config.training_positions]
        patches = cut_patches(_windows(batch["frames"], starts), positions)
        tokens = self.tokens(patches, temporal_only=not weight)
        logits = self.aggregation(tokens[:, :, 0])
        terms = {"classification": binary_cross_entropy_with_logits(logits, batch["label"])}
        if weight:
            mask = modification_mask(_windows(batch["mask"], starts))[:, positions]
            pairs_for_each = (POSITIONS / len(positions)) ** 2  # the weight is for a sum over all pairs
            inconsistency = pairs_for_each * inconsistency_loss(tokens[:, :, 1:].mean(2), mask)
            terms["inconsistency"] = weight * (inconsistency * batch["has_mask"]).mean()
        return terms

    def for_inference(self) -> Self:
        if self.local.positions.is_cpu:  # a GPU is fastest with all of them at once
            narrowness = max(1, PAPER.channels * self.config.stride**2 // self.config.channels)
            self.local.tile = _CPU_TILE * narrowness
        for module in self.modules():
            if isinstance(module, nn.Conv3d):
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last_3d)
        return super().for_inference()


def cut_patches(frames: Tensor, positions: Tensor | None = None) -> Tensor:
    """B T 224 224 3 to B N T P P 3, at these row-major positions or at all."""
    grid = frames.unflatten(3, (GRID, PATCH)).unflatten(2, (GRID, PATCH)).permute(0, 2, 4, 1, 3, 5, 6)
    return grid.flatten(1, 2) if positions is None else grid[:, positions // GRID, positions % GRID]


def _windows(clips: Tensor, starts: list[int]) -> Tensor:
    return torch.stack([clip[start : start + FRAMES] for clip, start in zip(clips, starts, strict=True)])


def modification_mask(differences: Tensor) -> Tensor:
    """The stored B T 14 14 to the paper's m, B N: averaged over time, and scaled to 0..1 in each clip.

    Unscaled, a NeuralTextures mouth differs by about 0.03, and its target would lie within the margin of 1.
    """
    mask = differences.mean(1).flatten(1)
    low, high = mask.aminmax(dim=1, keepdim=True)
    return (mask - low) / (high - low).clamp(min=_LEAST_SPAN)


def inconsistency_loss(features: Tensor, mask: Tensor) -> Tensor:
    """Each clip's sum over all pairs of positions, (B,), for `features` B N D and `mask` B N."""
    with torch.autocast(features.device.type, enabled=False):  # half precision is too coarse near cosine 1
        unit = normalize(features.float(), dim=2)
        similarity = unit @ unit.mT
    target = 1 - 2 * (mask[:, :, None] - mask[:, None, :]).abs()
    return ((similarity - target).abs() - MARGIN).relu().square().sum((1, 2))
