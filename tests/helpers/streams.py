"""Stand-ins for videos, whose clips are given."""

from dataclasses import dataclass, field

from dfpipe.detector.scan.scan import scan_videos
from dfpipe.options import ScanOptions
from dfpipe.records import Outcome


@dataclass
class Stream:
    clips: list
    outcome: Outcome = field(default_factory=lambda: Outcome("ok"))
    duration_seconds: float | None = None

    def __iter__(self):
        return iter(self.clips)


def files(folder, streams):
    for name in streams:
        (folder / name).write_text(name)
    return [folder / name for name in streams], lambda path: streams[path.name]


def scan(run, paths, open_clips, **options):
    return scan_videos(run, paths, open_clips, ScanOptions(paths, **options))
