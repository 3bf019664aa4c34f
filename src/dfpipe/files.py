"""Paths as users type them, and writing that destroys nothing of theirs and never leaves half a result."""

import errno
import hashlib
import json
import os
import re
import stat
import sys
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dfpipe.errors import DfpipeError, WriteError

PathLike = str | os.PathLike[str]

LEDGER = ".dfpipe-files.json"
PAGE_MARK = "<footer>Made by dfpipe "
PARTIAL = ".dfpipe-partial"  # ends the name of whatever is still being written
_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)  # pathlib drops the second slash


def local_path(typed: PathLike) -> Path:
    """The path, with `~` expanded. Every path that a user gives passes through here."""
    if sys.platform == "win32":
        raise DfpipeError("dfpipe does not run on Windows itself: run it under WSL, on Linux or on macOS.")
    if _ADDRESS.match(text := os.fspath(typed)):
        raise DfpipeError(
            f"{text} is an address, and dfpipe uses only local paths: mount it, or copy it here."
        )
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises for a name such as ~draft.mp4)


def require_regular(path: Path) -> None:
    """Opening a pipe waits for ever, and a device may have no end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "it is a pipe or a device, not a file")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing_to(path: Path, *, then: str = "run the same command again") -> Iterator[None]:
    """Turns a failed write into a sentence that names the path. `then` says what to do afterwards."""
    try:
        yield
    except OSError as error:
        remedy = "free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "put that right"
        raise WriteError(f"Cannot write to {path} ({error.strerror}): {remedy} and {then}.") from error


def replace_file(path: Path, content: bytes | str) -> None:
    """Writes a file so that a crash or a full disk leaves either the old one or the new one."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    with writing_to(path):
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def make_folder(folder: Path) -> Path:
    """Makes an output folder. Call it before the slow work, so that a wrong --out costs nothing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DfpipeError(
            f"The folder {folder} cannot be made ({error.strerror}): choose another --out."
        ) from error
    if not os.access(folder, os.W_OK):
        raise DfpipeError(f"The folder {folder} is read-only: choose another --out.")
    return folder


def has_mark(path: Path, mark: str) -> bool:
    """Whether the file holds the text with which dfpipe signs files of its kind."""
    return path.is_file() and mark.encode() in path.read_bytes()


def not_ours(path: Path) -> DfpipeError:
    return DfpipeError(
        f"{path} is not as dfpipe wrote it, and would be overwritten: move it away, or choose another path."
    )


def require_own_page(path: Path) -> None:
    if os.path.lexists(path) and not has_mark(path, PAGE_MARK):
        raise not_ours(path)


class SpillFile:
    """Keeps pieces of data in a temporary file, so that they take no memory until they are needed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as its pieces)
        weakref.finalize(self, self._file.close)

    def put(self, data: bytes) -> Callable[[], bytes]:
        """Returns a function that reads the piece back."""
        offset, size = self._file.tell(), len(data)
        with writing_to(Path(tempfile.gettempdir())):
            self._file.write(data)
            self._file.flush()
        return lambda: os.pread(self._file.fileno(), size, offset)


class OutputFolder:
    """A folder where results may lie beside the user's files. A ledger of hashes tells them apart."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._ledger: dict[str, list[str]] = {}
        with suppress(OSError, ValueError, TypeError):
            self._ledger = dict(json.loads((path / LEDGER).read_bytes()))

    def adopt(self, names: Iterable[str]) -> None:
        """Takes those files for dfpipe's own where there is no ledger, which release 0.1.0 did not write."""
        if not self._ledger:
            self._ledger = {name: [file_sha256(self.path / name)] for name in names if self._is_file(name)}

    def require_free(self, names: Iterable[str]) -> None:
        """Refuses where writing one of those files would overwrite something of the user's."""
        for name in names:
            if os.path.lexists(self.path / name) and not self._is_ours(name):
                raise not_ours(self.path / name)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder to write the new files in. They replace the old ones only once all are whole."""
        with writing_to(self.path), tempfile.TemporaryDirectory(PARTIAL, ".", self.path) as temporary:
            draft = Path(temporary)
            yield draft
            new = {str(it.relative_to(draft)): file_sha256(it) for it in draft.rglob("*") if it.is_file()}
            for name, digest in new.items():  # both versions count until the last rename
                self._ledger.setdefault(name, []).append(digest)
            self.require_free(new)
            replace_file(self.path / LEDGER, json.dumps(self._ledger))
            for name in new:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).replace(self.path / name)
            self._remove(self._ledger.keys() - new.keys())
            self._ledger = {name: [digest] for name, digest in new.items()}
            replace_file(self.path / LEDGER, json.dumps(self._ledger))

    def clear(self) -> None:
        """Removes dfpipe's files, and the folder if nothing else is in it."""
        self._remove(self._ledger)
        with suppress(OSError):
            (self.path / LEDGER).unlink(missing_ok=True)
            self.path.rmdir()

    def _remove(self, names: Iterable[str]) -> None:
        for name in filter(self._is_ours, names):
            (self.path / name).unlink()

    def _is_ours(self, name: str) -> bool:
        return self._is_file(name) and file_sha256(self.path / name) in self._ledger.get(name, ())

    def _is_file(self, name: str) -> bool:
        """A ledger may have come with someone else's run, so it names nothing outside its folder."""
        file = self.path / name
        return file.is_file() and not file.is_symlink() and file.resolve().is_relative_to(self.path.resolve())
