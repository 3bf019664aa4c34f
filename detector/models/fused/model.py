"""A spectrum branch beside a pretrained image encoder. docs/fused.md has the trials behind its choices.

B clips, N frames a clip, S = image_size, G = the side of the encoder's map, C its channels.
"""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate, layer_norm

from dfpipe.detector.models.base import Batch, Config, Model, Rate
from dfpipe.detector.models.fused.encoders import build_encoder, fetch_architecture
from dfpipe.detector.models.fused.flicker import NUM_MOTION_FEATURES, NUM_SLOPES, motion_features, slopes
from dfpipe.detector.models.layers.probe import Probe
from dfpipe.records import CLIP_FRAMES

_ROWS, _COLUMNS = slice(20, 212), slice(16, 208)  # of the crop: the face, with little background
_NORMS = (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.BatchNorm2d)


class FusedConfig(Config):
    encoder: str = Field(min_length=1)  # a name of timm's, a Hugging Face repository, or a folder
    encoder_depth: float = Field(gt=0, le=1)  # the share of its blocks or stages that is kept
    encoder_training: Literal["none", "norms", "all"]
    encoder_learning_rate: Rate
    image_size: int = Field(ge=32, le=1024)
    training_frames: int = Field(ge=1, le=CLIP_FRAMES)  # of each clip
    scoring_frames: int = Field(ge=1, le=CLIP_FRAMES)
    frames_weight: float = Field(ge=0, le=1)  # of the encoder's logit in the score; the spectrum has the rest
    architecture: str | None = None  # filled in for an encoder that timm does not know

    def completed(self) -> Self:
        if self.architecture:
            return self
        return self.model_copy(update={"architecture": fetch_architecture(self.encoder)})


PAPER = FusedConfig(
    encoder="vit_base_patch16_clip_quickgelu_224.openai",
    encoder_depth=0.5,
    encoder_training="none",
    encoder_learning_rate=3e-4,
    image_size=160,
    training_frames=1,
    scoring_frames=2,
    frames_weight=0.25,
    pairs=True,
    self_blend=0.5,
    degrade=0.3,
    epochs=12,
    validate_every=12,
    batch_size=8,
    learning_rate=0.1,
    weight_decay=0.01,
)
TINY = PAPER.model_copy(update={"encoder": "resnet18.a1_in1k", "encoder_depth": 0.6, "image_size": 64})


def _flicker(batch: Batch) -> Tensor:
    return torch.cat([slopes(batch["frames"], batch["spectrum"]), motion_features(batch["frames"])], 1)


class Fused(Model):
    presets: ClassVar = {"paper": PAPER, "tiny": TINY}
    inputs = ("frames", "spectrum")
    fast_linears = True

    def __init__(self, config: FusedConfig) -> None:
        super().__init__(config)
        self.encoder = build_encoder(
            config.encoder, config.architecture, depth=config.encoder_depth, side=config.image_size
        )
        self.encoder.requires_grad_(config.encoder_training == "all")
        if config.encoder_training == "norms":
            for module in self.encoder.modules():
                if isinstance(module, _NORMS):
                    module.requires_grad_()
        self.spectrum_head = Probe(NUM_SLOPES + NUM_MOTION_FEATURES)
        self.frames_head = Probe(self.encoder.channels)

    def forward(self, batch: Batch) -> Tensor:
        return self.predict(batch)["logit"]

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        """The two branches' parts add up to the logit."""
        weight = self.config.frames_weight
        spectrum = (1 - weight) * self.spectrum_head(_flicker(batch))
        frames = weight * self.frames_head(self._looks(batch["frames"], self.config.scoring_frames)).mean(1)
        return {"logit": spectrum + frames, "logit_spectrum": spectrum, "logit_frames": frames}

    def losses(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        """Each branch learns alone, or the encoder would fit the known tools and starve the spectrum."""
        spectrum = self.spectrum_head(_flicker(batch))
        frames = self.frames_head(self._looks(batch["frames"], self.config.training_frames, batch["seed"]))
        return {
            "spectrum": binary_cross_entropy_with_logits(spectrum, batch["label"]),
            "frames": binary_cross_entropy_with_logits(frames, batch["label"][:, None].expand_as(frames)),
        }

    def _looks(self, clips: Tensor, count: int, seeds: Tensor | None = None) -> Tensor:
        """B N C: the encoder's mean over the face, in `count` evenly spaced frames. `seeds` shift them."""
        spacing = CLIP_FRAMES // count
        starts = torch.full((len(clips),), spacing // 2) if seeds is None else seeds.cpu() % spacing
        frames = clips[
            torch.arange(len(clips))[:, None],
            starts[:, None] + spacing * torch.arange(count),
            _ROWS,
            _COLUMNS,
        ]
        images = frames.flatten(0, 1).movedim(3, 1) / 255
        maps = self.encoder(interpolate(images, self.config.image_size, mode="bilinear", antialias=True))
        place = (torch.arange(maps.shape[1], device=maps.device) + 0.5) / maps.shape[1] - 0.5
        face = torch.exp(-(((place[:, None] / 0.36) ** 2 + (place / 0.3) ** 2) ** 2))
        pooled = (layer_norm(maps, maps.shape[3:]) * face[..., None]).sum((1, 2)) / face.sum()
        return pooled.unflatten(0, (len(clips), count))

    def train(self, mode: bool = True) -> Self:
        """The encoder keeps its own batch statistics, which a few faces would only spoil."""
        super().train(mode)
        self.encoder.eval()
        return self

    def load_weights(self, state: Mapping[str, Tensor]) -> None:
        prefix = "encoder.network."
        network = {key.removeprefix(prefix): it for key, it in state.items() if key.startswith(prefix)}
        rest = {key: it for key, it in state.items() if not key.startswith(prefix)}
        super().load_weights(rest | {prefix + key: it for key, it in self.encoder.renamed(network).items()})

    def load_pretrained(self) -> None:
        self.encoder.load_pretrained()

    @torch.no_grad()
    def adapt(self, sample: Batch) -> None:
        self.encoder.eval()
        self.spectrum_head.adapt(_flicker(sample))
        self.frames_head.adapt(self._looks(sample["frames"], 1))

    def optimizer(self) -> torch.optim.Optimizer:
        heads = [*self.spectrum_head.parameters(), *self.frames_head.parameters()]
        tuned = [parameter for parameter in self.encoder.parameters() if parameter.requires_grad]
        groups = [
            {"params": heads},
            {"params": tuned, "lr": self.config.encoder_learning_rate, "weight_decay": 0},
        ]
        return torch.optim.AdamW(groups, self.config.learning_rate, weight_decay=self.config.weight_decay)
