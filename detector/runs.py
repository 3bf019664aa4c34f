"""A run: a folder with trained weights, and the record of where they came from. Imports no torch."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from pipeline.errors import DfpipeError
from pipeline.records import Label
from pipeline.settings import Settings, Split

FORMAT_VERSION = 1
RECORD_FILE = "run.json"  # written last: a run that has it is finished
WEIGHTS_FILE = "weights.safetensors"
VIDEOS_FILE = "videos.jsonl"
PLAN_FILE = "plan.json"  # written first, by training

Size = Literal["paper", "tiny"]


@dataclass(frozen=True)
class Fingerprint:
    """What survives re-encoding, so that a copy of a training video can be found among test videos."""

    thumbnail: list[int] | None  # `Outcome.thumbnail`
    motion: list[float]  # of the video's first clip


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
    weights_sha256: str = ""
    finished: str = ""  # ISO 8601, UTC

    @property
    def weights_path(self) -> Path:
        return self.path / WEIGHTS_FILE

    @cached_property
    def videos(self) -> list[SeenVideo]:
        """The videos that it was trained and validated on."""
        adapter = TypeAdapter(SeenVideo)
        with _reading(self.path, VIDEOS_FILE) as file:
            return [adapter.validate_python(json.loads(line)) for line in file.read_bytes().splitlines()]

    @property
    def validation_scores(self) -> dict[str, float]:
        """By video id."""
        return {video.id: video.score for video in self.videos if video.score is not None}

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
    folder = Path(path)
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
    with replacing(run.path / VIDEOS_FILE) as file:
        file.write_text("".join(json.dumps(asdict(video)) + "\n" for video in videos))
    record = {"format_version": FORMAT_VERSION, **asdict(run)}
    del record["path"]
    record["weights_sha256"] = file_sha256(run.weights_path)
    record["finished"] = datetime.now(UTC).isoformat(timespec="microseconds")
    with replacing(run.path / RECORD_FILE) as file:
        file.write_text(json.dumps(record, indent=2, default=str) + "\n")
    return open_run(run.path)


def require_version(folder: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise DfpipeError(
            f"The run {folder} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade dfpipe."
        )


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which then takes the place of `path`: a crash leaves the old one or the new one."""
    partial = path.with_name(path.name + ".partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
