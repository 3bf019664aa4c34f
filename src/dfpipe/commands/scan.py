"""`dfpipe scan` and `dfpipe calibrate`: a worker process decodes the videos, and this one scores them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dfpipe.detector.runs import RECORD_FILE, Run, newest_run, open_run
from dfpipe.detector.scan.calibrate import calibrate_run
from dfpipe.detector.scan.results import ScanResult
from dfpipe.detector.scan.scan import scan_videos
from dfpipe.detector.threshold import Calibration
from dfpipe.errors import DfpipeError
from dfpipe.options import CalibrateOptions, ScanOptions, several
from dfpipe.pipeline.catalogue.files import find_videos
from dfpipe.pipeline.faces.model_file import find_model
from dfpipe.pipeline.isolated import BackgroundClipStream
from dfpipe.pipeline.workers import WorkerPool


def scan(options: ScanOptions) -> Iterator[ScanResult]:
    run, paths = _run(options), _video_paths(options)
    with _clip_streams(run, options.max_clips) as open_clips:
        yield from scan_videos(run, paths, open_clips, options)


def calibrate(options: CalibrateOptions) -> Calibration:
    run, paths = _run(options), _video_paths(options)
    with _clip_streams(run, 0) as open_clips:
        return calibrate_run(run, paths, open_clips, false_alarms=options.false_alarms, device=options.device)


def _run(options: CalibrateOptions) -> Run:
    if not options.run and not any(Path("runs").glob(f"*/{RECORD_FILE}")):
        raise DfpipeError(
            "There is no finished run in runs/: train one with `dfpipe train`, import the authors' weights "
            "with `dfpipe import-weights FILE.pth --out runs/pwtf`, or name one with --run."
        )
    return open_run(options.run) if options.run else newest_run()


def _video_paths(options: CalibrateOptions) -> list[Path]:
    """One that does not exist is only one more bad file, unless there is nothing else."""
    absent = [path for path in several(options.videos) if not path.exists()]
    return find_videos([path for path in several(options.videos) if path.exists()] or absent) + absent


@contextmanager
def _clip_streams(run: Run, max_clips: int) -> Iterator[Callable[[Path], BackgroundClipStream]]:
    """Decoding runs in a worker process, ahead of the model, so that its crash fails only one video."""
    face_model = find_model() if run.settings.faces == "insightface" else None
    with WorkerPool() as pool:
        pool.prepare("dfpipe.pipeline.clips")
        yield partial(
            BackgroundClipStream,
            pool,
            settings=run.settings,
            max_clips=max_clips,
            spread=True,
            face_model=face_model,
        )
