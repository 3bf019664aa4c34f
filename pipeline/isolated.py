"""A ClipStream that runs in a watched child process."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.children import Children
from pipeline.errors import Setback, log_if_bug
from pipeline.records import Clip, Outcome
from pipeline.settings import Settings


class IsolatedClips:
    """Takes a ClipStream's options. A crash, a hang or an unreadable file ends it with a `failed` outcome."""

    def __init__(self, children: Children, path: Path, settings: Settings, **options: Any) -> None:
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
        except Setback as setback:
            log_if_bug(setback, self._arguments[0])
            self.outcome = Outcome("failed", str(setback))


def _stream(path: Path, settings: Settings, options: dict[str, Any]) -> Iterator[tuple[object, float | None]]:
    from pipeline.clips import ClipStream  # only the child pays for its imports

    stream = ClipStream(path, settings, **options)
    for clip in stream:
        yield clip, stream.duration_seconds
    yield stream.outcome, stream.duration_seconds
