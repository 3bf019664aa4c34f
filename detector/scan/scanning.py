"""`dfpipe scan`, given a way to get each video's clips."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from detector.runs import Run
from detector.scan.page import page_name, write_page
from detector.scan.results import ScanResult
from detector.scan.verdicts import judge
from detector.scan.watch import Clips, watch
from detector.threshold import load_calibration, require_rate
from pipeline.files import make_folder
from pipeline.settings import Device


def scan_videos(
    run: Run,
    paths: Sequence[Path],
    open_clips: Callable[[Path], Clips],
    *,
    out: Path | None = None,
    false_alarms: float | None = None,
    max_clips: int = 0,
    device: Device = "auto",
) -> Iterator[ScanResult]:
    """Each video's result as soon as it is known. `max_clips` is what `open_clips` spreads over a video."""
    require_rate(false_alarms)
    calibration = load_calibration(run.path)
    out = out and make_folder(out)
    for video in watch(run, paths, open_clips, device=device, pictures=out is not None):
        result = judge(video, calibration, false_alarms=false_alarms, max_clips=max_clips)
        if out:
            page = out / page_name(video.path)
            write_page(page, result, video.gallery, run)
            result = replace(result, page=str(page))
        yield result
