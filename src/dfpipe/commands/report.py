"""`dfpipe report`: list the test videos, extract those that the store lacks, and score them."""

from pathlib import Path

from dfpipe.detector.report.build import build_report, prepare_folder
from dfpipe.detector.report.results import Report
from dfpipe.detector.report.selection import parse_split, read_names, select
from dfpipe.detector.runs import Run, newest_run, open_runs
from dfpipe.errors import DfpipeError
from dfpipe.options import DEFAULT_STORE, ReportOptions, several
from dfpipe.pipeline.extraction.refresh import Catalogue
from dfpipe.pipeline.extraction.run import bring_up_to_date
from dfpipe.pipeline.store.reader import Store, open_store


def report(options: ReportOptions) -> Report:
    runs = open_runs(several(options.run) or [newest_run()], several(options.model))
    store = open_store(options.store) if options.store else _own_store(runs[0])
    if not (splits := dict.fromkeys(options.split or runs[0].datasets)):
        raise DfpipeError("Name the test videos with --split, such as --split celebdf.")
    names = read_names(Path(options.videos)) if options.videos else None
    catalogue, test_sets = Catalogue(store.path), []
    for typed in splits:
        listing = catalogue.find(parse_split(typed)[0], options.root)
        test_sets += select(typed, listing, runs, compressions=options.compression, names=names)
    prepare_folder(runs, store, options)
    for it in test_sets:
        bring_up_to_date(
            catalogue,
            it.listing,
            it.entries,
            required=it.entries,
            max_clips=it.max_clips,
            device=options.device,
        )
    return build_report(runs, open_store(store.path), test_sets, options)


def _own_store(run: Run) -> Store:
    if run.store and not run.store.exists():
        raise DfpipeError(f"The run's store {run.store} is not there any more: name it with --store.")
    return open_store(run.store or DEFAULT_STORE)
