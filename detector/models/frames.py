"""Frame baselines: any network of timm's, such as Xception or EfficientNet, trained on stills."""

from difflib import get_close_matches
from typing import Any, ClassVar

import timm
import torch
from pydantic import Field
from timm.models import PretrainedCfg, get_deprecated_models
from torch import Tensor, nn

from dfpipe.detector.models.base import Batch, Config, Model
from dfpipe.detector.models.layers.clip import standardised
from dfpipe.errors import DfpipeError, DownloadError


class FramesConfig(Config):
    network: str = "resnet18"  # the NAME of `--model timm:NAME`
    image_size: int | None = Field(ge=32, le=1024)  # None is the size that the network was pretrained at


PAPER = FramesConfig(
    image_size=None,
    epochs=20,
    samples_per_video=4,
    validate_every=2,
    batch_size=32,
    learning_rate=2e-4,
    weight_decay=0.01,
    augment="usual",
)
TINY = PAPER.model_copy(update={"image_size": 96, "batch_size": 16, "learning_rate": 1e-3})


class Frames(Model):
    presets: ClassVar = {"paper": PAPER, "tiny": TINY}
    inputs = ("stills",)
    fast_linears = True
    resizes_stills = True

    def __init__(self, config: FramesConfig) -> None:
        super().__init__(config)
        # Under an old name such as xception, timm finds the network but not its size and its colour scale.
        name, dot, weights = config.network.partition(".")
        self._name = (get_deprecated_models().get(name) or name) + dot + weights
        self._recipe = _recipe(self._name)
        self._side = config.image_size or self._recipe.input_size[-1]
        self._options: dict[str, Any] = {"num_classes": 1} | (
            {"img_size": self._side} if self._recipe.fixed_input_size else {}
        )
        self.network = self._create(pretrained=False)

    def forward(self, batch: Batch) -> Tensor:
        return self.network(standardised(batch["stills"], self._side, self._recipe.mean, self._recipe.std))[
            :, 0
        ]

    def load_pretrained(self) -> None:
        if not self._recipe.has_weights:
            raise DownloadError(f"timm has no pretrained weights for {self._name}: choose another network.")
        try:
            self.network = self._create(pretrained=True)
        except Exception as error:  # the hub's client raises its own errors, and those of its HTTP library
            raise DownloadError(
                f"The pretrained weights of {self.config.network} cannot be fetched "
                f"({type(error).__name__}): train "
                "once on a machine with internet and copy its ~/.cache/huggingface here."
            ) from error

    def _create(self, *, pretrained: bool) -> nn.Module:
        with torch.device("cpu"):  # some of timm's networks cannot be built on the meta device
            return timm.create_model(self._name, pretrained=pretrained, **self._options)


def _recipe(name: str) -> Any:
    """timm's record of how the network was pretrained."""
    if ":" not in name and timm.is_model(name):  # with a prefix, timm would fetch a stranger's network
        try:
            return timm.get_pretrained_cfg(name) or PretrainedCfg()
        except RuntimeError as error:  # the network is known, but not these weights of it
            raise DfpipeError(f"timm cannot make {name}: {error}") from None
    close = get_close_matches(name, timm.list_models())
    raise DfpipeError(
        f"timm has no network {name!r}" + (f": did you mean {' or '.join(close)}?" if close else ".")
    )
