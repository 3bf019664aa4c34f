"""`dfpipe extract`: the first worker process loads its libraries while this one loads its own and plans."""

from typing import TYPE_CHECKING

from dfpipe.options import ExtractOptions
from dfpipe.pipeline.workers import WorkerPool

if TYPE_CHECKING:
    from dfpipe.pipeline.extraction.run import Extraction


def extract(options: ExtractOptions) -> "Extraction":
    with WorkerPool() as pool:
        if not (options.workers == 0 or options.scheduler or options.dry_run):
            pool.prepare("dfpipe.pipeline.extraction.job")
        from dfpipe.pipeline.extraction import run

        return run.extract(options, pool)
