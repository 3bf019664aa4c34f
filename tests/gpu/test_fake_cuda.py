"""Every model on fake CUDA tensors, which have a device, a type and a shape but no values, and need no GPU.

torch checks their placement as it would on a GPU, and applies CUDA's own rules for mixed precision.
"""

from contextlib import nullcontext

import every_model
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dfpipe.detector.data.batches import on_device
from dfpipe.detector.models.base import Model
from dfpipe.detector.numerics import deterministic, full_precision
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.step import TrainStep

CUDA = torch.device("cuda", 0)
# Those of the list in `torch.use_deterministic_algorithms` that have no deterministic form in some release.
UNORDERED = (
    "adaptive_avg_pool2d_backward",
    "avg_pool3d_backward",
    "grid_sampler_2d_backward",
    "max_pool3d_with_indices_backward",
    "nll_loss",
    "reflection_pad2d_backward",
    "upsample_bicubic2d_backward",
    "upsample_bilinear2d_backward",
)


class Recorder(TorchDispatchMode):
    """Notes each operation. Those that stay on the CPU, such as random draws, keep their values."""

    def __init__(self):
        super().__init__()
        self.operations = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations.add(str(function))
        given = tree_leaves((args, kwargs))
        is_fake = any(isinstance(it, FakeTensor) or getattr(it, "type", None) == "cuda" for it in given)
        with nullcontext() if is_fake else unset_fake_temporarily():
            return function(*args, **kwargs or {})


@pytest.fixture
def fake_tensors(monkeypatch):
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(Model, "to", move)
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # its grid sampler has no fake form
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.Tensor, "backward", every_model.backward_by_hand)
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())


def move(model, device):
    """In place of `Module.to`, which cannot swap a real parameter for a fake one."""
    for module in model.modules():
        for name, it in list(module.named_parameters(recurse=False)):
            setattr(module, name, torch.nn.Parameter(it.detach().to(device), it.requires_grad))
        for name, it in list(module.named_buffers(recurse=False)):
            setattr(module, name, it.to(device))
    return model


@pytest.mark.parametrize("name", every_model.NAMES)
def test_training_and_scoring_keep_to_the_gpu(name, fake_tensors):
    model, tensors = every_model.build(name), every_model.batch(["frames", "spectrum", "stills"])
    gradients = []
    with fake_tensors, deterministic(), Recorder() as recorder:
        batch = on_device(tensors, CUDA)
        stepper = TrainStep(model, DistributedContext(CUDA))
        stepper.optimizer.register_step_pre_hook(
            lambda *_: gradients.extend(it.grad for it in model.parameters() if it.requires_grad)
        )
        stepper.step([batch], epoch=99, progress=0.5)
        with torch.no_grad(), full_precision(CUDA):
            outputs = model.for_inference().predict(batch)
    assert stepper.dtype == torch.bfloat16
    assert {(it.device, it.dtype) for it in [*gradients, *outputs.values()]} == {(CUDA, torch.float32)}
    assert outputs["logit"].shape == (2,)
    assert gradients
    assert not [it for it in recorder.operations if any(name in it for name in UNORDERED)]
