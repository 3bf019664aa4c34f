"""ResNets with a stem for the spectrum's 16 bins.

The layers have timm's names, so its weights load. Importing timm itself would double a short scan's time.
"""

from typing import Literal

from safetensors.torch import load_file
from torch import Tensor, nn

from dfpipe.detector.hub import fetch
from dfpipe.records import SPECTRUM_BINS

Depth = Literal[10, 14, 18, 50]

# Whether the blocks are bottlenecks, and how many each stage has.
_LAYOUTS = {
    10: (False, (1, 1, 1, 1)),
    14: (True, (1, 1, 1, 1)),
    18: (False, (2, 2, 2, 2)),
    50: (True, (3, 4, 6, 3)),
}
# By depth and width. Other shapes have no public weights.
_IMAGENET = {(18, 64): "timm/resnet18.a1_in1k", (50, 64): "timm/resnet50.a1_in1k"}


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, *, bottleneck: bool, zero_init: bool) -> None:
        super().__init__()
        # Each layer's input and output channels, kernel and stride.
        layers = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            layers = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        self.depth, self.outputs = len(layers), layers[-1][1]
        for number, layer in enumerate(layers, 1):
            conv, norm = _conv_norm(*layer)
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", norm)
        if zero_init:
            nn.init.zeros_(norm.weight)
        changes_shape = stride > 1 or inputs != self.outputs
        self.downsample = nn.Sequential(*_conv_norm(inputs, self.outputs, 1, stride) if changes_shape else ())

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for number in range(1, self.depth + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y))
            y = (y.add_(self.downsample(x)) if number == self.depth else y).relu_()
        return y


class SpectrumResNet(nn.Module):
    """Without a classifier: it returns the spatial mean of its last stage. The usual `width` is 64."""

    def __init__(self, depth: Depth, width: int, *, zero_init_last: bool = True) -> None:
        super().__init__()
        self.shape, self.num_features = (depth, width), width
        self.conv1 = nn.Conv2d(SPECTRUM_BINS, width, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        bottleneck, counts = _LAYOUTS[depth]
        for stage, count in enumerate(counts):
            blocks = nn.Sequential()
            for place in range(count):
                shape = self.num_features, width * 2**stage, 2 if stage and not place else 1
                blocks.append(block := ResidualBlock(*shape, bottleneck=bottleneck, zero_init=zero_init_last))
                self.num_features = block.outputs
            self.add_module(f"layer{stage + 1}", blocks)

    def forward(self, x: Tensor) -> Tensor:
        return self.taps(x)[-1].mean(dim=(2, 3))

    def taps(self, x: Tensor) -> list[Tensor]:
        """The maps after the stem's pool, and after each stage."""
        taps = [self.maxpool(self.bn1(self.conv1(x)).relu_())]
        for stage in range(1, 5):
            taps.append(self.get_submodule(f"layer{stage}")(taps[-1]))
        return taps

    def load_imagenet(self) -> None:
        """ImageNet's weights, where this shape has any, with the stem's three filters tiled over the bins."""
        if repository := _IMAGENET.get(self.shape):
            from timm.models import adapt_input_conv

            state = {key: value for key, value in load_file(fetch(repository)).items() if key[:3] != "fc."}
            state["conv1.weight"] = adapt_input_conv(SPECTRUM_BINS, state["conv1.weight"])
            self.load_state_dict(state)


def _conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv, nn.BatchNorm2d(outputs)
