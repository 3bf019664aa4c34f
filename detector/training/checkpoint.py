"""What training saves so that it can go on exactly where it stopped, and the signal that tells it to stop."""

import io
import json
import pickle
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from dfpipe.detector.run_folder import CHECKPOINT_FILE, LOG_FILE
from dfpipe.detector.training.step import TrainStep
from dfpipe.detector.training.validation import Validation
from dfpipe.errors import DfpipeError
from dfpipe.files import PARTIAL, replace_file


@dataclass
class State:
    """There is no generator in it: every draw follows from the seed and the step."""

    step: int = 0  # steps done
    log: list[dict[str, Any]] = field(default_factory=list)  # a line a finished epoch
    sums: dict[str, float] = field(default_factory=dict)  # losses and seconds of the epoch under way
    micro_batch: int = 0  # as it was fitted to a GPU's memory
    best: Validation | None = None
    best_epoch: int = 0  # from 1
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)


def save_checkpoint(folder: Path, state: State, stepper: TrainStep | None) -> None:
    """Without a stepper it holds only what a finished loop leaves, which is far smaller."""
    contents: dict[str, Any] = {"state": vars(state) | {"best": state.best and asdict(state.best)}}
    if stepper:
        contents |= {name: getattr(stepper, name).state_dict() for name in ("optimizer", "scaler")}
        contents["model"] = dict(stepper.model.saved_weights())
    for cut_off in folder.glob(f".{'?' * 32}{PARTIAL}"):  # a kill during a write leaves gigabytes behind
        cut_off.unlink(missing_ok=True)
    torch.save(contents, data := io.BytesIO())
    replace_file(folder / CHECKPOINT_FILE, data.getvalue())


def write_log(folder: Path, state: State) -> None:
    replace_file(folder / LOG_FILE, "".join(json.dumps(line) + "\n" for line in state.log))


def load_checkpoint(folder: Path, stepper: TrainStep) -> State:
    path = folder / CHECKPOINT_FILE
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise DfpipeError(f"{path} is damaged: delete it, and --resume starts this stage again.") from error
    if "model" in contents:
        stepper.model.load_weights(contents["model"])
    for name in ("optimizer", "scaler"):
        if contents.get(name):
            getattr(stepper, name).load_state_dict(contents[name])
    best = contents["state"]["best"]
    return State(**contents["state"] | {"best": best and Validation(best["auc"], best["loss"])})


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
