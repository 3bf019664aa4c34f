"""A run: a folder with trained weights, and the record of where they came from. Imports no torch."""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from dfpipe.detector.metrics import auc
from dfpipe.errors import DfpipeError
from dfpipe.files import file_sha256, local_path, replace_file
from dfpipe.fingerprint import Fingerprint
from dfpipe.records import Label, Settings, Size, Split

FORMAT_VERSION = 2
RECORD_FILE = "run.json"  # written last: a run that has it is finished
WEIGHTS_FILE = "weights.safetensors"
VIDEOS_FILE = "videos.jsonl"
SCORES_FILE = "scores.sqlite"
CALIBRATION_FILE = "calibration.json"
PLAN_FILE = "plan.json"  # written first, by training


@dataclass(frozen=True)
class SeenVideo:
    """A video that shaped the weights, in this run or in one that it started from."""

    id: str
    dataset: str
    path: str
    label: Label
    sha256: str
    group: str
    role: Literal["train", "val"]
    fingerprint: Fingerprint
    score: float | None = None  # of this run's own validation videos, by the weights that it kept


@dataclass(frozen=True)
class Run:
    path: Path
    model: str
    size: Size
    config: dict[str, Any] = field(repr=False)  # whole: no value depends on a release's defaults
    inputs: tuple[str, ...]  # the arrays of a clip that scoring reads
    settings: Settings  # what its clips must be made with
    seed: int | None = None  # None for imported weights, as is `store`
    store: Path | None = None
    datasets: tuple[str, ...] = ()  # that it was trained on
    methods: tuple[str, ...] = ()
    compressions: tuple[str, ...] = ()
    seen_splits: dict[str, tuple[Split, ...]] = field(default_factory=dict)  # whole, by imported weights
    started_from: str | None = None  # the run of `--init`, or the imported file
    epoch: int | None = None  # the one whose weights were kept, from 1
    validation_auc: float | None = None
    checkpoints: int | None = None  # that the validation videos chose among; format 1 did not count them
    weights_sha256: str = ""
    videos_sha256: str | None = None  # None in format 1
    finished: str = ""  # ISO 8601, UTC

    @property
    def weights_path(self) -> Path:
        return self.path / WEIGHTS_FILE

    @cached_property
    def videos(self) -> list[SeenVideo]:
        """The videos that it was trained and validated on."""
        adapter = TypeAdapter(SeenVideo)
        with _reading(self.path, VIDEOS_FILE) as file:
            content = file.read_bytes()
            videos = [adapter.validate_python(json.loads(line)) for line in content.splitlines()]
            if not self._is_whole(content, videos):
                raise ValueError("the list is not the one that was written")
            return videos

    @property
    def num_checkpoints(self) -> int:
        """How many sets of weights the validation videos chose among, at most."""
        stages = [self.config, *(it for it in self.config.values() if isinstance(it, dict))]
        validations = (math.ceil(it.get("epochs", 1) / it.get("validate_every", 1)) for it in stages)
        return self.checkpoints or math.prod(validations)

    def _is_whole(self, content: bytes, videos: list[SeenVideo]) -> bool:
        """Format 1 has no hash, but its list ends with the videos that the threshold and the AUC came
        from.
        """
        if self.videos_sha256 or self.validation_auc is None:
            return self.videos_sha256 in (None, hashlib.sha256(content).hexdigest())
        scored = [video for video in videos if video.score is not None]
        calibration = self.path / CALIBRATION_FILE
        record = json.loads(calibration.read_bytes()) if calibration.is_file() else {"videos": []}
        genuine = record["videos"] + record.get("earlier_videos", [])
        validated = {it["sha256"] for it in genuine if not it["group"].startswith("calibration/")}
        return (
            validated <= {video.sha256 for video in videos}
            and len({video.label for video in scored}) == 2
            and math.isclose(
                auc([it.label == "fake" for it in scored], [it.score or 0 for it in scored]),
                self.validation_auc,
            )
        )

    def require_settings(self, settings: Settings) -> None:
        """Refuse clips of another kind than the weights were trained on."""
        names = ["crop", "faces", *(["residual"] if "spectrum" in self.inputs else [])]
        if any(getattr(settings, name) != getattr(self.settings, name) for name in names):
            options = " ".join(f"--{name} {value}" for name, value in asdict(self.settings).items())
            raise DfpipeError(
                f"The run {self.path} needs {self.settings}, but the store has {settings}: "
                f"extract into another store with {options}."
            )


def open_run(path: Run | str | os.PathLike[str]) -> Run:
    if isinstance(path, Run):
        return path
    folder = local_path(path)
    if not (folder / RECORD_FILE).is_file():
        if (folder / PLAN_FILE).is_file():
            raise DfpipeError(f"The run {folder} is not finished: repeat its `dfpipe train` with --resume.")
        raise DfpipeError(
            f"{folder} is not a run: name a folder that `dfpipe train` or `import-weights` made."
        )
    with _reading(folder, RECORD_FILE) as file:
        record = json.loads(file.read_bytes())
        require_version(folder, record["format_version"])
        return TypeAdapter(Run).validate_python({**record, "path": folder})


def newest_run(parent: str | os.PathLike[str] = "runs") -> Run:
    """The run that finished last. A record that cannot be read is an error: it might be the newest."""
    runs = [open_run(record.parent) for record in Path(parent).glob(f"*/{RECORD_FILE}")]
    if not runs:
        raise DfpipeError(
            f"{parent}/ has no finished run: make one with `dfpipe train`, or name one with --run."
        )
    return max(runs, key=lambda run: run.finished)


def publish_run(run: Run, videos: Iterable[SeenVideo]) -> Run:
    """Finish a run whose weights are in place."""
    lines = "".join(json.dumps(asdict(video)) + "\n" for video in videos).encode()
    replace_file(run.path / VIDEOS_FILE, lines)
    record = {"format_version": FORMAT_VERSION, **asdict(run)}
    del record["path"]
    record["weights_sha256"] = file_sha256(run.weights_path)
    record["finished"] = datetime.now(UTC).isoformat(timespec="microseconds")
    record["videos_sha256"] = hashlib.sha256(lines).hexdigest()
    replace_file(run.path / RECORD_FILE, json.dumps(record, indent=2, default=str) + "\n")
    return open_run(run.path)


def require_version(folder: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise DfpipeError(
            f"The run {folder} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade dfpipe."
        )


@contextmanager
def _reading(folder: Path, name: str) -> Iterator[Path]:
    try:
        yield folder / name
    except DfpipeError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DfpipeError(
            f"{folder / name} is missing or damaged: restore the run, or train again."
        ) from error
