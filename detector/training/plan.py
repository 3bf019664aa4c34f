"""What a run is to be, and the folder in which it is to be made."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from dfpipe.detector import runs
from dfpipe.detector.data.selection import TrainingData
from dfpipe.detector.model_code import ModelCode
from dfpipe.detector.models.base import Config, Model
from dfpipe.detector.run_folder import SUCCESSOR_FOLDER, is_run, is_unused, place_for_run, read_own, start_run
from dfpipe.detector.runs import PLAN_FILE, Run
from dfpipe.errors import DfpipeError
from dfpipe.files import replace_file
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import Size

_FREE_ON_RESUME = ("micro_batch", "loader_workers", "checkpoint_minutes")  # they fit a run to a machine


@dataclass(frozen=True)
class Plan:
    """Everything that decides what a run becomes."""

    store: Store
    selection: TrainingData
    model: str
    kind: type[Model]
    size: Size
    config: Config
    seed: int
    pretrained: bool
    init: Run | None
    code: ModelCode | None = None  # of a model of the user's own

    def identity(self) -> dict[str, Any]:
        """All that must be the same for training to go on from a checkpoint."""
        videos = [
            (v.id, v.sha256, v.label, v.split, v.num_clips) for v in self.selection.train + self.selection.val
        ]
        return {
            "format_version": runs.FORMAT_VERSION,
            "model": self.model,
            "code": self.code and self.code.sha256,
            "size": self.size,
            "seed": self.seed,
            "pretrained": self.pretrained,
            "init": self.init and self.init.weights_sha256,
            **asdict(self.store.settings),
            **_flat(self.config.model_dump(mode="json")),
            "videos": hashlib.sha256(json.dumps(videos).encode()).hexdigest(),
        }

    def difference(self, folder: Path) -> str | None:
        """How the run in `folder` was started otherwise, if it was."""
        if not (recorded := read_own(folder / PLAN_FILE)):
            return "no plan that can be read"
        runs.require_version(folder, recorded.pop("format_version"))
        for key, value in self.identity().items():
            if recorded.get(key, value) != value:
                return "other videos" if key == "videos" else f"{key} = {recorded[key]}, not {value}"
        return None


def default_folder(plan: Plan, *, resume: bool, overwrite: bool) -> Path:
    """runs/<model>, or the next free number after it; with `resume`, the last of those with this plan."""
    name = re.sub(r"\W+", "-", plan.code.name if plan.code else plan.model) + "-tiny" * (plan.size == "tiny")
    series = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    if resume:
        earlier = sorted(Path("runs").glob(f"{name}*/{PLAN_FILE}"), key=lambda file: -file.stat().st_mtime)
        if same := [
            file.parent
            for file in earlier
            if not all(map(plan.difference, [file.parent, file.parent / SUCCESSOR_FOLDER]))
        ]:
            return same[0]
    return next(folder for folder in series if overwrite or not folder.exists())


def claim_folder(folder: Path, plan: Plan, *, resume: bool, overwrite: bool) -> tuple[Path, bool]:
    """Where to train for the run in `folder`, and whether work on this plan is there to go on from."""
    if plan.init and plan.init.path.resolve().is_relative_to(folder.resolve()):
        raise DfpipeError(f"{folder} holds the run of --init: give another --out.")
    if resume and not plan.difference(folder / SUCCESSOR_FOLDER):
        return folder / SUCCESSOR_FOLDER, True
    if resume and is_run(folder) and not is_unused(folder):
        if not (difference := plan.difference(folder)):
            return folder, True
        if not overwrite:
            raise DfpipeError(
                f"{folder} was started with {difference}: repeat its options, or give another --out."
            )
    return place_for_run(folder, overwrite=overwrite), False


def start_folder(folder: Path, plan: Plan) -> None:
    start_run(folder)
    replace_file(folder / PLAN_FILE, json.dumps(plan.identity(), indent=2) + "\n")


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif key not in _FREE_ON_RESUME:
            flat[prefix + key] = value
    return flat
