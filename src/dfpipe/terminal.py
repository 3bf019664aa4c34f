"""Everything that dfpipe shows in a terminal: results on standard output, and progress on standard error."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

# Markup, emoji codes and highlighting are off, since users' file names pass through.
results = Console(markup=False, emoji=False, highlight=False)
messages = Console(markup=False, emoji=False, highlight=False, stderr=True)

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
LOG_INTERVAL_SECONDS = 15


def printable(text: object) -> str:
    """Users' text with control characters spelt out, so that a file name cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def abbreviate(names: list[str]) -> str:
    """A few of many names, for a message."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def show(text: object, style: str | None = None) -> None:
    """One line on standard output."""
    # On one screen with a progress bar, only the bar's own console can print above it.
    console = messages if results.is_terminal and messages.is_terminal else results
    console.print(printable(text), style=style, soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table on standard output. Its first column holds names, and the others figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    table.add_column(header[0], overflow="fold")
    for title in header[1:]:
        table.add_column("\n".join(map(printable, title.split("\n"))), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row))
    if not results.is_terminal:  # a log has no width to keep to
        table.width = results.measure(table, options=results.options.update_width(1000)).maximum
    results.print(table, crop=False)


def say(text: object) -> None:
    """One line on standard error."""
    messages.print(printable(text), soft_wrap=True)


class ProgressBar:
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
def progress(title: str, total: float, unit: str) -> Iterator[ProgressBar]:
    """Only one may be open at a time."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(20)
    line = TextColumn("{task.fields[line]}", markup=False)
    with Progress(*columns, line, console=messages, disable=not messages.is_terminal) as bar:
        yield ProgressBar(bar, title, total, unit)
