"""Find forged faces in video by how single pixels flicker over time.

This is the public API, and the only place that joins `pipeline` and `detector`. Each function imports what
it needs when it is called, so that reading a store loads no torch, and training loads no Dask.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

from pipeline.console import say
from pipeline.errors import DamagedStoreError, DfpipeError
from pipeline.records import Clip, Listing, Video
from pipeline.settings import Crop, Device, Faces, Residual, Split
from pipeline.spectrum import spectrum
from pipeline.store.reader import Store, open_store

if TYPE_CHECKING:
    from detector.inference import Detector
    from detector.report.build import Report
    from detector.report.selection import Selection
    from detector.runs import Run
    from pipeline.extraction.run import Extraction
    from pipeline.summary import StoreInfo

__all__ = [
    "Clip",
    "DamagedStoreError",
    "DfpipeError",
    "Store",
    "Video",
    "demo",
    "extract",
    "import_weights",
    "info",
    "load_detector",
    "open_store",
    "report",
    "spectrum",
    "train",
]

T = TypeVar("T")
PathLike = str | Path
DEFAULT_STORE = "store.zarr"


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
    workers: int | None = None,
    scheduler: str | None = None,
    device: Device = "auto",
    dry_run: bool = False,
) -> Extraction:
    """Add a data set's face clips and spectra to a store, doing only what is missing.

    `crop`, `residual` and `faces` default to the store's own, or to aligned, wrapped and insightface.
    """
    from pipeline.catalogue import list_dataset
    from pipeline.extraction import run
    from pipeline.perturb import parse_perturbations

    _require_choices(split=(split, Split), crop=(crop, Crop), residual=(residual, Residual))
    _require_choices(faces=(faces, Faces), device=(device, Device))
    for name, number in {"max_clips": max_clips, "workers": workers}.items():
        if number is not None and number < 0:
            raise DfpipeError(f"{name} must be 0 or more, not {number}.")
    choices = {"crop": crop, "residual": residual, "faces": faces}
    return run.extract(
        list_dataset(dataset, root=root),
        Path(out).expanduser().absolute(),
        splits=_several(split),
        compressions=[name.lower() for name in _several(compression)],
        perturbations=parse_perturbations(_several(perturb)),
        max_clips=max_clips,
        choices={name: value for name, value in choices.items() if value},
        workers=workers,
        scheduler=scheduler,
        device=device,
        dry_run=dry_run,
    )


def info(
    store: PathLike = DEFAULT_STORE, *, verify: bool = False, sheet: PathLike | None = None
) -> StoreInfo:
    """What a store holds. `verify` reads every byte and marks damaged videos; `sheet` is a PNG to write."""
    from pipeline.sheet import write_sheet
    from pipeline.store.verify import verify_store
    from pipeline.summary import StoreInfo

    damaged = verify_store(open_store(store)) if verify else []
    opened = open_store(store)
    if sheet:
        write_sheet(opened, Path(sheet))
    return StoreInfo(opened.path, opened.settings, opened.videos(), damaged)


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
    store = store if isinstance(store, Store) else open_store(store)
    from detector import training

    return training.train(
        store,
        model=model,
        datasets=[_dataset_name(name, store) for name in _several(dataset)],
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


def import_weights(file: PathLike, *, out: PathLike) -> Run:
    """Make a run of the authors' PwTF or FTCN checkpoint."""
    from detector import import_weights

    return import_weights.import_weights(file, out=out)


def load_detector(run: Run | PathLike, *, device: Device = "auto") -> Detector:
    """A run's network in its fast form, for `.logits(frames, spectra)`."""
    from detector import inference

    return inference.load_detector(run, device=device)


def report(
    split: str | Sequence[str],
    *,
    run: Run | PathLike | Sequence[Run | PathLike] = (),
    store: PathLike | None = None,
    out: PathLike | None = None,
    device: Device = "auto",
    caveat: str | None = None,
) -> Report:
    """Score test protocols, extracting first what the store lacks."""
    from detector.report.build import build_report
    from detector.runs import newest_run, open_run

    runs = [open_run(path) for path in _several(run)] or [newest_run()]
    path = Path(store or runs[0].store or DEFAULT_STORE)
    selections = [selection for typed in _several(split) for selection in _extracted(typed, runs, path)]
    return build_report(
        runs, open_store(path), selections, out=Path(out) if out else None, device=device, caveat=caveat
    )


def demo(out: PathLike = "dfpipe-demo") -> Report:
    """Extract, train and report on synthetic videos made on the spot. It downloads nothing."""
    from pipeline.synthetic import make_dataset

    out = Path(out)
    say(f"Making synthetic videos in {out / 'videos'}.")
    store = extract(make_dataset(out / "videos"), out=out / "store.zarr", faces="cascade").store
    run = train(store, model="spectral", size="tiny", out=out / "run", pretrained=False, overwrite=True)
    caveat = (
        "These videos are synthetic. The figures show that dfpipe works, and say nothing of real forgeries."
    )
    say(caveat)
    return report("synthetic", run=run, out=out / "report", caveat=caveat)


def _extracted(typed: str, runs: Sequence[Run], path: Path) -> list[Selection]:
    from detector.report.selection import parse_split, select

    store = open_store(path)
    name = _dataset_name(parse_split(typed)[0], store)
    listing = _find_listing(name, store)
    selections = select(typed, listing, runs)
    for selection in selections:
        if missing := selection.missing_from(store.videos(listing.name)):
            say(f"{store.path} lacks {len(missing)} videos of {typed}: extracting them from {listing.root}.")
            splits = () if selection.part == "all" else selection.part
            extract(
                listing.source,
                root=listing.root,
                out=path,
                split=splits,
                compression=selection.compression or (),
            )
    return selections


def _find_listing(name: str, store: Store) -> Listing:
    from pipeline.catalogue import list_dataset

    if name in store.listings():
        return store.listings()[name]
    for other in store.listings().values():
        with suppress(DfpipeError):
            return list_dataset(name, root=other.root.parent)
    return list_dataset(name)


def _dataset_name(typed: str, store: Store) -> str:
    from pipeline.catalogue import canonical_name

    return typed if typed in store.listings() else canonical_name(typed) or typed


def _several(value: T | Sequence[T]) -> list[T]:
    return list(value) if isinstance(value, list | tuple) else [value]  # type: ignore[list-item]


def _require_choices(**arguments: tuple[object, object]) -> None:
    for name, (given, choices) in arguments.items():
        for value in _several(given):
            if value is not None and value not in get_args(choices):
                raise DfpipeError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}.")
