"""A model's weights, to and from a run's folder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors.torch import load_file, save
from torch.overrides import TorchFunctionMode

from dfpipe.detector.hub import fetch_checked
from dfpipe.detector.models import model_class
from dfpipe.detector.models.base import Model
from dfpipe.detector.models.custom import custom_class
from dfpipe.detector.models.gend import AUTHORS_FILE
from dfpipe.detector.runs import RECORD_FILE, WEIGHTS_FILE, Run
from dfpipe.errors import DfpipeError
from dfpipe.files import file_sha256, replace_file


def save_weights(state: Mapping[str, torch.Tensor], folder: Path) -> None:
    replace_file(
        folder / WEIGHTS_FILE,
        save({key: value.clone(memory_format=torch.contiguous_format) for key, value in state.items()}),
    )


def load_model(run: Run) -> Model:
    """The run's model as it was trained, on the CPU."""
    path = fetch_checked(AUTHORS_FILE) if run.ready == "gend" else run.weights_path
    if run.ready != "gend" and not (path.is_file() and file_sha256(path) == run.weights_sha256):
        raise DfpipeError(f"{path} is missing or altered: restore the run, or train again.")
    kind = custom_class(run.custom) if run.custom else model_class(run.model)
    cause = f"does not fit {run.code}" if run.custom else "does not describe the run's weights"
    unfit = DfpipeError(f"{run.path / RECORD_FILE} {cause}: restore the run and its model, or train again.")
    try:
        config = type(kind.preset(run.size)).model_validate(run.config)
    except ValidationError as error:
        raise unfit from error
    # Random weights would cost seconds. But a user's model may hold tensors that are not in its state dict.
    with torch.random.fork_rng([]), nullcontext() if run.custom else _without_weights():
        model = kind.build(config)
    try:
        model.load_weights(load_file(path))
    except RuntimeError as error:  # torch's word for a state dict that does not fit
        raise unfit from error
    if tuple(model.inputs) != run.inputs:
        raise unfit
    return model.eval()


class _NoNormalDraws(TorchFunctionMode):
    """On the meta device these draws import torch's compiler, which takes as long as importing torch."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.randn:
            return torch.empty(*args, **kwargs)
        if func in (torch.Tensor.normal_, torch.nn.init.normal_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


@contextmanager
def _without_weights() -> Iterator[None]:
    """Models that are built inside have shapes, but no values until their weights are loaded."""
    with torch.device("meta"), _NoNormalDraws():
        yield
