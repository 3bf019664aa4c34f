"""A progress line with time left: a live bar in a terminal, an occasional plain line in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, TextColumn

from pipeline.console import messages, printable, say

LOG_INTERVAL_SECONDS = 15


class Meter:
    def __init__(self, bar: Progress, title: str, total: float, unit: str) -> None:
        self._bar, self._title, self._total, self._unit = bar, title, total, unit
        self._task = bar.add_task(printable(title), total=total, line="")
        self._started = self._logged = time.monotonic()
        self._done = 0.0

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started

    def advance(self, amount: float = 1, detail: str = "") -> None:
        self._done += amount
        left = self.elapsed_seconds * max(self._total - self._done, 0) / max(self._done, 1e-9)
        parts = [f"{self._done:.0f}/{self._total:.0f} {self._unit}", detail]
        line = ", ".join([*filter(None, parts), f"{timedelta(seconds=round(min(left, 1e8)))} left"])
        self._bar.update(self._task, completed=self._done, line=printable(line))
        finished = self._done - amount < self._total <= self._done
        if self._bar.disable and (finished or time.monotonic() - self._logged > LOG_INTERVAL_SECONDS):
            self._logged = time.monotonic()
            say(f"{self._title}: {line}")


@contextmanager
def progress(title: str, total: float, unit: str) -> Iterator[Meter]:
    """Only one may be open at a time."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(20)
    line = TextColumn("{task.fields[line]}", markup=False)
    with Progress(*columns, line, console=messages, disable=not messages.is_terminal) as bar:
        yield Meter(bar, title, total, unit)
