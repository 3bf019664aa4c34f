"""How numbers read, in pages and in the terminal alike."""

from collections.abc import Sequence
from math import floor, log10

MISSING = "n/a"


def figure(value: float | None) -> str:
    return MISSING if value is None else f"{value:.3f}"


def span(values: Sequence[float] | None) -> str:
    return MISSING if values is None else f"{values[0]:.3f} to {values[1]:.3f}"


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1%}"


def score(value: float | None) -> str:
    """With enough digits to stay apart from 0 and 1, near which a confident model's threshold lies."""
    if value is None:
        return MISSING
    if value < 0.01:
        return f"{value:.2g}"
    digits = 3 if value == 1 else max(3, min(16, 1 - floor(log10(1 - value))))
    return f"{value:.{digits}f}"


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(max(seconds, 0), 1), 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours}:{minutes:02}:{rest:04.1f}" if hours else f"{minutes}:{rest:04.1f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
