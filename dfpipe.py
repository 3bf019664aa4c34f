"""Find forged faces in video by how single pixels flicker over time.

This is the public API, and the only place that joins `pipeline` and `detector`. Each function imports what
it needs when it is called, so that reading a store loads no torch, and training loads no Dask.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from pipeline.console import say
from pipeline.errors import DamagedStoreError, DfpipeError
from pipeline.files import OutputFolder, local_path, make_folder, not_ours
from pipeline.records import Clip, Video
from pipeline.settings import Crop, Device, Faces, Residual, Split
from pipeline.spectrum import spectrum
from pipeline.store.reader import Store, open_store

if TYPE_CHECKING:
    from detector.dataset import ClipDataset
    from detector.inference import Detector
    from detector.report.build import Report
    from detector.runs import Run
    from detector.scan.results import ScanResult
    from detector.threshold import Calibration
    from pipeline.extraction.run import Extraction
    from pipeline.isolated import IsolatedClips
    from pipeline.summary import StoreInfo

__all__ = [
    "Clip",
    "ClipDataset",
    "DamagedStoreError",
    "DfpipeError",
    "Store",
    "Video",
    "calibrate",
    "demo",
    "extract",
    "import_weights",
    "info",
    "iter_scan",
    "load_detector",
    "open_store",
    "report",
    "scan",
    "spectrum",
    "train",
]

PathLike = str | Path
DEFAULT_STORE = "store.zarr"


def __getattr__(name: str) -> object:
    if name == "ClipDataset":  # it brings torch
        from detector.dataset import ClipDataset

        return ClipDataset
    raise AttributeError(f"module 'dfpipe' has no attribute {name!r}")


def extract(
    dataset: PathLike,
    *,
    out: PathLike = DEFAULT_STORE,
    root: PathLike | None = None,
    split: Split | Sequence[Split] = (),
    compression: str | Sequence[str] = (),
    max_clips: int | None = None,
    perturb: str | Sequence[str] = (),
    crop: Crop | None = None,
    residual: Residual | None = None,
    faces: Faces | None = None,
    masks: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    device: Device = "auto",
    dry_run: bool = False,
) -> Extraction:
    """Add a data set's face clips and spectra to a store, doing only what is missing.

    `crop`, `residual` and `faces` default to the store's own, or to aligned, wrapped and insightface.
    `masks` adds where each fake differs from its original, which LTTD trains with.
    """
    from pipeline.extraction import run
    from pipeline.perturb import parse_perturbations

    _require_choices(split=(split, Split), crop=(crop, Crop), residual=(residual, Residual))
    _require_choices(faces=(faces, Faces), device=(device, Device))
    for name, number in {"max_clips": max_clips, "workers": workers}.items():
        if number is not None and number < 0:
            raise DfpipeError(f"{name} must be 0 or more, not {number}.")
    choices = {"crop": crop, "residual": residual, "faces": faces}
    return run.extract(
        dataset,
        local_path(out).absolute(),
        data_root=root,
        splits=_several(split),
        compressions=[name.lower() for name in _several(compression)],
        perturbations=parse_perturbations(_several(perturb)),
        max_clips=max_clips,
        choices={name: value for name, value in choices.items() if value},
        workers=workers,
        scheduler=scheduler,
        device=device,
        dry_run=dry_run,
        masks=masks,
    )


def info(
    store: PathLike = DEFAULT_STORE, *, verify: bool = False, sheet: PathLike | None = None
) -> StoreInfo:
    """What a store holds. `verify` reads every byte and marks damaged videos; `sheet` is a PNG to write."""
    from pipeline.sheet import write_sheet
    from pipeline.store import spares
    from pipeline.store.verify import verify_store
    from pipeline.summary import StoreInfo

    restored = spares.repair(open_store(store).path) if verify else []
    damaged = verify_store(open_store(store)) if verify else []
    opened = open_store(store)
    if sheet:
        write_sheet(opened, local_path(sheet))
    return StoreInfo(opened.path, opened.settings, opened.videos(), damaged, restored)


def train(
    store: Store | PathLike = DEFAULT_STORE,
    *,
    model: str | None = None,
    dataset: str | Sequence[str] = (),
    method: str | Sequence[str] = (),
    compression: str | Sequence[str] = (),
    out: PathLike | None = None,
    size: Literal["paper", "tiny"] = "paper",
    epochs: int | None = None,
    seed: int = 0,
    resume: bool = False,
    init: Run | PathLike | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    device: Device = "auto",
    pretrained: bool = True,
    overwrite: bool = False,
) -> Run:
    """Train a detector, choosing its checkpoint and threshold on validation videos."""
    from pipeline.extraction.run import update_for_training

    path = open_store(store.path if isinstance(store, Store) else store).path
    out = out and local_path(out)
    catalogue = update_for_training(path, device)
    names = [stored.name if (stored := catalogue.lookup(str(it))) else it for it in _several(dataset)]
    from detector import training

    return training.train(
        open_store(path),
        model=model,
        datasets=names,
        methods=_several(method),
        compressions=_several(compression),
        out=out,
        size=size,
        epochs=epochs,
        seed=seed,
        resume=resume,
        init=init,
        config=config,
        device=device,
        pretrained=pretrained,
        overwrite=overwrite,
    )


def import_weights(file: PathLike, *, out: PathLike, overwrite: bool = False) -> Run:
    """Make a run of the authors' PwTF or FTCN checkpoint."""
    from detector import import_weights

    return import_weights.import_weights(file, out=out, overwrite=overwrite)


def load_detector(run: Run | PathLike, *, device: Device = "auto") -> Detector:
    """A run's network in its fast form, for `.logits(frames, spectra)`."""
    from detector import inference

    return inference.load_detector(run, device=device)


def report(
    split: str | Sequence[str] = (),
    *,
    run: Run | PathLike | Sequence[Run | PathLike] = (),
    store: Store | PathLike | None = None,
    out: PathLike | None = None,
    compression: str | Sequence[str] = (),
    videos: PathLike | None = None,
    root: PathLike | None = None,
    false_alarms: float | None = None,
    shuffled: bool = True,
    device: Device = "auto",
    caveat: str | None = None,
) -> Report:
    """Score test protocols, extracting first what the store lacks.

    `split` defaults to the data sets that the run was trained on. `videos` is a file of names to score,
    and `caveat` a sentence to head the page.
    """
    from detector.report.build import build_report, prepare
    from detector.report.names import read_names
    from detector.report.selection import parse_split, select
    from detector.runs import newest_run, open_run
    from pipeline.extraction.refresh import Catalogue
    from pipeline.extraction.run import bring_up_to_date

    _require_choices(device=(device, Device))
    runs = [open_run(path) for path in _several(run)] or [newest_run()]
    if not store and runs[0].store and not runs[0].store.exists():
        raise DfpipeError(f"The run's store {runs[0].store} is not there any more: name it with --store.")
    store = open_store(store.path if isinstance(store, Store) else store or runs[0].store or DEFAULT_STORE)
    if not (splits := dict.fromkeys(_several(split) or runs[0].datasets)):
        raise DfpipeError("Name the test videos with --split, such as --split celebdf.")
    names = read_names(local_path(videos)) if videos else None
    compressions = [name.lower() for name in _several(compression)]
    catalogue = Catalogue(store.path)
    selections = [
        selection
        for typed in map(str, splits)
        for selection in select(
            typed, catalogue.find(parse_split(typed)[0], root), runs, compressions=compressions, names=names
        )
    ]
    folder = prepare(runs, store, local_path(out) if out else None, false_alarms)
    for it in selections:
        bring_up_to_date(
            catalogue, it.listing, it.entries, required=it.entries, max_clips=it.max_clips, device=device
        )
    store = open_store(store.path)
    return build_report(
        runs,
        store,
        selections,
        out=folder,
        false_alarms=false_alarms,
        shuffled=shuffled,
        device=device,
        caveat=caveat,
    )


def scan(
    videos: PathLike | Iterable[PathLike],
    *,
    run: Run | PathLike | None = None,
    out: PathLike | None = None,
    false_alarms: float | None = None,
    max_clips: int = 0,
    device: Device = "auto",
) -> list[ScanResult]:
    """Judge video files, or folders of them. `out` gets a page for each."""
    return list(
        iter_scan(videos, run=run, out=out, false_alarms=false_alarms, max_clips=max_clips, device=device)
    )


def iter_scan(
    videos: PathLike | Iterable[PathLike],
    *,
    run: Run | PathLike | None = None,
    out: PathLike | None = None,
    false_alarms: float | None = None,
    max_clips: int = 0,
    device: Device = "auto",
) -> Iterator[ScanResult]:
    """As `scan`, giving each video's result as soon as it is known."""
    from detector.scan.scanning import scan_videos

    if max_clips < 0:
        raise DfpipeError(f"max_clips must be 0 or more, not {max_clips}.")
    run, paths = _run_to_scan_with(run), _video_paths(videos)
    with _clip_streams(run, max_clips) as open_clips:
        yield from scan_videos(
            run,
            paths,
            open_clips,
            out=local_path(out) if out else None,
            false_alarms=false_alarms,
            max_clips=max_clips,
            device=device,
        )


def calibrate(
    videos: PathLike | Iterable[PathLike],
    *,
    run: Run | PathLike | None = None,
    false_alarms: float | None = None,
    device: Device = "auto",
) -> Calibration:
    """Set a run's threshold again, from videos known to be genuine. `.describe()` says what it supports."""
    from detector.scan.calibration import calibrate_run

    run, paths = _run_to_scan_with(run), _video_paths(videos)
    with _clip_streams(run, 0) as open_clips:
        return calibrate_run(run, paths, open_clips, false_alarms=false_alarms, device=device)


def demo(out: PathLike = "dfpipe-demo") -> Report:
    """Extract, train and report on synthetic videos made on the spot. It downloads nothing."""
    from pipeline.synthetic import make_dataset

    out = local_path(out)
    _require_own_demo(out)
    say(f"Making synthetic videos in {out / 'videos'}.")
    with OutputFolder(make_folder(out / "videos")).draft() as draft:
        listed = make_dataset(draft).name
    store = extract(out / "videos" / listed, out=out / "store.zarr", faces="cascade").store
    run = train(store, model="spectral", size="tiny", out=out / "run", pretrained=False, overwrite=True)
    caveat = (
        "These videos are synthetic. The figures show that dfpipe works, and say nothing of real forgeries."
    )
    say(caveat)
    return report("synthetic", run=run, out=out / "report", caveat=caveat)


def _require_own_demo(out: Path) -> None:
    """The demo replaces its run and adds to its store, so those must be an earlier demo's."""
    from detector.run_folder import is_run, is_unused, read_own
    from pipeline.store import root

    store, run = out / "store.zarr", out / "run"
    is_own = not root.is_vacant(store) and open_store(store).listings().keys() == {"synthetic"}
    if not (is_own or root.is_vacant(store)):
        raise not_ours(store)
    datasets = (read_own(run / "run.json") or {}).get("datasets", ["synthetic"])
    if run.exists() and not is_unused(run) and not (is_own and is_run(run) and datasets == ["synthetic"]):
        raise not_ours(run)


def _run_to_scan_with(run: Run | PathLike | None) -> Run:
    from detector.runs import RECORD_FILE, newest_run, open_run

    if not run and not any(Path("runs").glob(f"*/{RECORD_FILE}")):
        raise DfpipeError(
            "There is no finished run in runs/: train one with `dfpipe train`, import the authors' weights "
            "with `dfpipe import-weights FILE.pth --out runs/pwtf`, or name one with --run."
        )
    return open_run(run) if run else newest_run()


def _video_paths(videos: PathLike | Iterable[PathLike]) -> list[Path]:
    """One that does not exist is only one more bad file, unless there is nothing else."""
    from pipeline.catalogue import find_videos

    paths = [local_path(path) for path in ([videos] if isinstance(videos, str | Path) else videos)]
    absent = [path for path in paths if not path.exists()]
    present = [path for path in paths if path.exists()]
    return find_videos(present or absent) + absent


@contextmanager
def _clip_streams(run: Run, max_clips: int) -> Iterator[Callable[[Path], IsolatedClips]]:
    """Decoding runs in a child process, ahead of the model, and its crash fails only one video."""
    from pipeline.children import Children
    from pipeline.faces.model_file import find_model
    from pipeline.isolated import IsolatedClips

    face_model = find_model() if run.settings.faces == "insightface" else None
    with Children() as children:
        children.prepare("pipeline.clips")
        yield partial(
            IsolatedClips,
            children,
            settings=run.settings,
            max_clips=max_clips,
            spread=True,
            face_model=face_model,
        )


def _several(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _require_choices(**arguments: tuple[object, object]) -> None:
    for name, (given, choices) in arguments.items():
        for value in _several(given):
            if value is not None and value not in get_args(choices):
                raise DfpipeError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}.")
