"""A ClipStream that runs in a watched child process."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dfpipe.errors import TransientError, log_if_bug
from dfpipe.pipeline.workers import WorkerPool
from dfpipe.records import Clip, Outcome, Settings, Still, VideoFacts


class BackgroundClipStream:
    """Takes a ClipStream's options. A crash, a hang or an unreadable file ends it with a `failed` outcome."""

    def __init__(self, children: WorkerPool, path: Path, settings: Settings, **options: Any) -> None:
        self._children, self._arguments = children, (Path(path).absolute(), settings, options)
        self.outcome = Outcome("ok")
        self.facts: VideoFacts | None = None
        self.duration_seconds: float | None = None

    def __iter__(self) -> Iterator[Clip]:
        return (item for item in self.items() if isinstance(item, Clip))

    def items(self) -> Iterator[Clip | Still]:
        try:
            for item, facts in self._children.stream(f"{__name__}:_stream", *self._arguments):
                self.facts, self.duration_seconds = facts, facts and facts.duration_seconds
                if isinstance(item, Outcome):
                    self.outcome = item
                else:
                    yield item
        except TransientError as error:
            log_if_bug(error, self._arguments[0])
            self.outcome = Outcome("failed", str(error))


def _stream(
    path: Path, settings: Settings, options: dict[str, Any]
) -> Iterator[tuple[object, VideoFacts | None]]:
    from dfpipe.pipeline.clips import ClipStream  # only the child pays for its imports

    stream = ClipStream(path, settings, **options)
    for item in stream.items():
        yield item, stream.facts
    yield stream.outcome, stream.facts
