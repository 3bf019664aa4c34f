"""`dfpipe scan` and `dfpipe calibrate`: worker processes decode the videos, and this one scores them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dfpipe.detector.models import READY_DETECTORS
from dfpipe.detector.runs import RECORD_FILE, Run, newest_run, open_runs
from dfpipe.detector.scan.results import ScanResult
from dfpipe.detector.scan.scan import scan_videos
from dfpipe.detector.scan.scoring import OpenStream
from dfpipe.detector.threshold import Calibration
from dfpipe.errors import DfpipeError
from dfpipe.options import CalibrateOptions, ScanOptions, several
from dfpipe.pipeline.catalogue.files import find_videos
from dfpipe.pipeline.faces.model_file import find_model
from dfpipe.pipeline.isolated import BackgroundClipStream
from dfpipe.pipeline.workers import WorkerPool

_MAX_DECODERS = 8  # more would only wait for the model


def scan(options: ScanOptions) -> Iterator[ScanResult]:
    paths = _video_paths(options)
    runs = open_runs(
        several(options.run) or ([newest_run()] if _has_runs() else READY_DETECTORS), several(options.model)
    )
    runs = list({run.reference: run for run in runs}.values())
    decoders = min(len(paths), _cores(), _MAX_DECODERS)
    with _streams(runs, decoders, options.max_clips) as open_stream:
        yield from scan_videos(runs, paths, open_stream, options, decoders=decoders)


def calibrate(options: CalibrateOptions) -> Calibration:
    from dfpipe.detector.scan.calibrate import calibrate_run

    if not (options.run or _has_runs()):
        raise DfpipeError(
            f"There is no finished run in runs/: name one with --run, or one of {', '.join(READY_DETECTORS)}."
        )
    [run] = open_runs([options.run or newest_run()], several(options.model))
    paths, decoders = _video_paths(options), min(_cores(), _MAX_DECODERS)
    with _streams([run], decoders, 0) as open_stream:
        return calibrate_run(run, paths, open_stream, options, decoders=decoders)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _has_runs() -> bool:
    return any(Path("runs").glob(f"*/{RECORD_FILE}"))


def _video_paths(options: ScanOptions | CalibrateOptions) -> list[Path]:
    """One that does not exist is only one more bad file, unless there is nothing else."""
    absent = [path for path in several(options.videos) if not path.exists()]
    return find_videos([path for path in several(options.videos) if path.exists()] or absent) + absent


@contextmanager
def _streams(runs: Sequence[Run], decoders: int, max_clips: int) -> Iterator[OpenStream]:
    """Decoding runs in worker processes, ahead of the model, so that a crash fails only one video."""
    face_model = find_model() if any(run.settings.faces == "insightface" for run in runs) else None
    with WorkerPool() as pool:
        for _ in range(decoders):
            pool.prepare("dfpipe.pipeline.clips")
        yield partial(BackgroundClipStream, pool, max_clips=max_clips, spread=True, face_model=face_model)
