"""The errors that users see as one sentence, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class DfpipeError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class DamagedStoreError(DfpipeError):
    """A file in the store is missing, cut off or altered."""


class VideoError(DfpipeError):
    """One video cannot be used. The message is its reason: short and general, since reasons are counted."""


class Setback(Exception):
    """Work on one video failed in a way that may not be the video's fault, and so is worth trying again."""


@contextmanager
def reading_source() -> Iterator[None]:
    """A file that cannot be read now may be on a mount that will come back."""
    try:
        yield
    except OSError as error:
        raise Setback(f"the file cannot be read ({error.strerror})") from error
