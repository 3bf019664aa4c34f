"""The errors that users see as one sentence, with no traceback."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class DfpipeError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class DamagedStoreError(DfpipeError):
    """A file in the store is missing, cut off or altered."""


class WriteError(DfpipeError):
    """A file could not be written, as on a full disk."""


class DownloadError(DfpipeError):
    """Pretrained weights could not be fetched, or were not the expected ones."""


class DatasetNotFoundError(DfpipeError):
    """A data set is not where it was looked for. A store that has it can still serve."""


class VideoError(DfpipeError):
    """One video cannot be used. The message is its reason: short and general, since reasons are counted."""


class TransientError(Exception):
    """Work on one video failed in a way that may not be the video's fault, so it is worth a new try."""


class BugError(TransientError):
    """A fault in dfpipe itself on one video. Its arguments are a summary and the traceback."""

    def __str__(self) -> str:
        return f"an error in dfpipe ({self.args[0]}), whose traceback is in {error_log()}"


def install_extra(name: str) -> str:
    """The remedy for a missing optional package. It avoids `pip install dfpipe`, which is another project."""
    return f"install the extra dfpipe[{name}], or run `pip install {name}`"


def error_log() -> Path:
    import platformdirs

    return platformdirs.user_log_path("dfpipe") / "errors.log"


def log_if_bug(error: object, subject: object) -> None:
    """Keeps the traceback on the machine where the user reads the message."""
    if isinstance(error, BugError):
        entry = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {subject!r}\n{error.args[1]}\n"
        try:
            error_log().parent.mkdir(parents=True, exist_ok=True)
            with error_log().open("a", errors="backslashreplace") as log:
                log.write(entry)
        except OSError:
            sys.stderr.write(entry)


@contextmanager
def reading_source() -> Iterator[None]:
    """A file that cannot be read now may be on a mount that will come back."""
    try:
        yield
    except OSError as error:
        raise TransientError(f"the file cannot be read ({error.strerror})") from error
