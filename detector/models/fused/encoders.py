"""Pretrained image encoders by name, from timm or in the format of Hugging Face's transformers.

N images of side S become maps of C channels and side G.
"""

import inspect
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from dfpipe.detector.hub import fetch
from dfpipe.errors import DfpipeError, install_extra

_TIMM_PREFIXES = ("hf-hub:", "hf_hub:", "timm/")
_OPEN_CLIP_FILE = "open_clip_model.safetensors"


class Encoder(nn.Module):
    """The first `depth` of a network's stages: RGB in 0..1, N 3 S S, to N G G C."""

    channels: int

    def __init__(self, name: str, network: nn.Module) -> None:
        super().__init__()
        self.name, self.network = name, network
        self.mean = nn.Buffer(torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1))
        for module in network.modules():  # a run is loaded into an empty shell, so it must hold every tensor
            for key, buffer in list(module.named_buffers(recurse=False)):
                module.register_buffer(key, buffer, persistent=True)

    def forward(self, images: Tensor) -> Tensor:
        return self._maps((images - self.mean) / self.std)

    def load_pretrained(self) -> None:
        with _fetching(self.name):
            network, mean, std = self._pretrained()
        buffers = dict(network.named_buffers(remove_duplicate=False))
        self.network.load_state_dict(buffers | network.state_dict())
        self.mean.copy_(torch.tensor(mean).view(-1, 1, 1))
        self.std.copy_(torch.tensor(std).view(-1, 1, 1))

    def renamed(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The network's tensors from a run, under the names that the installed library gives them."""
        return state

    def _maps(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _pretrained(self) -> tuple[nn.Module, Sequence[float], Sequence[float]]:
        """The network with its public weights, and the mean and deviation of its input."""
        raise NotImplementedError


class TimmEncoder(Encoder):
    def __init__(self, name: str, *, depth: float, side: int) -> None:
        self._recipe = timm.get_pretrained_cfg(name)
        options: dict[str, Any] = {"features_only": True}
        if self._recipe and self._recipe.fixed_input_size:
            options["img_size"] = side
        with torch.device("meta"):
            stages: Any = timm.create_model(name, **options).feature_info
        index = _kept(depth, len(stages)) - 1
        self._options: dict[str, Any] = options | {"out_indices": [index]}
        super().__init__(name, timm.create_model(name, **self._options))
        self.channels = stages.channels(index)

    def _maps(self, images: Tensor) -> Tensor:
        maps = self.network(images)[0]
        return maps if getattr(self.network, "output_fmt", None) == "NHWC" else maps.movedim(1, 3)

    def _pretrained(self) -> tuple[nn.Module, Sequence[float], Sequence[float]]:
        assert self._recipe
        # For OpenAI's CLIP, timm asks for a pickle, though the same weights lie beside it as safetensors.
        openai_clip = self._recipe.tag == "openai" and "_clip_" in self.name
        file = {"file": str(fetch(str(self._recipe.hf_hub_id), _OPEN_CLIP_FILE))} if openai_clip else None
        network = timm.create_model(self.name, pretrained=True, pretrained_cfg_overlay=file, **self._options)
        return network, self._recipe.mean, self._recipe.std


class TransformersEncoder(Encoder):
    def __init__(self, name: str, architecture: str, *, depth: float, side: int) -> None:
        if not find_spec("transformers"):
            raise DfpipeError(f"The encoder {name} needs transformers: {install_extra('transformers')}.")
        from transformers import AutoConfig, AutoModel

        self._shape = AutoConfig.for_model(**_harmless(json.loads(architecture)))
        if plain_stack := not hasattr(self._shape, "depths"):
            self._shape.num_hidden_layers = _kept(depth, self._shape.num_hidden_layers)
        self._stage = -1 if plain_stack else _kept(depth, len(self._shape.depths))
        super().__init__(name, AutoModel.from_config(self._shape, trust_remote_code=False).float().eval())
        resizes = {"interpolate_pos_encoding"} & set(inspect.signature(self.network.forward).parameters)
        self._options = dict.fromkeys([*resizes, "output_hidden_states"], True)
        with torch.no_grad():
            self.channels = self._maps(torch.zeros(1, 3, side, side)).shape[3]

    def renamed(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """transformers renames keys between its releases, and only its own loader knows the old names."""
        wanted = self.network.state_dict()
        if state.keys() == wanted.keys():
            return state
        with _quiet_transformers():
            network, info = type(self.network).from_pretrained(  # type: ignore[attr-defined]
                None, config=self._shape, state_dict=state, output_loading_info=True
            )
        if info["missing_keys"]:
            raise DfpipeError(
                f"This release of transformers does not know the names of the run's weights for {self.name}: "
                "upgrade transformers, or install the release that it was trained with."
            )
        return dict(network.named_buffers(remove_duplicate=False)) | network.state_dict()

    def _maps(self, images: Tensor) -> Tensor:
        states = self.network(pixel_values=images, **self._options).hidden_states[self._stage]
        if states.ndim == 4:
            return states.movedim(1, 3)
        grid = math.isqrt(states.shape[1])  # class and register tokens come first
        return states[:, -grid * grid :].unflatten(1, (grid, grid))

    def _pretrained(self) -> tuple[nn.Module, Sequence[float], Sequence[float]]:
        from transformers import AutoModel

        with _quiet_transformers():
            network = AutoModel.from_pretrained(self.name, config=self._shape, trust_remote_code=False)
        inputs = _read_json(self.name, "preprocessor_config.json")
        return network, inputs["image_mean"], inputs["image_std"]


def build_encoder(name: str, architecture: str | None, *, depth: float, side: int) -> Encoder:
    """With random weights. It fetches nothing."""
    try:
        if architecture:
            return TransformersEncoder(name, architecture, depth=depth, side=side)
        if not (known := _timm_name(name)):
            raise ValueError("timm has no such model")
        return TimmEncoder(known, depth=depth, side=side)
    except DfpipeError:
        raise
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise DfpipeError(
            f"{name} cannot be an encoder of {side}-pixel images ({str(error).partition(chr(10))[0]}): "
            "choose another encoder or image_size in --config."
        ) from error


def fetch_architecture(name: str) -> str | None:
    """What it takes to build the encoder again with no network, as JSON. timm needs only the name."""
    if _timm_name(name):
        return None
    try:
        described = _read_json(name, "config.json")
        return json.dumps(_harmless(_image_part(described)), sort_keys=True)
    except (DfpipeError, KeyError, OSError, ValueError) as error:
        raise DfpipeError(
            f"The encoder {name!r} is not one of timm's, and no config.json of transformers was found for it "
            "in such a folder or on Hugging Face: check the name and the network."
        ) from error


def _image_part(described: dict[str, Any]) -> dict[str, Any]:
    """CLIP and its kin hold a text encoder too."""
    if tower := described.get("vision_config"):
        return tower | {"model_type": f"{described['model_type']}_vision_model"}
    return described | {"model_type": described["model_type"]}


def _harmless(described: dict[str, Any]) -> dict[str, Any]:
    """Without the keys by which transformers would fetch code."""
    return {
        key: value
        for key, value in described.items()
        if not key.startswith("_")
        and not key.endswith(("_implementation", "auto_map", "quantization_config"))
    }


def _timm_name(name: str) -> str | None:
    for prefix in _TIMM_PREFIXES:
        name = name.removeprefix(prefix)
    return name if timm.is_model(name) and ":" not in name else None


def _read_json(name: str, file: str) -> dict[str, Any]:
    return json.loads(Path(Path(name, file) if Path(name).is_dir() else fetch(name, file)).read_bytes())


def _kept(depth: float, stages: int) -> int:
    return max(1, round(depth * stages))


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        raise DfpipeError(
            f"The pretrained weights of {name} cannot be fetched ({type(error).__name__}): train once on a "
            "machine with internet and copy its ~/.cache/huggingface here, or name another encoder."
        ) from error


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """It would list every weight of the stages that are left out."""
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
