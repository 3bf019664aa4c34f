"""The model that dfpipe ships: CLIP's image tower on stills, and the flicker of the nearest clip.

Each branch learns alone, the flicker as an earlier stage, and their logits are added. Trained as one, the
encoder would fit the tools that it has seen, and leave the flicker nothing to learn. docs/builtin.md has the
trials behind the choices.
"""

from collections.abc import Mapping
from typing import ClassVar, Self

from pydantic import Field, model_validator
from torch import Tensor

from dfpipe.detector.models.base import Batch, Config, Count, Factor, Model, Width
from dfpipe.detector.models.fused.face_encoder import FaceEncoder
from dfpipe.detector.models.fused.model import _flicker
from dfpipe.detector.models.layers.probe import Probe

FLICKER = Config(
    epochs=12, validate_every=12, batch_size=8, learning_rate=0.1, pairs=True, self_blend=0.5, degrade=0.3
)


class Flicker(Model):
    """A logistic regression on measures of a clip's flicker."""

    presets: ClassVar = {"paper": FLICKER, "tiny": FLICKER.model_copy(update={"epochs": 3})}
    inputs = ("frames", "spectrum")

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.probe = Probe(128)

    def forward(self, batch: Batch) -> Tensor:
        return self.probe(_flicker(batch))

    def adapt(self, sample: Batch) -> None:
        self.probe.adapt(_flicker(sample))


class BuiltinConfig(Config):
    flicker: Config  # the first stage
    flicker_weight: Factor  # of its logit in the score
    side: int = Field(ge=32, le=448, multiple_of=16)  # to which the face is resized
    width: Width
    depth: Count
    heads: Count

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads, which is {self.heads}")
        return self

    def stages(self) -> dict[str, Config]:
        return {"flicker": self.flicker}


PAPER = BuiltinConfig(
    flicker=FLICKER,
    flicker_weight=0.3,
    side=160,
    width=768,
    depth=12,
    heads=12,
    epochs=20,
    validate_every=1000,
    learning_rate=2e-3,
    weight_decay=0,
    pairs=True,
    self_blend=0.35,
    balance_methods=True,
    augment="harsh",
)
TINY = PAPER.model_copy(
    update={"flicker": Flicker.presets["tiny"], "side": 64, "width": 32, "depth": 2, "heads": 2, "epochs": 5}
)


class Builtin(Model):
    presets: ClassVar = {"paper": PAPER, "tiny": TINY}
    inputs = ("frames", "spectrum", "stills")
    resizes_stills = is_separable = True

    def __init__(self, config: BuiltinConfig) -> None:
        super().__init__(config)
        self.flicker = Flicker(config.flicker).requires_grad_(False)
        self.encoder = FaceEncoder(
            side=config.side, width=config.width, depth=config.depth, heads=config.heads
        )

    def forward(self, batch: Batch) -> Tensor:
        return self.predict(batch)["logit"]

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        """The parts of whichever arrays the batch has, and their sum."""
        parts = {"logit_stills": self.encoder(batch["stills"])} if "stills" in batch else {}
        if "frames" in batch:
            parts["logit_flicker"] = self.config.flicker_weight * self.flicker(batch)
        return parts | {"logit": sum(parts.values(), start=0 * next(iter(parts.values())))}

    def training_inputs(self) -> tuple[str, ...]:
        return ("stills",)

    def load_pretrained(self) -> None:
        self.encoder.load_clip()

    def start_from(self, stage: Model) -> None:
        self.flicker.load_state_dict(stage.state_dict())

    def saved_weights(self) -> Mapping[str, Tensor]:
        frozen = {f"encoder.{name}" for name in self.encoder.fetched}
        return {key: value for key, value in self.state_dict().items() if key not in frozen}

    def load_weights(self, state: Mapping[str, Tensor]) -> None:
        clip = {} if "encoder.positions" in state else self.encoder.clip_weights()
        super().load_weights({f"encoder.{name}": value for name, value in clip.items()} | dict(state))
