"""Stand-ins for videos, whose clips and stills are given."""

from dataclasses import replace

import numpy as np
from stores import outcome_of, with_stills

from dfpipe.detector.images import encode_jpeg
from dfpipe.detector.scan.calibrate import calibrate_run
from dfpipe.detector.scan.scan import scan_videos
from dfpipe.options import CalibrateOptions, ScanOptions, several
from dfpipe.records import Still, VideoFacts


class Stream:
    def __init__(self, clips, outcome=None, *, thumbnail=None):
        self._items = [_with_preview(item) for item in with_stills(clips)]
        self.outcome = outcome or outcome_of(self._items, thumbnail)
        seconds = max((getattr(item, "end_seconds", 0) for item in self._items), default=0)
        self.facts = facts(seconds) if clips else None

    def items(self):
        return iter(self._items)


def facts(seconds, *, is_picture=False):
    return VideoFacts(
        320, 240, "h264", "mp4", 500_000, 30, seconds, {"creation_time": "2020-02-02"}, is_picture
    )


def _with_preview(item):
    if not isinstance(item, Still):
        return item
    return replace(
        item, arrays={**item.arrays, "preview": np.frombuffer(encode_jpeg(item.image, 80), np.uint8)}
    )


def files(folder, streams):
    for name in streams:
        (folder / name).write_text(name)
    return [folder / name for name in streams], lambda path, settings, **options: streams[path.name]


def scan(runs, paths, open_stream, **options):
    return scan_videos(several(runs), paths, open_stream, ScanOptions(paths, **options))


def calibrate(run, paths, open_stream, **options):
    return calibrate_run(run, paths, open_stream, CalibrateOptions(paths, **options))
