"""What a run is to be, and the folder that it may be written to."""

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from detector import runs, threshold
from detector.models.base import Config
from detector.runs import PLAN_FILE, RECORD_FILE, Run, Size
from detector.training.selection import Selection
from pipeline.errors import DfpipeError
from pipeline.store.reader import Store

CHECKPOINT_FILE = "checkpoint.pt"
LOG_FILE = "log.jsonl"
TENSORBOARD_FOLDER = "tensorboard"
STAGES_FOLDER = "stages"
LOCK_FILE = ".lock"
# The record goes first and the plan last, so that a folder half cleared is still known as an unfinished run.
_FILES = (RECORD_FILE, CHECKPOINT_FILE, runs.WEIGHTS_FILE, runs.VIDEOS_FILE, threshold.FILE_NAME, LOG_FILE)
_FREE_ON_RESUME = ("micro_batch", "checkpoint_minutes")  # they fit a run to a machine


@dataclass(frozen=True)
class Plan:
    store: Store
    selection: Selection
    model: str
    size: Size
    config: Config
    seed: int
    pretrained: bool
    init: Run | None

    def identity(self) -> dict[str, Any]:
        """All that must be the same for training to go on from a checkpoint."""
        videos = [
            (v.id, v.sha256, v.label, v.split, v.num_clips) for v in self.selection.train + self.selection.val
        ]
        return {
            "format_version": runs.FORMAT_VERSION,
            "model": self.model,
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
        try:
            recorded = json.loads((folder / PLAN_FILE).read_bytes())
        except (OSError, ValueError):
            return "no plan that can be read"
        runs.require_version(folder, recorded.pop("format_version"))
        for key, value in self.identity().items():
            if recorded.get(key, value) != value:
                return "other videos" if key == "videos" else f"{key} = {recorded[key]}, not {value}"
        return None


def default_folder(plan: Plan, *, resume: bool, overwrite: bool) -> Path:
    """runs/<model>, or the next free number after it; with `resume`, the last of those with this plan."""
    name = plan.model if plan.size == "paper" else f"{plan.model}-{plan.size}"
    series = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    if resume:
        earlier = sorted(Path("runs").glob(f"{name}*/{PLAN_FILE}"), key=lambda file: -file.stat().st_mtime)
        if same := [file.parent for file in earlier if not plan.difference(file.parent)]:
            return same[0]
    return next(folder for folder in series if overwrite or not folder.exists())


def check_folder(folder: Path, plan: Plan, *, resume: bool, overwrite: bool) -> bool:
    """Whether the folder holds work on this plan to go on from. Refuses one that is not ours to write."""
    if plan.init and plan.init.path.resolve().is_relative_to(folder.resolve()):
        raise DfpipeError(f"{folder} holds the run of --init: give another --out.")
    if resume and is_run(folder) and not _is_unused(folder):
        if not (difference := plan.difference(folder)):
            return True
        if not overwrite:
            raise DfpipeError(
                f"{folder} was started with {difference}: repeat its options, or give another --out."
            )
    require_writable(folder, overwrite=overwrite)
    return False


def require_writable(folder: Path, *, overwrite: bool) -> None:
    if not folder.exists() or _is_unused(folder) or (overwrite and is_run(folder)):
        return
    if (folder / RECORD_FILE).exists() and is_run(folder):
        raise DfpipeError(f"{folder} is a finished run: give another --out, or --overwrite to replace it.")
    if is_run(folder):
        raise DfpipeError(
            f"{folder} is an unfinished run: --resume it, --overwrite it, or give another --out."
        )
    raise DfpipeError(f"{folder} exists and is not a run: give --out a new or empty folder.")


def is_run(folder: Path) -> bool:
    return (folder / PLAN_FILE).is_file() or all(
        (folder / name).is_file() for name in (RECORD_FILE, runs.VIDEOS_FILE)
    )


def lock_folder(folder: Path) -> FileLock:
    """Held until it is released or the process dies, so that two commands never write one run."""
    lock = FileLock(folder / LOCK_FILE, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise DfpipeError(
            f"Another command is writing {folder}: wait for it, or give another --out."
        ) from error
    except OSError as error:
        raise DfpipeError(f"{folder} cannot be written ({error.strerror}): give another --out.") from error
    return lock


def clear_folder(folder: Path) -> None:
    """Remove a run's own files, and nothing that its user has put beside them."""
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)
    for name in (TENSORBOARD_FOLDER, STAGES_FOLDER):
        if (folder / name).exists():
            shutil.rmtree(folder / name)
    (folder / PLAN_FILE).unlink(missing_ok=True)


def start_folder(folder: Path, plan: Plan) -> None:
    clear_folder(folder)
    with runs.replacing(folder / PLAN_FILE) as file:
        file.write_text(json.dumps(plan.identity(), indent=2) + "\n")


def _is_unused(folder: Path) -> bool:
    """Empty, or left by a run that ended before it had anything to lose."""
    if not folder.is_dir():
        return False
    names = {path.name for path in folder.iterdir()} - {LOCK_FILE, f"{PLAN_FILE}.partial"}
    return not names or (PLAN_FILE in names and names <= {PLAN_FILE, LOG_FILE, TENSORBOARD_FOLDER})


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif key not in _FREE_ON_RESUME:
            flat[prefix + key] = value
    return flat
