"""`make test-gpu` names a device in DFPIPE_TEST_DEVICE. Without it, the quick tests here run on the CPU."""

import os

import pytest
import torch

from dfpipe.devices import choose_device

NAMED = os.environ.get("DFPIPE_TEST_DEVICE")


@pytest.fixture(scope="session")
def device():
    return torch.device(choose_device(NAMED or "cpu"))


@pytest.fixture(scope="session")
def named_device(device):
    """For tests that on a CPU would only repeat others of the suite."""
    if not NAMED:
        pytest.skip("is a part of `make test-gpu`")
    return device
