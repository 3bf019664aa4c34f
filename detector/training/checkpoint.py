"""All that training needs to go on exactly where it stopped, and the signal that tells it to stop."""

import pickle
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from detector.runs import replacing
from detector.training.plan import CHECKPOINT_FILE
from detector.training.step import Stepper
from detector.training.validation import Validation
from pipeline.errors import DfpipeError


@dataclass
class State:
    """There is no generator in it: every draw follows from the seed and the step."""

    step: int = 0  # steps done
    log: list[dict[str, Any]] = field(default_factory=list)  # a line a finished epoch
    sums: dict[str, float] = field(default_factory=dict)  # losses and seconds of the epoch under way
    best: Validation | None = None
    best_epoch: int = 0  # from 1
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)


def save_checkpoint(folder: Path, state: State, stepper: Stepper) -> None:
    contents = {
        "state": vars(state) | {"best": state.best and asdict(state.best)},
        "model": stepper.model.state_dict(),
        "optimizer": stepper.optimizer.state_dict(),
        "scaler": stepper.scaler.state_dict(),
    }
    with replacing(folder / CHECKPOINT_FILE) as file:
        torch.save(contents, file)


def load_checkpoint(folder: Path, stepper: Stepper) -> State:
    path = folder / CHECKPOINT_FILE
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise DfpipeError(f"{path} is damaged: delete it, and --resume starts this stage again.") from error
    stepper.model.load_state_dict(contents["model"])
    stepper.optimizer.load_state_dict(contents["optimizer"])
    if contents["scaler"]:
        stepper.scaler.load_state_dict(contents["scaler"])
    best = contents["state"]["best"]
    return State(**contents["state"] | {"best": best and Validation(**best)})


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Set by SIGTERM or Ctrl-C, in place of ending the process. A second Ctrl-C ends it at once."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # no other thread can take signals
        yield requested
        return

    def request(number: int, _: object) -> None:
        if number == signal.SIGINT and requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    before = {number: signal.signal(number, request) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
