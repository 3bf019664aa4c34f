"""`dfpipe scan`, given a way to get each video's clips."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dfpipe.detector.runs import Run
from dfpipe.detector.scan.page import page_name, write_page
from dfpipe.detector.scan.results import ScanResult
from dfpipe.detector.scan.scoring import Clips, score_videos
from dfpipe.detector.scan.verdicts import judge
from dfpipe.detector.threshold import load_calibration
from dfpipe.files import make_folder
from dfpipe.options import ScanOptions


def scan_videos(
    run: Run,
    paths: Sequence[Path],
    open_clips: Callable[[Path], Clips],
    options: ScanOptions,
) -> Iterator[ScanResult]:
    """Each video's result as soon as it is known."""
    calibration = load_calibration(run.path)
    out = make_folder(Path(options.out)) if options.out else None
    for video in score_videos(run, paths, open_clips, device=options.device, pictures=out is not None):
        result = judge(video, calibration, false_alarms=options.false_alarms, max_clips=options.max_clips)
        if out:
            page = out / page_name(video.path)
            write_page(page, result, video.gallery, run)
            result = replace(result, page=str(page))
        yield result
