"""A run: a folder with trained weights, and the record of where they came from. Imports no torch."""

import hashlib
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_data_path
from pydantic import TypeAdapter

from dfpipe.detector.metrics import auc
from dfpipe.detector.model_code import ModelCode, describe_code
from dfpipe.detector.models import READY_DETECTORS
from dfpipe.errors import DfpipeError
from dfpipe.files import PathLike, file_sha256, local_path, replace_file
from dfpipe.fingerprint import Fingerprint
from dfpipe.records import Label, Settings, Size, Split
from dfpipe.terminal import say

FORMAT_VERSION = 2
RECORD_FILE = "run.json"  # written last: a run that has it is finished
WEIGHTS_FILE = "weights.safetensors"
VIDEOS_FILE = "videos.jsonl"
SCORES_FILE = "scores.sqlite"
CALIBRATION_FILE = "calibration.json"
PLAN_FILE = "plan.json"  # written first, by training
_READY_FOLDER = Path(__file__).parent / "ready"
_NOT_RECORDED = ("path", "ready", "custom")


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
    """A finished run: where it is, what its model needs, and what it was made from."""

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
    code: ModelCode | None = None
    epoch: int | None = None  # the one whose weights were kept, from 1
    validation_auc: float | None = None
    checkpoints: int | None = None  # that the validation videos chose among; format 1 did not count them
    weights_sha256: str = ""
    videos_sha256: str | None = None  # None in format 1
    finished: str = ""  # ISO 8601, UTC
    ready: str | None = None  # its name, where it is one of READY_DETECTORS
    # The class or the FILE.py:Class that the user gave for `code`.
    custom: Any = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return self.ready or self.path.resolve().name

    @property
    def reference(self) -> str:
        """What names it in `--run`, from any folder."""
        return self.ready or str(self.path.resolve())

    @property
    def own_folder(self) -> Path:
        """Where its kept scores and the user's threshold go, which is never into the installed package."""
        return (
            user_data_path("dfpipe") / f"{self.ready}-{self.weights_sha256[:12]}" if self.ready else self.path
        )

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
        """Format 1 has no hash, but its list ends with the videos behind its threshold and its AUC."""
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

    def accepts(self, settings: Settings) -> bool:
        """Whether clips and stills that were made with those settings are the kind that it was trained on."""
        names = [
            "faces",
            *["crop"] * (self.inputs != ("stills",)),
            *["residual"] * ("spectrum" in self.inputs),
        ]
        return all(getattr(settings, name) == getattr(self.settings, name) for name in names)

    def require_settings(self, settings: Settings) -> None:
        if not self.accepts(settings):
            options = " ".join(f"--{name} {value}" for name, value in asdict(self.settings).items())
            raise DfpipeError(
                f"The run {self.ready or self.path} needs {self.settings}, but the store has {settings}: "
                f"extract into another store with {options}."
            )


def open_run(path: Run | PathLike) -> Run:
    if isinstance(path, Run):
        return path
    ready = path if isinstance(path, str) and path in READY_DETECTORS else None
    folder = _READY_FOLDER / ready if ready else local_path(path)
    if not (folder / RECORD_FILE).is_file():
        if (folder / PLAN_FILE).is_file():
            raise DfpipeError(f"The run {folder} is not finished: repeat its `dfpipe train` with --resume.")
        raise DfpipeError(
            f"{folder} is not a run: name a folder that `dfpipe train` or `import-weights` made, or one of "
            f"{', '.join(READY_DETECTORS)}."
        )
    with _reading(folder, RECORD_FILE) as file:
        record = json.loads(file.read_bytes())
        require_version(folder, record["format_version"])
        return TypeAdapter(Run).validate_python({**record, "path": folder, "ready": ready, "custom": None})


def open_runs(paths: Iterable[Run | PathLike], models: Sequence[str | type] = ()) -> list[Run]:
    """The runs, each with the one of the user's `models` that it was trained with, if it needs one."""
    runs = [open_run(path) for path in paths]
    given = [(describe_code(model), model) for model in models]
    for code, _ in given:
        if not any(run.code and run.code.name == code.name for run in runs):
            raise DfpipeError(f"No run here was trained with a class {code.name}: leave out --model {code}.")
    return [_with_model(run, run.code, given) if run.code and not run.custom else run for run in runs]


def _with_model(run: Run, code: ModelCode, given: list[tuple[ModelCode, str | type]]) -> Run:
    if not (named := [it for it in given if it[0].name == code.name]):
        raise DfpipeError(
            f"The run {run.path} was trained with a model of the user's own, and a run never loads code by "
            f"itself: if you trust that file, add --model {code}."
        )
    found, model = max(named, key=lambda it: (it[0].sha256 == code.sha256, it[0].file == code.file))
    if found.sha256 != code.sha256:
        say(f"{found} has changed since the run {run.path} was trained, so its scores may differ.")
    return replace(run, code=found, custom=model)


def distinct_names(runs: Sequence[Run]) -> list[str]:
    """Each run's name, or its path where two share a name."""
    counts = Counter(run.name for run in runs)
    return [run.name if counts[run.name] == 1 or run.ready else os.path.join(".", run.path) for run in runs]  # noqa: PTH118


def newest_run(parent: PathLike = "runs") -> Run:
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
    recorded = {key: value for key, value in asdict(run).items() if key not in _NOT_RECORDED}
    record = {"format_version": FORMAT_VERSION, **recorded}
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
