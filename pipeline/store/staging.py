"""Changes to a store. Each is built out of sight and published by one rename, so none needs a lock."""

import os
import shutil
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from dfpipe.files import writing_to
from dfpipe.pipeline.store import documents

FOLDER = ".staging"
ABANDONED_SECONDS = 3600
_TRY_AGAIN = "run the same command again, which keeps what is already stored"


@dataclass(frozen=True)
class Staging:
    """One command's workplace inside the store, which its workers share."""

    store: Path
    folder: Path

    def writing(self) -> AbstractContextManager[None]:
        """Turns a failure to write into a sentence."""
        return writing_to(self.store, then=_TRY_AGAIN)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder, removed afterwards unless it was published."""
        draft = self.folder / uuid.uuid4().hex
        try:
            with self.writing():
                draft.mkdir()
                yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def publish(self, draft: Path, target: Path) -> None:
        """Does nothing where another command got there first, since equal names hold equal data."""
        self._make_group(target.parent)
        try:
            draft.rename(target)
        except OSError:
            if not target.is_dir():
                raise

    def write_group(self, target: Path, document: bytes, *, spare: bool = False) -> None:
        """Creates or replaces a group's document. Unlike pixels, it is on the disk before it is visible."""
        places = [Path(documents.SPARE, documents.NAME)] * spare + [Path(documents.NAME)]
        with self.draft() as draft:
            for place in places:
                (draft / place).parent.mkdir(exist_ok=True)
                with (draft / place).open("wb") as file:
                    file.write(document)
                    file.flush()
                    os.fsync(file.fileno())
            if not target.is_dir():
                self.publish(draft, target)
            for place in places if draft.is_dir() else ():
                with suppress(FileNotFoundError):  # an index segment that was merged away meanwhile
                    (target / place).parent.mkdir(exist_ok=True)
                    (draft / place).replace(target / place)

    def remove(self, target: Path) -> None:
        """Readers see the folder whole, or not at all."""
        with self.draft() as draft, suppress(FileNotFoundError):
            target.rename(draft / "removed")

    def others(self) -> list[Path]:
        """The workplaces of the other commands that are writing to the store now."""
        live = []
        for other in self.folder.parent.iterdir():
            with suppress(FileNotFoundError):
                if other != self.folder and not _is_abandoned(other, now=self.folder.stat().st_mtime):
                    live.append(other)
        return live

    def _make_group(self, group: Path) -> None:
        if group != self.store and not (group / documents.NAME).exists():
            self.write_group(group, documents.seal({}))


@contextmanager
def open_staging(store: Path) -> Iterator[Staging]:
    """Also clears away what killed commands left."""
    parent = store / FOLDER
    staging = Staging(store, parent / f"{socket.gethostname()}+{os.getpid()}+{uuid.uuid4().hex[:8]}")
    with staging.writing():
        while not staging.folder.is_dir():
            with suppress(FileNotFoundError):  # a command that is finishing took the empty parent away
                staging.folder.mkdir(parents=True, exist_ok=True)
        for other in parent.iterdir():
            with suppress(FileNotFoundError):
                if _is_abandoned(other, now=staging.folder.stat().st_mtime):
                    staging.remove(other)
    closed = threading.Event()
    threading.Thread(target=_keep_fresh, args=(staging.folder, closed), daemon=True).start()
    try:
        yield staging
    finally:
        closed.set()
        shutil.rmtree(staging.folder, ignore_errors=True)
        with suppress(OSError):
            parent.rmdir()


def _keep_fresh(folder: Path, closed: threading.Event) -> None:
    """A command may wait for hours, as in a cluster's queue, and must not look abandoned."""
    while not closed.wait(ABANDONED_SECONDS / 12):
        with suppress(OSError):
            os.utime(folder)


def _is_abandoned(folder: Path, *, now: float) -> bool:
    """`now` is by the file system's clock, which other hosts share."""
    host, _, rest = folder.name.partition("+")
    pid = rest.partition("+")[0]
    if host == socket.gethostname() and pid.isdecimal():
        try:
            if psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
    return now - folder.stat().st_mtime > ABANDONED_SECONDS
