"""The CPU's fast forms of layers, held against torch's own. Some begin only at the paper's widths."""

import pytest
import torch
from torch.nn.functional import conv1d

from dfpipe.detector.models.ftcn.fixed import FixedConv
from dfpipe.detector.models.layers import products
from dfpipe.detector.models.layers.folding import FixedConv2d


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_with_gradients(fast, plain, leaves):
    weights = torch.randn_like(plain)
    ours, theirs = ([y, *torch.autograd.grad(y, leaves, weights)] for y in (fast, plain))
    for one, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=1e-4 * other.abs().max().item())


@pytest.mark.parametrize(
    ("channels", "side", "kernel", "stride"),
    [
        (8, 20, 1, 1),
        (8, 21, 1, 2),
        (8, 7, 3, 1),
        (8, 11, 3, 2),
        (128, 20, 3, 1),
        (128, 18, 3, 1),
        (8, 40, 7, 2),
    ],
)
def test_each_form_of_a_2d_convolution_is_torchs(channels, side, kernel, stride):
    conv = torch.nn.Conv2d(channels, 24, kernel, stride, kernel // 2)
    x = torch.randn(2, channels, side, side + 4, requires_grad=True)
    with products.FastLayers():
        fast = conv(x)
    assert_same_with_gradients(fast, conv(x), [x, *conv.parameters()])
    assert_same_with_gradients(FixedConv2d(conv)(x), conv(x), [x])


@pytest.mark.parametrize(("channels", "taps", "frames"), [(8, 1, 16), (8, 3, 32), (128, 3, 16), (128, 3, 32)])
def test_each_form_of_a_convolution_along_time_is_torchs(channels, taps, frames):
    weight, bias = torch.randn(2 * channels, channels, taps), torch.randn(2 * channels)
    x = torch.randn(frames, 5, channels, requires_grad=True)
    plain = conv1d(x.permute(1, 2, 0), weight, bias, padding=taps // 2).permute(2, 0, 1).relu()
    assert_same_with_gradients(FixedConv(weight.permute(2, 1, 0), bias)(x, relu=True), plain, [x])


def test_a_large_layer_reuses_the_memory_of_its_gradient_only_once_that_is_free(monkeypatch):
    monkeypatch.setattr(products, "_MANY_WEIGHTS", 1)
    layer, passes = torch.nn.Linear(6, 4), torch.randn(3, 2, 6)
    [expected] = torch.autograd.grad(layer(passes).square().sum(), layer.weight)
    kept = []
    for scale in (1, 2, 3):
        for x in passes:
            with products.FastLayers():
                (scale * layer(x).square().sum()).backward()
        kept.append(layer.weight.grad)
        layer.zero_grad()
    torch.testing.assert_close(kept, [expected, 2 * expected, 3 * expected])
    assert len(products._free_buffers[layer.weight]) == 1
