"""timm's ResNets with a stem for the spectrum's 16 bins."""

from typing import Any, Literal

from safetensors.torch import load_file
from timm.models import adapt_input_conv
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn

from dfpipe.detector.hub import fetch
from dfpipe.records import SPECTRUM_BINS

Depth = Literal[10, 14, 18, 50]

_LAYOUTS: dict[int, tuple[Any, tuple[int, ...]]] = {
    10: (BasicBlock, (1, 1, 1, 1)),
    14: (Bottleneck, (1, 1, 1, 1)),
    18: (BasicBlock, (2, 2, 2, 2)),
    50: (Bottleneck, (3, 4, 6, 3)),
}
# By depth and width. Other shapes have no public weights.
_IMAGENET = {(18, 64): "timm/resnet18.a1_in1k", (50, 64): "timm/resnet50.a1_in1k"}


def spectrum_resnet(depth: Depth, width: int, *, zero_init_last: bool = True) -> ResNet:
    """Without a classifier: it returns the spatial mean of its last stage. The usual `width` is 64."""
    block, layers = _LAYOUTS[depth]
    channels = (width, 2 * width, 4 * width, 8 * width)
    # timm lets only its deep stem be narrower than 64. The stem itself is replaced.
    resnet = ResNet(
        block,
        layers,
        num_classes=0,
        channels=channels,
        stem_type="deep",
        stem_width=width // 2,
        zero_init_last=zero_init_last,
    )
    resnet.add_module("conv1", nn.Conv2d(SPECTRUM_BINS, width, 7, stride=2, padding=3, bias=False))
    return resnet


def load_imagenet(resnet: ResNet, depth: Depth, width: int) -> None:
    """ImageNet's weights, where this shape has any, with the stem's three filters tiled over the bins."""
    if repository := _IMAGENET.get((depth, width)):
        state = {key: value for key, value in load_file(fetch(repository)).items() if key[:3] != "fc."}
        state["conv1.weight"] = adapt_input_conv(SPECTRUM_BINS, state["conv1.weight"])
        resnet.load_state_dict(state)
