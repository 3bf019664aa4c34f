"""The CPU's fast forms of layers, held against torch's own. Some begin only at the paper's widths."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import conv1d

from dfpipe.detector.models.ftcn.fixed import FixedConv
from dfpipe.detector.models.layers import linear, onednn, products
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
    with products.FastConvolutions():
        fast = conv(x)
    assert_same_with_gradients(fast, conv(x), [x, *conv.parameters()])
    assert_same_with_gradients(FixedConv2d(conv)(x), conv(x), [x])


@pytest.mark.parametrize("with_onednn", [True, False])
@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.integers(2, 32), st.integers(1, 20), st.integers(1, 140), st.integers(1, 140)),
    taps=st.sampled_from([1, 3]),
    adds=st.booleans(),
    relu=st.booleans(),
)
def test_each_form_of_a_convolution_along_time_is_torchs(with_onednn, shape, taps, adds, relu):
    torch.manual_seed(0)
    frames, pixels, channels, out = shape
    weight, bias = torch.randn(out, channels, taps), torch.randn(out)
    x, other = (torch.randn(frames, pixels, it, requires_grad=True) for it in (channels, out))
    plain = conv1d(x.permute(1, 2, 0), weight, bias, padding=taps // 2).permute(2, 0, 1) + adds * other
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", with_onednn)
        fast = FixedConv(weight.permute(2, 1, 0), bias)(x, plus=other.clone() if adds else None, relu=relu)
        assert_same_with_gradients(fast, plain.relu() if relu else plain, [x, other][: 1 + adds])


@pytest.mark.parametrize("shape", [(300,), (5, 300), (2, 3, 7, 9)])
@pytest.mark.parametrize(
    ("out", "bias", "is_frozen"), [(1, True, False), (260, False, False), (40, True, True)]
)
def test_a_fast_linear_layer_is_torchs(monkeypatch, shape, out, bias, is_frozen):
    monkeypatch.setattr(linear, "_LEAST_PRODUCTS", 0)
    layer = torch.nn.Linear(shape[-1], out, bias).requires_grad_(not is_frozen)
    x = torch.randn(shape[::-1]).permute(*reversed(range(len(shape)))).requires_grad_()  # not contiguous
    plain = layer(x).mul_(2)
    linear.use_fast_linears(layer)
    assert type(layer) is linear.FastLinear
    assert_same_with_gradients(layer(x).mul_(2), plain, [x, *(() if is_frozen else layer.parameters())])


@pytest.mark.skipif(not onednn.takes(torch.ones(1)), reason="needs an x86 processor")
def test_a_large_layer_reuses_the_memory_of_its_gradient_only_once_that_is_free(monkeypatch):
    monkeypatch.setattr(linear, "_MANY_WEIGHTS", 1)
    monkeypatch.setattr(linear, "_LEAST_PRODUCTS", 0)
    layer, passes = torch.nn.Linear(6, 4), torch.randn(3, 2, 6)
    [expected] = torch.autograd.grad(layer(passes).square().sum(), layer.weight)
    linear.use_fast_linears(layer)
    kept = []
    for scale in (1, 2, 3):
        for x in passes:
            (scale * layer(x).square().sum()).backward()
        kept.append(layer.weight.grad)
        layer.zero_grad()
    torch.testing.assert_close(kept, [expected, 2 * expected, 3 * expected])
    assert len(linear._free_buffers[layer.weight]) == 1
