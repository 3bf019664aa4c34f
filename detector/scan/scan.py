"""`dfpipe scan`, given a way to read each video's clips and stills."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dfpipe.detector.ready import fetch_weights
from dfpipe.detector.runs import Run, distinct_names
from dfpipe.detector.scan.results import Finding, ScanResult
from dfpipe.detector.scan.scoring import OpenStream, score_videos
from dfpipe.detector.scan.verdicts import conclude, deciding_reading, find
from dfpipe.detector.threshold import load_calibration
from dfpipe.errors import DownloadError
from dfpipe.files import make_folder, require_own_page
from dfpipe.options import ScanOptions


def scan_videos(
    runs: Sequence[Run],
    paths: Sequence[Path],
    open_stream: OpenStream,
    options: ScanOptions,
    *,
    decoders: int = 1,
) -> Iterator[ScanResult]:
    """Each video's result as soon as it is known."""
    out = make_folder(Path(options.out)) if options.out else None
    if out:
        from dfpipe.detector.scan import page  # its templates take time to load

        require_own_page(out / page.INDEX_PAGE)
    named = dict(zip(distinct_names(runs), runs, strict=True))
    absent = _not_fetched(named)
    usable = {name: run for name, run in named.items() if name not in absent}
    calibrations = {name: load_calibration(run) for name, run in usable.items()}
    spread, results = bool(options.max_clips), []
    jobs = [(path, None) for path in paths]
    for video in score_videos(
        [*usable.values()], jobs, open_stream, device=options.device, pictures=bool(out), decoders=decoders
    ):
        findings = dict(absent)
        for place, name in enumerate(usable):
            reading = video.reading(place)
            samples = reading.samples.get(place, [])
            findings[name] = find(
                name, reading, samples, calibrations[name], false_alarms=options.false_alarms, spread=spread
            )
        result = conclude(video, [findings[name] for name in named], spread=spread)
        if out:
            result = replace(result, page=str(out / page.page_name(video.path)))
            page.write_page(Path(str(result.page)), result, deciding_reading(video, result.detectors), runs)
            results.append(replace(result, faces=[], detectors=[]))
        yield result
    if out:
        page.write_index(out, results)


def _not_fetched(runs: dict[str, Run]) -> dict[str, Finding]:
    """The findings of the detectors whose weights cannot be had. The others go on, if there are any."""
    absent = {}
    for name, run in runs.items():
        try:
            fetch_weights(run)
        except DownloadError as error:
            absent[name] = Finding(name=name, verdict="cannot_assess", ran=False, reason=str(error))
    if len(absent) == len(runs):
        raise DownloadError(
            " ".join(f"The detector {name} cannot run. {it.reason}" for name, it in absent.items())
        )
    return absent
