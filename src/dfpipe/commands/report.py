"""`dfpipe report`: list the test videos, give each run a store that holds them, and score them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from itertools import chain, count
from pathlib import Path

from dfpipe.detector.ready import fetch_weights
from dfpipe.detector.report.build import build_report, prepare_folder
from dfpipe.detector.report.names import read_names
from dfpipe.detector.report.results import Report
from dfpipe.detector.report.score_files import read_score_files
from dfpipe.detector.report.selection import TestSet, parse_split, select
from dfpipe.detector.runs import Run, distinct_names, newest_run, open_runs
from dfpipe.errors import DamagedStoreError, DatasetNotFoundError, DfpipeError
from dfpipe.options import DEFAULT_STORE, ReportOptions, several
from dfpipe.pipeline.catalogue.manifest import true_source
from dfpipe.pipeline.extraction.refresh import Catalogue
from dfpipe.pipeline.extraction.run import bring_up_to_date
from dfpipe.pipeline.store import root
from dfpipe.pipeline.store.reader import open_store
from dfpipe.records import Listing, Settings
from dfpipe.terminal import say


def report(options: ReportOptions) -> Report:
    named = several(options.run) or ([] if options.scores else [newest_run()])
    runs = [*{run.reference: run for run in open_runs(named, several(options.model))}.values()]
    given = [path.absolute() for path in several(options.store)]
    stores = _given_stores(runs, given) if given else _default_stores(runs)
    catalogues = [Catalogue(path) for path in stores]
    # A store that no run reads is left as it is, but it may know where the data sets are.
    unread = [it for it in given or [Path(DEFAULT_STORE).absolute()] if it not in stores]
    finders = catalogues + [Catalogue(path) for path in unread if _settings(path) or not stores]

    if not (splits := options.split or next((run.datasets for run in runs if not run.ready), ())):
        raise DfpipeError("Name the test videos with --split, such as --split celebdf.")
    names = read_names(Path(options.videos)) if options.videos else None
    test_sets: list[tuple[TestSet, list[Listing]]] = []
    for typed in dict.fromkeys(splits):
        finder, listing = _find(parse_split(typed)[0], finders, options)
        listings = [listing if it is finder else _list_again(listing, it) for it in catalogues]
        stored_as = {catalogue.store: it.name for catalogue, it in zip(catalogues, listings, strict=True)}
        for it in select(typed, listing, runs, compressions=options.compression, names=names):
            test_sets.append((replace(it, stored_as=stored_as), listings))
    selections = [selection for selection, _ in test_sets]
    files = read_score_files(several(options.scores), selections, distinct_names(runs))
    for run in runs:
        fetch_weights(run)
    prepare_folder(runs, files, options)

    for place, (path, settings) in enumerate(stores.items()):
        _create(path, settings)
        stills = any("stills" in run.inputs and _store_of(run, stores) == path for run in runs)
        for selection, listings in test_sets:
            paths = {entry.path for entry in selection.entries}
            entries = [entry for entry in listings[place].entries if entry.path in paths]
            bring_up_to_date(
                catalogues[place],
                listings[place],
                entries,
                required=entries,
                max_clips=selection.max_clips,
                device=options.device,
                stills=stills,
            )
    return build_report(runs, [open_store(path) for path in stores], selections, options, files)


def _store_of(run: Run, stores: dict[Path, Settings]) -> Path:
    """A run reads the first store that suits it."""
    return next(path for path, settings in stores.items() if run.accepts(settings))


def _given_stores(runs: Sequence[Run], paths: Sequence[Path]) -> dict[Path, Settings]:
    """The stores of --store that the runs will read. One that is not there yet gets a run's settings."""
    stores = {path: root.read_settings(path) for path in paths if not root.is_vacant(path)}
    vacant, used = [path for path in dict.fromkeys(paths) if path not in stores], set()
    for run in _choosiest_first(runs):
        if not any(map(run.accepts, stores.values())):
            if not vacant:
                run.require_settings(next(iter(stores.values())))
            stores[vacant.pop(0)] = run.settings
        used.add(_store_of(run, stores))
    return {path: settings for path, settings in stores.items() if path in used}


def _default_stores(runs: Sequence[Run]) -> dict[Path, Settings]:
    """As few stores as serve the runs: their own, then those in the working folder, and then new ones."""
    stores: dict[Path, Settings] = {}
    for run in runs:
        if not any(map(run.accepts, stores.values())) and run.store:
            # A project may have been moved, with its store.
            for path in (run.store, Path(run.store.name).absolute()):
                if (settings := _settings(path)) and run.accepts(settings):
                    stores[path] = settings
                    break
    for run in _choosiest_first(runs):
        if not any(map(run.accepts, stores.values())):
            for path in (it for it in _store_names(run.settings) if it not in stores):
                if (settings := run.settings if root.is_vacant(path) else _settings(path)) and run.accepts(
                    settings
                ):
                    stores[path] = settings
                    break
    return stores


def _choosiest_first(runs: Sequence[Run]) -> list[Run]:
    """A model of stills takes any crop, and one of frames any residual, so they can share another's store."""
    return sorted(runs, key=lambda run: ("spectrum" not in run.inputs, run.inputs == ("stills",)))


def _store_names(settings: Settings) -> Iterator[Path]:
    stem = "-".join(["store", *astuple(settings)])
    names = chain([DEFAULT_STORE, f"{stem}.zarr"], (f"{stem}-{number}.zarr" for number in count(2)))
    return (Path(name).absolute() for name in names)


def _settings(path: Path) -> Settings | None:
    """None where the path holds no store that this release can read."""
    try:
        return root.read_settings(path)
    except DamagedStoreError:
        raise
    except (DfpipeError, OSError):
        return None


def _create(path: Path, settings: Settings) -> None:
    if root.is_vacant(path):
        say(f"Making the store {path}, with {settings}.")
        with root.open_for_writing(path) as stage:
            if root.is_vacant(path):  # another command may have been quicker
                root.create(stage, settings)
    root.require_settings(path, settings)


def _find(typed: str, catalogues: Sequence[Catalogue], options: ReportOptions) -> tuple[Catalogue, Listing]:
    """Stores that have the data set are asked first. The others look beside the data sets that they have."""
    *earlier, last = sorted(catalogues, key=lambda it: it.lookup(typed) is None)
    for catalogue in earlier:
        with suppress(DatasetNotFoundError):
            return catalogue, catalogue.find(typed, options.root)
    return last, last.find(typed, options.root)


def _list_again(listing: Listing, catalogue: Catalogue) -> Listing:
    """The same data set, under the name that it has in another store."""
    with suppress(DatasetNotFoundError):
        return catalogue.list(true_source(listing), listing.root)
    return catalogue.find(true_source(listing))  # its files are gone, but this store may have it too
