"""What a model tells the trainer and the scorer about itself.

A batch maps names to tensors on the model's device, for B samples. A sample is a clip, or a still for a model
that scores stills:
    frames      uint8 (B, 32, 224, 224, 3), RGB
    spectrum    float32 (B, 16, 224, 224)
    stills      uint8 (B, 256, 256, 3), RGB; beside a clip, the still nearest to its middle
    label       float32 (B,), 1 for a fake; in training only, as are the next three
    seed        int64 (B,), for random draws that a fake and its original are to share
    mask        float32 (B, 32, 14, 14), where a fake differs from its original; zero for a real clip
    has_mask    bool (B,), false for a fake without one: its `mask` is filler
"""

import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    model_validator,
)
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from dfpipe.detector.models.layers.linear import use_fast_linears
from dfpipe.detector.scoring import STILLS_A_PERSON
from dfpipe.errors import DfpipeError
from dfpipe.records import Size

Batch = Mapping[str, Tensor]
INPUTS = ("frames", "spectrum", "stills")

# The upper bounds lie far above any real recipe. They turn a slip of the finger into a quick refusal.
Count = Annotated[int, Field(gt=0, le=256)]
Width = Annotated[int, Field(gt=0, le=8192)]
Factor = Annotated[float, Field(ge=0, le=1e6)]
Rate = Annotated[float, Field(gt=0, le=1e30)]


class Config(BaseModel):
    """The keys of `--config` that every model has. A model's own config adds its shape and its recipe.

    A key that is added after a release needs a default that keeps older runs as they were.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(default=20, gt=0, le=10**6)
    samples_per_video: Width = 1  # in an epoch
    batch_size: Width = 16  # samples a step, over all processes
    # Samples a pass in one process. None is as many as fit a GPU, or the model's `cpu_micro_batch`.
    micro_batch: PositiveInt | None = None
    learning_rate: Rate = 1e-3
    weight_decay: Factor = 0.01
    flip: bool = True  # mirror half of the training clips
    pairs: bool = False  # put each fake in a batch with its own original
    self_blend: float = Field(default=0, ge=0, le=1)  # the share of fakes made from real clips on the fly
    degrade: float = Field(default=0, ge=0, le=1)  # the share of clips that lose quality, real or fake
    perturbations: tuple[str, ...] = ()  # also train on the store's copies with these, such as "noise:3"
    # The share of samples that come from perturbed copies. With None, each copy counts as a video.
    perturbed_share: float | None = Field(default=None, ge=0, le=1)
    balance_methods: bool = False  # draw a forgery method's videos less often the more there are of them
    augment: Literal["none", "usual", "harsh"] = "none"  # of stills
    validate_every: PositiveInt = 1  # epochs; the last is always validated
    false_alarms: float = Field(default=0.05, ge=1e-6, lt=1)  # the rate that the thresholds aim for
    mixed_precision: bool = True  # on a GPU
    deterministic: bool = False  # on a GPU, which is then slower; a CPU always is
    loader_workers: int | None = Field(default=None, ge=0, le=256)  # None is one for each spare core
    checkpoint_minutes: NonNegativeFloat = 10

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if self.pairs and self.batch_size % 2:
            raise ValueError(f"pairs need an even batch_size, not {self.batch_size}")
        return self

    def completed(self) -> Self:
        """With whatever must be fetched, once, for the model to be built with no network ever after."""
        return self

    def fitting(self) -> "Config | None":
        """How one epoch of clips is drawn for `Model.fit`, where the model has a part that needs no steps."""
        return None

    def stages(self) -> "dict[str, Config]":
        """The models to train first, by name. Each is handed to `Model.start_from`."""
        return {}


class Model(nn.Module):
    """The base class of detectors. Subclass it for a model with its own settings, losses or optimiser.

    A subclass sets `inputs` and defines `forward`. Its settings are the fields of its nested class `Config`,
    which subclasses `Model.Config`, and they arrive as `self.config`. Building a model fetches nothing. Its
    random draws come from torch's generator, which the trainer seeds for each step.

    Args:
        config: The settings: the defaults, changed by `--config` and `--set`.
    """

    Config = Config
    inputs: ClassVar[tuple[str, ...]]  # what `forward` reads, of INPUTS
    presets: ClassVar[Mapping[Size, Any]] = {}  # in place of `Config`'s defaults, for each --size
    cpu_micro_batch: ClassVar[int] = 16  # samples a pass on a CPU, where memory cannot be tried out
    resizes_stills: ClassVar[bool] = False  # it takes stills of any size
    stills_a_person: ClassVar[int] = STILLS_A_PERSON  # that are scored, or more in a long video
    # Its logit is a part from the clip plus a part from the still, and `predict` gives either alone.
    is_separable: ClassVar[bool] = False
    # On a CPU its `nn.Linear` layers take a faster form, which has no second derivative and cannot be traced.
    fast_linears: ClassVar[bool] = False

    def __init__(self, config: Any = None) -> None:
        super().__init__()
        self.config = config

    @classmethod
    def preset(cls, size: Size) -> Any:
        """The settings that training starts from."""
        return cls.presets.get(size) or cls.Config()

    @classmethod
    def build(cls, config: Any) -> Self:
        """A new model with those settings. A subclass need not take them as an argument."""
        first = next(iter(inspect.signature(cls).parameters.values()), None)
        model = cls(config) if first and (first.name == "config" or first.default is first.empty) else cls()
        model.config = config
        return model

    @classmethod
    def scores_stills(cls) -> bool:
        """Whether its samples are stills, so that it can judge a face that has no clip."""
        return cls.is_separable or tuple(cls.inputs) == ("stills",)

    def forward(self, batch: Batch) -> Tensor:
        """The logit of P(fake), (B,)."""
        raise NotImplementedError

    def logits(self, batch: Batch) -> Tensor:
        """`forward`, checked to give one number for each sample."""
        logits, count = self(batch), len(next(iter(batch.values())))
        shapes = [(count,), (count, 1), *[()] * (count == 1)]  # `squeeze()` leaves one sample no axis
        if not isinstance(logits, Tensor) or logits.shape not in shapes:
            given = (
                f"a tensor of shape {tuple(logits.shape)}"
                if isinstance(logits, Tensor)
                else f"a {type(logits).__name__}"
            )
            raise DfpipeError(
                f"{type(self).__name__}.forward gave {given} for {count} samples: it must give one logit for "
                f"each, a tensor of shape ({count},)."
            )
        return logits.reshape(count)

    def saved_weights(self) -> Mapping[str, Tensor]:
        """What a run keeps. A model that leaves frozen weights out brings them back in `load_weights`."""
        return self.state_dict()

    def load_weights(self, state: Mapping[str, Tensor]) -> None:
        """Take over a run's tensors. One of dfpipe's own models may have been built on the meta device."""
        self.load_state_dict(state, assign=any(it.is_meta for it in self.parameters()))

    # Before training

    def load_pretrained(self) -> None:
        """Fetch and take over public weights, where the model starts from any."""

    def adapt(self, sample: Batch) -> None:
        """See some training clips, as for input statistics. Not called when training goes on from a run."""

    def fit(self, batches: Iterable[Batch]) -> None:
        """Set what is solved for at once, from the clips of `Config.fitting`. A resumed run skips it."""

    def start_from(self, stage: "Model") -> None:
        """Take over the trained weights of one of `Config.stages`."""
        raise NotImplementedError

    # Training

    def training_inputs(self) -> tuple[str, ...]:
        """The arrays that `losses` reads: `inputs`, and perhaps "mask"."""
        return tuple(self.inputs)

    def losses(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        """Weighted terms, each a mean over the batch. Their sum is minimised. Epochs count from 0."""
        return {"classification": binary_cross_entropy_with_logits(self.logits(batch), batch["label"])}

    def optimizer(self) -> torch.optim.Optimizer:
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.AdamW(trainable, self.config.learning_rate, weight_decay=self.config.weight_decay)

    def rate_factor(self, progress: float) -> float:
        """What multiplies every learning rate, as `progress` goes from 0 to 1."""
        return warm_cosine(progress, warm_up=0.1, start=0.1)

    def first_candidate_epoch(self) -> int:
        """The first epoch, from 0, whose weights may be kept: one after any warm-up."""
        return 0

    # Scoring

    def for_inference(self) -> Self:
        """The fast form, with the same logits. It may rebuild this model in place, unfit to train."""
        if self.fast_linears:
            use_fast_linears(self)
        return self.eval()

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        """The "logit", and whatever else a page can show of a clip, each with the batch first."""
        return {"logit": self.logits(batch)}


def warm_cosine(progress: float, *, warm_up: float, start: float) -> float:
    """A line from `start` to 1 over the first `warm_up` of training, then half a cosine down to 0."""
    if progress < warm_up:
        return start + (1 - start) * progress / warm_up
    return (1 + math.cos(math.pi * (progress - warm_up) / (1 - warm_up))) / 2
