"""A model's weights, to and from a run's folder."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from detector.models import model_class
from detector.models.base import Model
from detector.runs import WEIGHTS_FILE, Run, file_sha256, replacing
from pipeline.errors import DfpipeError


def save_weights(state: Mapping[str, torch.Tensor], folder: Path) -> None:
    with replacing(folder / WEIGHTS_FILE) as file:
        file.touch()
        mode = file.stat().st_mode  # the user's usual one: safetensors makes a file for its owner alone
        save_file({key: value.contiguous() for key, value in state.items()}, file)
        file.chmod(mode)


def load_model(run: Run) -> Model:
    """The run's model as it was trained, on the CPU."""
    if not run.weights_path.is_file() or file_sha256(run.weights_path) != run.weights_sha256:
        raise DfpipeError(f"{run.weights_path} is missing or altered: restore the run, or train again.")
    kind = model_class(run.model)
    config = type(kind.presets[run.size]).model_validate(run.config)
    with torch.device("meta"):  # random weights would cost seconds, and move the caller's generator
        model = kind(config)
    model.load_state_dict(load_file(run.weights_path), assign=True)
    return model.eval()
