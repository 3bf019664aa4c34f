"""A ClipStream that runs in a watched child process."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dfpipe.errors import TransientError, log_if_bug
from dfpipe.pipeline.workers import WorkerPool
from dfpipe.records import Clip, Outcome, Settings


class BackgroundClipStream:
    """Takes a ClipStream's options. A crash, a hang or an unreadable file ends it with a `failed` outcome."""

    def __init__(self, children: WorkerPool, path: Path, settings: Settings, **options: Any) -> None:
        self._children, self._arguments = children, (Path(path).absolute(), settings, options)
        self.outcome = Outcome("ok")
        self.duration_seconds: float | None = None

    def __iter__(self) -> Iterator[Clip]:
        try:
            for item, duration_seconds in self._children.stream(f"{__name__}:_stream", *self._arguments):
                self.duration_seconds = duration_seconds
                if isinstance(item, Clip):
                    yield item
                else:
                    self.outcome = item
        except TransientError as error:
            log_if_bug(error, self._arguments[0])
            self.outcome = Outcome("failed", str(error))


def _stream(path: Path, settings: Settings, options: dict[str, Any]) -> Iterator[tuple[object, float | None]]:
    from dfpipe.pipeline.clips import ClipStream  # only the child pays for its imports

    stream = ClipStream(path, settings, **options)
    for clip in stream:
        yield clip, stream.duration_seconds
    yield stream.outcome, stream.duration_seconds
