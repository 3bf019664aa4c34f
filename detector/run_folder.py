"""Locking a run's folder, knowing which of its files are dfpipe's, and replacing an old run safely."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dfpipe.detector.models import MODELS
from dfpipe.detector.runs import (
    CALIBRATION_FILE,
    PLAN_FILE,
    RECORD_FILE,
    SCORES_FILE,
    VIDEOS_FILE,
    WEIGHTS_FILE,
    Run,
    open_run,
)
from dfpipe.errors import DfpipeError
from dfpipe.files import PAGE_MARK, PARTIAL, OutputFolder, has_mark, not_ours, writing_to

CHECKPOINT_FILE = "checkpoint.pt"
LOG_FILE = "log.jsonl"
TENSORBOARD_FOLDER = "tensorboard"
EVENTS_PREFIX = "events.out.tfevents."
STAGES_FOLDER = "stages"
SUCCESSOR_FOLDER = ".successor"  # where the run is made that is to replace a finished one
REPORT_FOLDER = "report"
REPORT_FILES = ("report.html", "metrics.json", "metrics.csv", "scores.csv", "robustness.csv", "unscored.csv")
_LOCK_FILE = ".lock"
_TRAINING_NAMES = (CHECKPOINT_FILE, LOG_FILE, TENSORBOARD_FOLDER, STAGES_FOLDER, PLAN_FILE)


def read_own(file: Path) -> dict[str, Any] | None:
    """A run's record or plan, unless the file is something else of that name."""
    with suppress(OSError, ValueError):
        record = json.loads(file.read_bytes())
        if isinstance(record, dict) and {"format_version", "model", "size", "seed"} <= record.keys():
            return record
    return None


def is_run(folder: Path) -> bool:
    return bool(read_own(folder / PLAN_FILE) or read_own(folder / RECORD_FILE))


def is_unused(folder: Path) -> bool:
    """Empty, or left by a run that ended before it had anything to lose."""
    if not folder.is_dir():
        return False
    names = {path.name for path in folder.iterdir() if not path.name.endswith(PARTIAL)} - {_LOCK_FILE}
    return not names or (is_run(folder) and names <= {PLAN_FILE, LOG_FILE, TENSORBOARD_FOLDER})


def place_for_run(folder: Path, *, overwrite: bool) -> Path:
    """Where to make the run: in `folder`, or out of the way of a finished run that it will replace."""
    if not folder.exists() or is_unused(folder):
        return folder
    if not is_run(folder):
        raise DfpipeError(f"{folder} exists and is not a run: give --out a new or empty folder.")
    is_finished = (folder / RECORD_FILE).exists()
    if not overwrite and is_finished:
        raise DfpipeError(f"{folder} is a finished run: give another --out, or --overwrite to replace it.")
    if not overwrite:
        raise DfpipeError(f"{folder} is an unfinished run: resume it, --overwrite it, or give another --out.")
    if not read_own(folder / PLAN_FILE):  # imported weights, so any file of training's names is the user's
        for name in filter(os.path.lexists, (folder / name for name in _TRAINING_NAMES)):
            raise not_ours(name)
    return folder / SUCCESSOR_FOLDER if is_finished else folder


def lock_folder(folder: Path) -> FileLock:
    """Held until it is released or the process dies, so that two commands never write one run."""
    lock = FileLock(folder / _LOCK_FILE, blocking=False)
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


def start_run(place: Path) -> None:
    """Clears a `place_for_run` of any earlier attempt."""
    with writing_to(place):
        _clear(place)
        place.mkdir(exist_ok=True)


def finish_run(place: Path, folder: Path) -> Run:
    """Moves a finished run from its `place_for_run` to `folder`. After a crash it can be called again."""
    if place != folder:
        with writing_to(folder):
            if (folder / RECORD_FILE).exists():
                _clear(folder)
            files = [path for path in place.rglob("*") if path.is_file()]
            # The plan stays to the end, since --resume finds an interrupted move by it.
            for file in sorted(files, key=lambda it: (it == place / PLAN_FILE, it == place / RECORD_FILE)):
                os.renames(file, folder / file.relative_to(place))
    return open_run(folder)


def discard_if_unused(folder: Path) -> None:
    """Removes a successor that failed before it had anything to resume from."""
    if is_unused(place := folder / SUCCESSOR_FOLDER):
        _clear(place)
        with suppress(OSError):
            place.rmdir()


@contextmanager
def reserving(folder: Path, num_bytes: int) -> Iterator[None]:
    """Reserves the disk space of the finished run, so that a disk that fills meanwhile cannot lose it."""
    reserve = folder / f".reserve{PARTIAL}"
    try:
        with writing_to(folder):
            reserve.write_bytes(bytes(num_bytes))
        yield
    finally:
        reserve.unlink(missing_ok=True)


def report_folder(folder: Path) -> OutputFolder:
    """A folder for a report, knowing which of its files an earlier report wrote."""
    output = OutputFolder(folder)
    if has_mark(folder / "report.html", PAGE_MARK):
        output.adopt(REPORT_FILES)
    return output


def _clear(folder: Path) -> None:
    """Removes a run's own files and its report, and nothing that its user has put beside them."""
    report_folder(folder / REPORT_FOLDER).clear()
    stages = [stage for stage in (folder / STAGES_FOLDER).glob("*") if stage.name in MODELS]
    for stage in stages:
        _clear(stage)
    files = [*(folder / TENSORBOARD_FOLDER).glob(f"{EVENTS_PREFIX}*"), *folder.glob(f".*{PARTIAL}")]
    # The record and the plan go last, so that a folder half cleared is still known as a run.
    names = (
        SCORES_FILE,
        CHECKPOINT_FILE,
        WEIGHTS_FILE,
        VIDEOS_FILE,
        CALIBRATION_FILE,
        LOG_FILE,
        PLAN_FILE,
        RECORD_FILE,
    )
    for file in [*files, *(folder / name for name in names)]:
        file.unlink(missing_ok=True)
    for emptied in [*stages, folder / STAGES_FOLDER, folder / TENSORBOARD_FOLDER]:
        with suppress(OSError):
            emptied.rmdir()
