"""The model that dfpipe ships: CLIP's image tower on stills, and the flicker of the nearest clip.

Each branch learns alone, and their logits are added. Trained as one, the encoder would fit the tools that it
has seen, and leave the flicker nothing to learn. docs/builtin.md has the trials behind the choices.
"""

from collections.abc import Iterable, Mapping
from typing import ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.functional import softplus

from dfpipe.detector.models.base import Batch, Config, Count, Factor, Model, Rate, Width
from dfpipe.detector.models.fused import patch_side
from dfpipe.detector.models.fused.face_encoder import FaceEncoder
from dfpipe.detector.models.fused.flicker import NUM_MOTION_FEATURES, NUM_SLOPES, motion_features, slopes
from dfpipe.detector.models.fused.regions import NUM_REGION_FEATURES, region_features

_NUM_FEATURES = NUM_SLOPES + NUM_MOTION_FEATURES + NUM_REGION_FEATURES
_CHANGED_SHARE = 0.2  # of the flicker's clips are self-blended or lose quality; more only hides the signal


class FlickerHead(nn.Module):
    """A logistic regression on a clip's measures, and on how far each lies from the usual, either way.

    Some tools draw a face that is shakier than a real one, and others one that is steadier.
    """

    def __init__(self) -> None:
        super().__init__()
        self.mean, self.std = nn.Buffer(torch.zeros(_NUM_FEATURES)), nn.Buffer(torch.ones(_NUM_FEATURES))
        self.weight, self.bias = nn.Buffer(torch.zeros(2 * _NUM_FEATURES)), nn.Buffer(torch.zeros(()))

    def forward(self, batch: Batch) -> Tensor:
        return (self._terms(_measures(batch)) * self.weight).sum(1) + self.bias

    def fit(self, batches: Iterable[Batch], penalty: float) -> None:
        """The measures are fixed, so each clip's are computed once, and the regression is solved exactly."""
        from sklearn.linear_model import LogisticRegression

        measures, labels = map(
            torch.cat, zip(*((_measures(it).cpu(), it["label"].cpu()) for it in batches), strict=True)
        )
        self.mean.copy_(measures.mean(0))
        self.std.copy_(measures.std(0).clamp(min=1e-3))
        terms = self._terms(measures.to(self.mean.device)).cpu()
        fitted = LogisticRegression(C=1 / penalty, max_iter=1000).fit(terms.double().numpy(), labels.numpy())
        self.weight.copy_(torch.from_numpy(fitted.coef_[0]))
        self.bias.fill_(fitted.intercept_[0])

    def _terms(self, measures: Tensor) -> Tensor:
        standard = ((measures - self.mean) / self.std).clamp(-9, 9)
        return torch.cat([standard, standard.abs()], 1) / _NUM_FEATURES**0.5


def _measures(batch: Batch) -> Tensor:
    frames = batch["frames"]
    return torch.cat([slopes(frames, batch["spectrum"]), motion_features(frames), region_features(frames)], 1)


class BuiltinConfig(Config):
    flicker_clips: int = Field(ge=0, le=256)  # drawn for each video, to fit the flicker
    flicker_penalty: Rate
    flicker_weight: Factor  # of its logit in the score
    flicker_floor: float = Field(ge=-100, le=0)  # that its logit nears, however steady the face is
    side: int = Field(ge=32, le=448)  # to which the face is resized
    width: Width
    depth: Count
    heads: Count

    @model_validator(mode="after")
    def _sizes_divide(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads, which is {self.heads}")
        if self.side % (patch := patch_side(self.model_dump())):
            raise ValueError(f"side {self.side} must be a multiple of the encoder's patch, which is {patch}")
        return self

    def fitting(self) -> Config | None:
        changes = {"perturbed_share": _CHANGED_SHARE} if self.perturbations else {"degrade": _CHANGED_SHARE}
        recipe = {
            "samples_per_video": self.flicker_clips,
            "batch_size": 2,
            "flip": False,
            "self_blend": _CHANGED_SHARE,
        }
        return (
            Config.model_validate(recipe | changes | {"balance_methods": True})
            if self.flicker_clips
            else None
        )


PAPER = BuiltinConfig(
    flicker_clips=3,
    flicker_penalty=0.5,
    flicker_weight=0.6,
    flicker_floor=-2,
    side=160,
    width=768,
    depth=12,
    heads=12,
    epochs=12,
    validate_every=1000,
    learning_rate=2e-3,
    weight_decay=0,
    pairs=True,
    self_blend=0.35,
    balance_methods=True,
    augment="harsh",
    false_alarms=0.1,
)
TINY = PAPER.model_copy(
    update={"flicker_clips": 1, "side": 64, "width": 32, "depth": 2, "heads": 2, "epochs": 5}
)


class Builtin(Model):
    presets: ClassVar = {"paper": PAPER, "tiny": TINY}
    inputs = ("frames", "spectrum", "stills")
    fast_linears = True
    resizes_stills = is_separable = True
    stills_a_person = 12  # so that two cores keep up with a short video as it plays

    def __init__(self, config: BuiltinConfig) -> None:
        super().__init__(config)
        self.flicker = FlickerHead()
        self.encoder = FaceEncoder(
            side=config.side, width=config.width, depth=config.depth, heads=config.heads
        )

    def forward(self, batch: Batch) -> Tensor:
        return self.predict(batch)["logit"]

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        """The parts of whichever arrays the batch has, and their sum."""
        parts = {"logit_stills": self.encoder(batch["stills"])} if "stills" in batch else {}
        if "frames" in batch:
            # Compression erases flicker, and some tools leave none, so its absence must not clear a face.
            floor = self.config.flicker_floor
            floored = floor + softplus(self.flicker(batch) - floor)
            parts["logit_flicker"] = self.config.flicker_weight * floored
        return parts | {"logit": sum(parts.values(), start=0 * next(iter(parts.values())))}

    def training_inputs(self) -> tuple[str, ...]:
        return ("stills",)

    def load_pretrained(self) -> None:
        self.encoder.load_state_dict(self.encoder.clip_weights(), strict=False)

    def fit(self, batches: Iterable[Batch]) -> None:
        self.flicker.fit(batches, self.config.flicker_penalty)

    def saved_weights(self) -> Mapping[str, Tensor]:
        frozen = {f"encoder.{name}" for name in self.encoder.fetched}
        return {key: value for key, value in self.state_dict().items() if key not in frozen}

    def load_weights(self, state: Mapping[str, Tensor]) -> None:
        clip = {} if "encoder.positions" in state else self.encoder.clip_weights()
        super().load_weights({f"encoder.{name}": value for name, value in clip.items()} | dict(state))
