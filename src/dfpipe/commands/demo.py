"""`dfpipe demo`: the whole chain on synthetic videos."""

from pathlib import Path

from dfpipe.commands.extract import extract
from dfpipe.commands.report import report
from dfpipe.commands.train import train
from dfpipe.detector.report.results import Report
from dfpipe.detector.run_folder import is_run, is_unused, read_own
from dfpipe.detector.runs import RECORD_FILE
from dfpipe.files import OutputFolder, make_folder, not_ours
from dfpipe.options import DemoOptions, ExtractOptions, ReportOptions, TrainOptions
from dfpipe.pipeline.store import root
from dfpipe.pipeline.store.reader import open_store
from dfpipe.pipeline.synthetic import make_dataset
from dfpipe.terminal import say

CAVEAT = "These videos are synthetic. The figures show that dfpipe works, and say nothing of real forgeries."


def demo(options: DemoOptions) -> Report:
    videos, store, run, tables = (
        Path(options.out, name) for name in ("videos", "store.zarr", "run", "report")
    )
    _require_own(store, run)
    say(f"Making synthetic videos in {videos}.")
    with OutputFolder(make_folder(videos)).draft() as draft:
        listed = make_dataset(draft).name
    extract(ExtractOptions(videos / listed, out=store, faces="cascade"))
    train(TrainOptions(store, model="spectral", size="tiny", out=run, pretrained=False, overwrite=True))
    say(CAVEAT)
    return report(ReportOptions("synthetic", run=run, out=tables, caveat=CAVEAT))


def _require_own(store: Path, run: Path) -> None:
    """The demo adds to its store and replaces its run, so those must be an earlier demo's."""
    is_own = not root.is_vacant(store) and open_store(store).listings().keys() == {"synthetic"}
    if not (is_own or root.is_vacant(store)):
        raise not_ours(store)
    datasets = (read_own(run / RECORD_FILE) or {}).get("datasets", ["synthetic"])
    if run.exists() and not is_unused(run) and not (is_own and is_run(run) and datasets == ["synthetic"]):
        raise not_ours(run)
