"""A model's weights, to and from a run's folder."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save

from dfpipe.detector.models import model_class
from dfpipe.detector.models.base import Model
from dfpipe.detector.runs import RECORD_FILE, WEIGHTS_FILE, Run
from dfpipe.errors import DfpipeError
from dfpipe.files import file_sha256, replace_file


def save_weights(state: Mapping[str, torch.Tensor], folder: Path) -> None:
    replace_file(folder / WEIGHTS_FILE, save({key: value.contiguous() for key, value in state.items()}))


def load_model(run: Run) -> Model:
    """The run's model as it was trained, on the CPU."""
    if not run.weights_path.is_file() or file_sha256(run.weights_path) != run.weights_sha256:
        raise DfpipeError(f"{run.weights_path} is missing or altered: restore the run, or train again.")
    kind = model_class(run.model)
    try:
        config = type(kind.presets[run.size]).model_validate(run.config)
        with torch.device("meta"):  # random weights would cost seconds, and move the caller's generator
            model = kind(config)
        model.load_weights(load_file(run.weights_path))
        if model.inputs != run.inputs:
            raise ValueError("the inputs are another model's")
    except DfpipeError:
        raise
    except (ValueError, RuntimeError) as error:  # pydantic's, and torch's for a state dict that does not fit
        raise DfpipeError(
            f"{run.path / RECORD_FILE} does not describe the run's weights: restore the run, or train again."
        ) from error
    return model.eval()
