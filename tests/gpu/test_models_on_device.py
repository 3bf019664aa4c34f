"""Every model's scoring and training step on the device, held against the plain network on the CPU."""

import functools

import every_model
import numpy as np
import pytest
import torch

from dfpipe.detector.data.batches import on_device
from dfpipe.detector.inference import Predictor
from dfpipe.detector.numerics import deterministic, full_precision
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.step import TrainStep, copy_model

CPU = torch.device("cpu")


@functools.cache
def original(name):
    """No layer is left at zero, where it would hide all before it. Dropout draws differently on a GPU."""
    torch.manual_seed(0)
    model = every_model.build(name)
    for parameter in model.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.05)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    if (
        name == "lttd"
    ):  # as before training, or its head's BatchNorm would find little but rounding to magnify
        model.adapt(batch_for(model, CPU))
    if name == "pwtf":  # rounding would move a part by a pixel, and so onto quite another patch of the grain
        model.frequency.apm.head[2].weight.data *= 1e-3
    return model.eval()


def batch_for(model, device):
    return on_device(every_model.batch({*model.inputs, *model.training_inputs()}), device)


def take_step(name, device, dtype):
    """Returns the stepper, the loss, and all the gradients that the optimiser was given."""
    stepper, gradients = TrainStep(copy_model(original(name)), DistributedContext(device), dtype), []
    if dtype == torch.float16:  # at its usual start of 65536, the scaler skips steps until it has come down
        stepper.scaler.load_state_dict(stepper.scaler.state_dict() | {"scale": 16.0})
    stepper.optimizer.register_step_post_hook(
        lambda *_: gradients.extend(
            it.grad.flatten() for it in stepper.model.parameters() if it.requires_grad
        )
    )
    torch.manual_seed(0)
    terms = stepper.step([batch_for(stepper.model, device)], epoch=99, progress=0.5)
    return stepper, sum(terms.values()), torch.cat(gradients).cpu()


@functools.cache
def step_on_the_cpu(name):
    return take_step(name, CPU, torch.float32)[1:]


def cosine(one, other):
    return torch.cosine_similarity(one.double(), other.double(), dim=0).item()


@pytest.mark.parametrize("name", every_model.NAMES)
def test_scores_are_the_cpus_even_within_a_callers_autocast(name, device):
    model = original(name)
    with torch.no_grad():
        expected = model.logits(batch_for(model, CPU))
    predictor = Predictor(copy_model(model).to(device).for_inference(), device)
    with torch.autocast(device.type, torch.float16):
        logits = [it["logit"] for it in predictor.predict(every_model.samples(), model.inputs)]
    np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", every_model.NAMES)
def test_a_step_in_bfloat16_follows_the_cpus(name, device):
    if device.type == "cuda" and not torch.cuda.is_bf16_supported():
        pytest.skip("this GPU has no bfloat16")
    check_mixed_step(name, device, torch.bfloat16)


@pytest.mark.parametrize("name", every_model.NAMES)
def test_a_step_in_float16_follows_the_cpus(name, named_device):
    check_mixed_step(name, named_device, torch.float16)


def check_mixed_step(name, device, dtype):
    expected_loss, expected_gradients = step_on_the_cpu(name)
    stepper, loss, gradients = take_step(name, device, dtype)
    assert loss == pytest.approx(expected_loss, rel=0.05, abs=0.05)
    assert cosine(gradients, expected_gradients) > 0.7
    assert 0.5 < gradients.norm() / expected_gradients.norm() < 2
    assert all(it.dtype == torch.float32 and it.isfinite().all() for it in stepper.model.parameters())


@pytest.mark.parametrize("name", every_model.NAMES)
def test_a_step_in_float32_is_the_cpus(name, named_device):
    expected_loss, expected_gradients = step_on_the_cpu(name)
    with full_precision(named_device):
        _, loss, gradients = take_step(name, named_device, torch.float32)
    assert loss == pytest.approx(expected_loss, rel=1e-3, abs=1e-3)
    assert cosine(gradients, expected_gradients) > 0.99


@pytest.mark.parametrize("name", every_model.NAMES)
def test_a_deterministic_step_repeats_to_the_bit(name, named_device):
    with deterministic():
        first, second = (take_step(name, named_device, None)[0].model.state_dict() for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_scaler_skips_a_step_that_overflows_and_lowers_its_scale(device):
    stepper = TrainStep(copy_model(original("PlainNet")), DistributedContext(device), torch.float16)
    batch, before = batch_for(stepper.model, device), original("PlainNet").state_dict()

    def has_learnt():
        stepper.step([batch], epoch=0, progress=0.5)
        return any(not torch.equal(it.cpu(), before[key]) for key, it in stepper.model.state_dict().items())

    stepper.scaler.load_state_dict(stepper.scaler.state_dict() | {"scale": 2.0**24})
    assert not has_learnt() and stepper.scaler.get_scale() == 2.0**23
    assert any(has_learnt() for _ in range(20))


@pytest.mark.parametrize(
    ("name", "stem"), [("ftcn", "trunk.s1"), ("lttd", "local.enhancements.0.conv"), ("pwtf", None)]
)
def test_the_layers_that_read_pixels_keep_single_gray_levels(name, stem, device):
    """bfloat16 has 8 bits, so it would round a bright pixel by up to half a gray level."""
    model, outputs = copy_model(original(name)).to(device).train(), []
    if stem:
        model.get_submodule(stem).register_forward_hook(lambda *given: outputs.append(given[2].clone()))
    else:  # PwTF's folded branch has no module for its stem
        cross = model._folded_trunk._cross
        model._folded_trunk._cross = lambda x, *rest: outputs.append(x.clone()) or cross(x, *rest)

    results = []
    for mixed in (False, True):
        torch.manual_seed(0)
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            model.losses(batch_for(model, device), 99)
        results.append(outputs[0])
        outputs.clear()
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-5)
