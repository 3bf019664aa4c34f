"""Every command's options, declared once. The command line and the Python API are both made from them.

To add an option, add a field to its command's class. Its `help` serves `--help` and `help()` alike.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from typing import TYPE_CHECKING, Any, get_args

import click

from dfpipe.detector.models import MODELS, READY_DETECTORS
from dfpipe.errors import DfpipeError
from dfpipe.files import PathLike, local_path
from dfpipe.records import Crop, Device, Faces, Residual, Size, Split

if TYPE_CHECKING:
    from dfpipe.detector.runs import Run
    from dfpipe.pipeline.store.reader import Store

DEFAULT_STORE = "store.zarr"


class _Path(click.ParamType):
    """A local path. A run or a store that is already open stands for its own."""

    name = "path"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return local_path(value if isinstance(value, str | os.PathLike) else value.path)


class _Run(_Path):
    """A run's folder, or the name of a ready detector, which stays text: `./gend` is a folder."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if isinstance(value, str) and value.lower() in READY_DETECTORS:
            return value.lower()
        return super().convert(value, param, ctx) if isinstance(value, str | os.PathLike) else value


class _Rate(click.ParamType):
    name = "rate"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        text = str(value).strip()
        with suppress(ValueError):
            if 1e-6 <= (rate := float(text.removesuffix("%")) / (100 if "%" in text else 1)) < 1:
                return rate
        self.fail(f"{value!r} is no rate between 0.000001 and 1: write it as 0.05 or 5%.")


PATH, RUN, COUNT = _Path(), _Run(), click.IntRange(0)


def option(
    default: Any, help: str, kind: Any = None, *, metavar: str | None = None, flags: str | None = ""
) -> Any:
    """A field that is an option too. A default of `()` makes it repeatable, and a bool makes it a flag.

    `kind` is a click type or a Literal. `flags` is "argument" for a positional one, "both" for
    --name/--no-name with no default, and None for Python only.
    """
    kind = click.Choice(get_args(kind), case_sensitive=False) if get_args(kind) else kind
    return field(default=default, metadata={"help": help, "type": kind, "metavar": metavar, "flags": flags})


def several(value: object) -> tuple[Any, ...]:
    """The values of a repeatable option, which in Python may be given one value or any iterable of them."""
    return (
        (value,) if isinstance(value, str) or not isinstance(value, Iterable | None) else tuple(value or ())
    )


@dataclass
class Options:
    """Checks and converts its values as the command line does, so that both give the same errors."""

    def __post_init__(self) -> None:
        for it in fields(self):
            given, kind = getattr(self, it.name), it.metadata["type"] or (lambda value: value)
            try:
                if it.default == () or str(it.metadata["metavar"]).endswith("..."):
                    given = tuple(map(kind, several(given)))
                elif given is not None:
                    given = kind(given)
            except click.BadParameter as error:
                raise DfpipeError(f"The value of {it.name} cannot be used: {error.message}") from None
            setattr(self, it.name, given)


def _store() -> Any:
    return option(DEFAULT_STORE, "The store to read.", PATH, metavar="STORE")


def _root() -> Any:
    return option(
        None, "The download, or a folder above it. Default: $DFPIPE_DATA, then ./data.", PATH, metavar="DIR"
    )


def _compression() -> Any:
    return option((), "raw, c23 or c40. Default: c23.", str.lower, metavar="NAME")


def _device() -> Any:
    return option("auto", "Where to compute. auto takes a GPU where there is one.", Device)


def _false_alarms() -> Any:
    help = "The share of genuine videos that may be flagged, as 0.01 or 1%. Default: 5%, or as calibrated."
    return option(None, help, _Rate())


def _model() -> Any:
    return option(
        (),
        "The model of your own that a run was trained with. In Python it may be the class.",
        metavar="FILE.py:Class",
    )


def _overwrite() -> Any:
    return option(False, "Replace the run that is in the output folder, once the new one is whole.")


@dataclass
class ExtractOptions(Options):
    dataset: PathLike = option(MISSING, "A known name (ff++, celebdf, ...), a CSV, a manifest or a folder.")
    _: KW_ONLY
    out: PathLike = option(DEFAULT_STORE, "The store to make or add to.", PATH, metavar="STORE")
    root: PathLike | None = _root()
    split: Sequence[str] = option((), "Only the videos of this split. Default: all.", Split)
    compression: Sequence[str] = _compression()
    max_clips: int | None = option(
        None,
        "Keep each face's first N clips; 0 is all. Default: 8, and the protocol's for test videos.",
        COUNT,
        metavar="N",
    )
    perturb: Sequence[str] = option(
        (), "Make perturbed copies, such as noise:3, or all.", metavar="NAME:LEVEL"
    )
    crop: Crop | None = option(None, "How clips are cut out. Default: the store's, or aligned.", Crop)
    residual: Residual | None = option(
        None, "What the spectrum is taken of. Default: the store's, or wrapped.", Residual
    )
    faces: Faces | None = option(
        None, "The face detector; cascade needs no download. Default: the store's, or insightface.", Faces
    )
    masks: bool = option(False, "Add where each fake differs from its original, for training LTTD.")
    redo: bool = option(
        False, "Make the videos again that an earlier release extracted. Their scores will change."
    )
    workers: int | None = option(
        None, "Worker processes; 0 works in this one. Default: one a core.", COUNT, metavar="N"
    )
    scheduler: str | None = option(None, "Run on the Dask cluster at this address.", metavar="ADDRESS")
    device: Device = _device()
    dry_run: bool = option(False, "Work out the plan and its disk space, and change nothing.")


@dataclass
class InfoOptions(Options):
    store: PathLike = _store()
    _: KW_ONLY
    verify: bool = option(False, "Read every byte, and mark damaged videos to be extracted again.")
    sheet: PathLike | None = option(
        None, "Draw crops and their spectra into this picture.", PATH, metavar="FILE.png"
    )


@dataclass
class TrainOptions(Options):
    store: "Store | PathLike" = _store()
    _: KW_ONLY
    model: str | type | None = option(
        None,
        f"{', '.join(MODELS)}, timm:NAME, or your own as FILE.py:Class, which in Python may be the class. "
        "Default: that of the run to start from, or else pwtf on a GPU and builtin on a CPU. There a tiny "
        "network, or one from random weights, is spectral.",
        metavar="MODEL",
    )
    dataset: Sequence[str] = option(
        (), "A data set in the store. Default: ff++, or else all.", str, metavar="NAME"
    )
    method: Sequence[str] = option((), "A forgery method to train on. Default: all.", metavar="NAME")
    compression: Sequence[str] = _compression()
    out: PathLike | None = option(None, "The run's folder. Default: runs/<model>.", PATH, metavar="RUN")
    size: Size | None = option(
        None,
        "tiny is a small form, for tests and laptops. Default: paper, or that of the run to start from.",
        Size,
    )
    epochs: int | None = option(
        None, "Epochs for each stage. Default: the model's.", click.IntRange(1), metavar="N"
    )
    seed: int = option(0, "The seed of every random choice.", COUNT, metavar="N")
    resume: bool = option(False, "Go on from the last checkpoint, or start if there is none.")
    init: "Run | PathLike | None" = option(None, "Start from this run's weights.", RUN, metavar="RUN")
    config: PathLike | Mapping[str, Any] | None = option(
        None, "Changes to the model's settings: a TOML file, or in Python a dictionary.", metavar="FILE.toml"
    )
    set: Sequence[str] = option(
        (), "Change one setting, such as learning_rate=0.001.", str, metavar="KEY=VALUE"
    )
    pretrained: bool = option(True, "Start from public pretrained weights, where the model has any.")
    overwrite: bool = _overwrite()
    device: Device = _device()


@dataclass
class ImportWeightsOptions(Options):
    file: PathLike = option(MISSING, "The authors' checkpoint.", PATH, metavar="FILE", flags="argument")
    _: KW_ONLY
    out: PathLike = option(MISSING, "The run to make.", PATH, metavar="RUN")
    overwrite: bool = _overwrite()


@dataclass
class ReportOptions(Options):
    split: Sequence[str] = option(
        (),
        "A data set's test videos, or its :val, :train or :all. Default: those that the run was trained on.",
        str,
        metavar="NAME[:PART]",
    )
    _: KW_ONLY
    run: "Run | PathLike | Sequence[Run | PathLike]" = option(
        (),
        "A run to score, or gend or builtin. Default: the newest in runs/, or none with --scores.",
        RUN,
        metavar="RUN",
    )
    model: str | type | Sequence[str | type] = _model()
    scores: PathLike | Sequence[PathLike] = option(
        (),
        "Another tool's scores: a table with a path or name, and a score that is higher for a fake.",
        PATH,
        metavar="FILE.csv",
    )
    store: "Store | PathLike | Sequence[Store | PathLike] | None" = option(
        (),
        "A store to read or make. Default: a run's own, or a new one with its settings.",
        PATH,
        metavar="STORE",
    )
    out: PathLike | None = option(
        None,
        "The folder for the report. Default: report/ in the first run, or else a folder in reports/.",
        PATH,
        metavar="DIR",
    )
    compression: Sequence[str] = _compression()
    videos: PathLike | None = option(
        None, "Score only the names in this file, one a line.", PATH, metavar="FILE"
    )
    root: PathLike | None = _root()
    false_alarms: float | None = _false_alarms()
    shuffled: bool | None = option(
        None,
        "Score all videos again with each clip's frames shuffled, or none. Default: a sample of them.",
        flags="both",
    )
    device: Device = _device()
    caveat: str | None = option(None, "A sentence to head the page.", flags=None)


def _videos(help: str) -> Any:
    return option(MISSING, help, PATH, metavar="VIDEO...", flags="argument")


@dataclass
class ScanOptions(Options):
    videos: PathLike | Iterable[PathLike] = _videos("Videos or pictures, or folders of them.")
    _: KW_ONLY
    run: "Run | PathLike | Sequence[Run | PathLike] | None" = option(
        (),
        "A run, or gend or builtin. Default: the newest in runs/, or else both of those.",
        RUN,
        metavar="RUN",
    )
    model: str | type | Sequence[str | type] = _model()
    out: PathLike | None = option(
        None, "Write a page for each video, and an index, into this folder.", PATH, metavar="DIR"
    )
    false_alarms: float | None = _false_alarms()
    max_clips: int = option(
        0, "Look at only N places spread over each video; 0 is all of it.", COUNT, metavar="N"
    )
    device: Device = _device()


@dataclass
class CalibrateOptions(Options):
    videos: PathLike | Iterable[PathLike] = _videos(
        "Videos that are known to be genuine, or folders of them."
    )
    _: KW_ONLY
    run: "Run | PathLike | None" = option(
        None, "A run, or gend or builtin. Default: the newest in runs/.", RUN, metavar="RUN"
    )
    model: str | type | Sequence[str | type] = _model()
    false_alarms: float | None = _false_alarms()
    device: Device = _device()


@dataclass
class RemoveOptions(Options):
    dataset: str = option(MISSING, "The data set, by its name in the store.", str, metavar="NAME")
    _: KW_ONLY
    store: "Store | PathLike" = option(DEFAULT_STORE, "The store.", PATH, metavar="STORE")
    perturb: Sequence[str] = option(
        (), "Remove only these perturbed copies, such as noise:3, or all.", metavar="NAME:LEVEL"
    )
    yes: bool = option(False, "Do not ask first.")


@dataclass
class DemoOptions(Options):
    out: PathLike = option("dfpipe-demo", "The folder that everything goes into.", PATH, metavar="DIR")
