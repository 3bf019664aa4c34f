"""torch's process-wide switches for a GPU's arithmetic, which can be read and set with no GPU."""

import os
import subprocess
import sys

import torch

from dfpipe.detector.numerics import deterministic

# A process of its own, since a precision that has once been set cannot be unset.
PRECISIONS = """
import torch
from dfpipe.detector.numerics import full_precision

cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
for choose in (
    lambda: None,
    lambda: torch.set_float32_matmul_precision("high"),
    lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    lambda: setattr(cudnn.conv, "fp32_precision", "tf32"),
):
    choose()
    before = cudnn.fp32_precision, cudnn.conv.fp32_precision, matmul.fp32_precision
    with full_precision(torch.device("cpu")):
        assert cudnn.conv.fp32_precision == matmul.fp32_precision == "ieee"
    assert (cudnn.fp32_precision, cudnn.conv.fp32_precision, matmul.fp32_precision) == before
"""


def test_scoring_turns_tf32_off_however_the_caller_has_turned_it_on():
    result = subprocess.run([sys.executable, "-c", PRECISIONS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_deterministic_training_puts_the_callers_switches_back(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with deterministic():
        assert torch.are_deterministic_algorithms_enabled() and not torch.backends.cudnn.benchmark
        assert os.environ["CUBLAS_WORKSPACE_CONFIG"]
    assert torch.backends.cudnn.benchmark and not torch.are_deterministic_algorithms_enabled()
