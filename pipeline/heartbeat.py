"""Signs of life from long loops, by which a watching process tells slow work from a hang."""

import time
from collections.abc import Callable

_INTERVAL_SECONDS = 0.5
_listener: Callable[[], None] | None = None
_last = 0.0


def listen(listener: Callable[[], None]) -> None:
    global _listener
    _listener = listener


def beat() -> None:
    global _last
    if _listener and time.monotonic() - _last > _INTERVAL_SECONDS:
        _last = time.monotonic()
        _listener()
